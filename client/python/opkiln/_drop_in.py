"""Patches torch, DeepSpeed and py-cpuinfo as each is imported."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any

_TORCH = "torch.utils.cpp_extension"
_DEEPSPEED = "deepspeed.ops.op_builder.builder"
_CPUINFO = "cpuinfo"


def called_by(*packages: str, depth: int = 2) -> bool:
    """Whether one of these called, or imported, what calls this."""
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(packages)


def _patch(module: ModuleType) -> None:
    # Imported here, so that a process that builds no op pays for none of it.
    if module.__name__ == _TORCH:
        from . import _torch

        _torch.patch(module)
    else:
        from . import _deepspeed

        if module.__name__ == _DEEPSPEED:
            _deepspeed.patch_builders(module)
        else:
            _deepspeed.patch_cpuinfo(module)


class _Loader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader

        def run() -> None:
            self._loader.exec_module(module)
            _patch(module)

        if module.__name__ == _DEEPSPEED or not called_by("deepspeed."):
            return run()
        from . import _deepspeed

        (_deepspeed.defer_torch if module.__name__ == _TORCH else _deepspeed.defer_cpuinfo)(
            module, run
        )


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in (_TORCH, _DEEPSPEED, _CPUINFO):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


def activate(*, always: bool = False) -> None:
    """Patches what is imported already, and watches for the rest. Once is enough."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in (_TORCH, _DEEPSPEED, _CPUINFO):
        if name in sys.modules:
            _patch(sys.modules[name])
