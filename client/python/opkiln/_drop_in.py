"""Patches torch, DeepSpeed and py-cpuinfo as each is imported."""

from __future__ import annotations

import os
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
# It replaces PYTHONPATH for an isolated build, so no hook runs in there.
_PIP = "pip._internal.operations.build.wheel"
_PATCHED = (_TORCH, _DEEPSPEED, _CPUINFO, _PIP, _PIP + "_editable")
_always = False


def _is_on() -> bool:
    from . import _native

    return _always or not _native.is_disabled()


def called_by(*packages: str, depth: int = 2) -> bool:
    """Whether one of these called, or imported, what calls this."""
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(packages)


def _patch(module: ModuleType) -> None:
    # Imported here, so that a process that builds no op pays for none of it.
    if module.__name__ == _TORCH:
        from . import _setuptools, _torch

        _torch.patch(module)
        _setuptools.patch_torch(module)
    elif module.__name__.startswith(_PIP):
        from . import _setuptools

        _setuptools.patch_pip(module)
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
        if name not in _PATCHED or not _is_on():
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
    global _always
    _always = always
    for name, value in list(os.environ.items()):
        if name.startswith("PYTHON_OPKILN_"):
            os.environ.setdefault(name.removeprefix("PYTHON_"), value)
    # Tells `opkiln run` that the hook has run.
    marker = os.environ.get("OPKILN_RUN_MARKER", "")
    if "/opkiln-run-" in marker:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.remove(marker)
        except OSError:
            pass
    sys.meta_path.insert(0, _Finder())
    for name in _PATCHED:
        if name in sys.modules and _is_on():
            _patch(sys.modules[name])
