"""The import hook, which hands each module in `_ADAPTERS` to its adapter as it is imported.

The .pth files that `opkiln enable` has written name this file and call its activate(), so both
must keep their names.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The modules that the drop-in changes. Each row names functions in `_adapters` as
# "ADAPTER.FUNCTION", so that a process imports an adapter only if it uses the framework.
#
# patch(module) is called after the module has run.
# defer(module, run), if given, is called instead of running the module when the importer is that
# adapter's own framework. It may call run(), which runs and patches the module, later or never.
_ADAPTERS = {
    "torch.utils.cpp_extension": {"patch": "torch.patch", "defer": "deepspeed.defer_torch"},
    "deepspeed.ops.op_builder.builder": {"patch": "deepspeed.patch_builders"},
    "triton": {"patch": "triton.patch"},
    "torch.distributed.distributed_c10d": {"patch": "_job.patch_process_group"},
    "torch._dynamo.eval_frame": {"patch": "triton.patch_dynamo"},
    "torch._inductor.codecache": {"patch": "inductor.patch_codecache"},
    "torch._inductor.compile_worker.subproc_pool": {"patch": "inductor.patch_workers"},
    "torch._inductor.cpu_vec_isa": {"patch": "inductor.patch_probes"},
    "torch._inductor.remote_cache": {"patch": "inductor.patch_remote_cache"},
    "torch._inductor.runtime.autotune_cache": {"patch": "inductor.patch_tuning"},
    "torch._inductor.utils": {"patch": "inductor.patch_utils"},
    "torch._functorch._aot_autograd.autograd_cache": {"patch": "inductor.patch_autograd"},
    "cpuinfo": {"patch": "deepspeed.patch_cpuinfo", "defer": "deepspeed.defer_cpuinfo"},
    "deep_gemm": {"patch": "launched.deep_gemm"},
    "vllm.third_party.deep_gemm": {"patch": "launched.deep_gemm"},
    "deep_ep": {"patch": "launched.deep_ep"},
    "tilelang.contrib.nvcc": {"patch": "launched.tilelang_nvcc"},
    "tilelang.contrib.rocm": {"patch": "launched.tilelang_hipcc"},
    "tvm_ffi.cpp.extension": {"patch": "launched.tvm_ffi"},
    "sglang.kernels.jit.utils.compile.ninja": {"patch": "launched.sglang"},
    "aiter.jit.utils.cpp_extension": {"patch": "launched.aiter"},
    "flashinfer.jit.env": {"patch": "flashinfer.patch_folders"},
    "pip._internal.operations.build.wheel": {"patch": "setuptools.patch_pip"},
    "pip._internal.operations.build.wheel_editable": {"patch": "setuptools.patch_pip"},
}
_always = False


def _is_on() -> bool:
    from . import _native

    return _always or not _native.is_disabled()


def _adapter_function(name: str) -> Callable[..., None]:
    import importlib

    adapter, _, function = name.partition(".")
    module = importlib.import_module(f"._adapters.{adapter}", __package__)
    return getattr(module, function)  # type: ignore[no-any-return]


def _patch(name: str, module: ModuleType) -> None:
    _adapter_function(_ADAPTERS[name]["patch"])(module)


class _Loader:
    """Wraps a module's real loader, to patch the module once it has run."""

    def __init__(self, name: str, spec: ModuleSpec) -> None:
        self._name = name
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        from ._adapters import called_by

        module.__loader__ = self._spec.loader = self._loader

        def run() -> None:
            self._loader.exec_module(module)
            _patch(self._name, module)

        defer = _ADAPTERS[self._name].get("defer")
        if defer and called_by(defer.partition(".")[0] + "."):
            _adapter_function(defer)(module, run)
        else:
            run()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ADAPTERS or not _is_on():
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(name, spec)  # type: ignore[assignment]
                return spec
        return None


def activate(*, always: bool = False) -> None:
    """Patches the modules that are imported already, and installs the hook for the rest.

    A second call does nothing. With `always`, the hook ignores the setting `disable`.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    global _always
    _always = always
    for name, value in list(os.environ.items()):
        if name.startswith("PYTHON_OPKILN_"):
            os.environ.setdefault(name.removeprefix("PYTHON_"), value)
    # Removing this file tells `opkiln run` that the hook has run.
    marker = os.environ.get("OPKILN_RUN_MARKER", "")
    if "/opkiln-run-" in marker:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.remove(marker)
        except OSError:
            pass
    sys.meta_path.insert(0, _Finder())
    for name in _ADAPTERS:
        if name in sys.modules and _is_on():
            _patch(name, sys.modules[name])
