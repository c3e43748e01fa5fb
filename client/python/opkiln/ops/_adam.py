from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ._library import check_tensor, library, type_of

_MOMENTS = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class CPUAdam(torch.optim.Optimizer):  # type: ignore[misc]
    """torch.optim.AdamW for parameters in CPU memory, with all of them stepped in one call.

    With decoupled_weight_decay=False it is torch.optim.Adam. The state is float32 for
    parameters of any type, and has the names that torch gives it.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)
        library("cpu_adam")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            _settings_of(param_group)
            for parameter in param_group["params"]:
                check_tensor(parameter, "a parameter", "cpu")
                type_of(parameter, "a parameter")
            if len(set(param_group["params"])) < len(param_group["params"]):
                raise ValueError("a parameter is in its group twice; list it once")
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # Inside the user's own hooks: it takes what those before have made, for those after.
        loaded: list[dict[str, Any]] = []
        with (
            self.register_load_state_dict_pre_hook(lambda _, hooked: loaded.append(hooked)),
            self.register_load_state_dict_post_hook(
                lambda _: self._restore(loaded[0]), prepend=True
            ),
        ):
            super().load_state_dict(state_dict)

    def _restore(self, state_dict: dict[str, Any]) -> None:
        # Torch has cast the state to each parameter's type, which would round it.
        for group, saved_group in zip(self.param_groups, state_dict["param_groups"]):
            for key, value in self.defaults.items():
                group.setdefault(key, value)
            for parameter, number in zip(group["params"], saved_group["params"]):
                for key, value in state_dict["state"].get(number, {}).items():
                    if key in _MOMENTS:
                        self.state[parameter][key] = value.to(
                            "cpu", torch.float32, copy=True, memory_format=torch.contiguous_format
                        )
                    elif key == "step":
                        self.state[parameter][key] = int(value)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        # All is checked before anything is changed.
        known = self.__dict__.setdefault("_known", {})
        fields: list[int] = []
        groups, parameters, states = array("d"), [], []
        for number, group in enumerate(self.param_groups):
            groups.extend(_settings_of(group))
            amsgrad = group["amsgrad"]
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is None:
                    continue
                layout = known.get(id(parameter))
                state = self.state[parameter]
                if layout is None or not layout.holds(parameter, state, amsgrad):
                    layout = known[id(parameter)] = _Layout(parameter, state, amsgrad)
                fields += (
                    layout.address,
                    layout.address_of(gradient),
                    *layout.rest,
                    int(state["step"]) + 1,
                    number,
                )
                parameters.append(parameter)
                states.append(state)
        tensors = array("q", fields)
        library("cpu_adam").AdamStep(
            ctypes.c_void_p(tensors.buffer_info()[0]),
            ctypes.c_int64(len(states)),
            ctypes.c_void_p(groups.buffer_info()[0]),
            torch.get_num_threads(),
        )
        for state in states:
            state["step"] += 1
        # Newer torches take a list, which is several times quicker.
        try:
            torch.autograd.graph.increment_version(parameters)
        except (TypeError, RuntimeError):
            for parameter in parameters:
                torch.autograd.graph.increment_version(parameter)
        return loss


def _settings_of(group: dict[str, Any]) -> list[float]:
    """An AdamGroup."""
    lr, eps, decay = (float(group[key]) for key in ("lr", "eps", "weight_decay"))
    for name, value in (("lr", lr), ("eps", eps), ("weight_decay", decay)):
        if not value >= 0:
            raise ValueError(f"{name} is {value}; it must be 0 or more")
    betas = [float(beta) for beta in group["betas"]]
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"betas is {group['betas']}; it must be two numbers from 0 to below 1")
    return [lr, *betas, eps, decay, group["decoupled_weight_decay"], group["maximize"]]


class _Layout:
    """A parameter and its state, checked. Checking them anew would take longer than the step."""

    def __init__(self, parameter: torch.Tensor, state: dict[str, Any], amsgrad: bool) -> None:
        check_tensor(parameter, "a parameter", "cpu")
        kind = type_of(parameter, "a parameter")
        self.shape, self.dtype, self.nbytes = parameter.shape, parameter.dtype, parameter.nbytes
        self.address: int = parameter.data_ptr()
        state.setdefault("step", 0)
        self.moments: list[tuple[str, torch.Tensor, int]] = []
        for name in _MOMENTS[: 3 if amsgrad else 2]:
            if name not in state:
                state[name] = torch.zeros(self.shape, dtype=torch.float32, device="cpu")
            moment = state[name]
            check_tensor(moment, name, "cpu")
            if moment.dtype != torch.float32 or moment.shape != self.shape:
                raise ValueError(
                    f"{name} is {moment.dtype} {list(moment.shape)}, "
                    f"and its parameter needs float32 {list(self.shape)}"
                )
            self.moments.append((name, moment, moment.data_ptr()))
        addresses = [address for _, _, address in self.moments]
        self.rest = (*[*addresses, 0][:3], parameter.numel(), kind)

    def holds(self, parameter: torch.Tensor, state: dict[str, Any], amsgrad: bool) -> bool:
        for name, moment, address in self.moments:
            if moment.data_ptr() != address or state.get(name) is not moment:
                return False
        return bool(
            parameter.data_ptr() == self.address
            and parameter.dtype is self.dtype
            and parameter.nbytes == self.nbytes
            and parameter.is_contiguous()
            and len(self.moments) == (3 if amsgrad else 2)
        )

    def address_of(self, gradient: torch.Tensor) -> int:
        usual = (
            type(gradient) is torch.Tensor and gradient.is_cpu and gradient.layout is torch.strided
        )
        address: int = gradient.data_ptr() if usual and gradient.is_contiguous() else 0
        # Memory that was freed lies at 0, and a view of it at its offset.
        if not address or address <= 4 * gradient.storage_offset():
            check_tensor(gradient, "a gradient", "cpu")
            address = gradient.data_ptr()
        if gradient.dtype is not self.dtype or gradient.nbytes != self.nbytes:
            raise ValueError(
                f"a gradient is {gradient.dtype} {list(gradient.shape)}, "
                f"and its parameter is {self.dtype} {list(self.shape)}"
            )
        return address
