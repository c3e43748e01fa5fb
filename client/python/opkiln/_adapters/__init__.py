"""One adapter for each framework, and here the patching tools that they share.

To serve another framework, add a module to this folder and a row to `_ADAPTERS` in _drop_in.py.
An adapter may import `_base`, `_native` and other adapters, but not the hook or the public API.
It is imported in the middle of its framework's import, so it imports the framework only inside
functions.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from types import FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    # For each op of a framework, a function that makes the framework load that op.
    Loaders = dict[str, Callable[[], Any]]


def called_by(*packages: str, depth: int = 2) -> bool:
    """Whether the function that calls this was itself called from one of `packages`.

    Each is a prefix of a module name. importlib's frames are skipped, so an import counts as a
    call. A `depth` of 3 looks one caller further up.
    """
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(packages)


def call_before(owner: Any, name: str, action: Callable[[], None]) -> None:
    """Makes the function `name` of `owner`, if there is one, call `action` first."""
    function = getattr(owner, name, None)
    if function is None:
        return

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        action()
        return function(*args, **kwargs)

    setattr(owner, name, wrapper)


def replace(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function of Triton or torch, also in their modules that have imported it."""
    original = getattr(module, name)
    functools.update_wrapper(wrapper, original)
    for method in ("cache_clear", "cache_info"):
        if hasattr(original, method) and not hasattr(wrapper, method):
            setattr(wrapper, method, getattr(original, method))
    importers = ("triton", "torch._inductor", "torch._functorch", "torch._dynamo")
    for module_name, importer in list(sys.modules.items()):
        if module_name.startswith(importers) and isinstance(importer, ModuleType):
            names = vars(importer)
            if names.get(name) is original:
                names[name] = wrapper


def with_globals(function: Any, **replacements: Any) -> Callable[..., Any]:
    """Returns a copy of a function that sees other values for some of its global names."""
    function = getattr(function, "__wrapped__", function)
    copy = FunctionType(
        function.__code__,
        {**function.__globals__, **replacements},
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def copy_file(source: str, target: str) -> None:
    """Copies a library or a program by a rename, since the old copy may be in use."""
    import filecmp
    import shutil

    if os.path.exists(target) and filecmp.cmp(source, target, shallow=False):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    staged = f"{target}.{os.urandom(8).hex()}"
    shutil.copyfile(source, staged)
    os.chmod(staged, os.stat(staged).st_mode | 0o100)
    os.replace(staged, target)


def defer(
    module: ModuleType, run: Callable[[], None], **answers: Any
) -> Callable[[], dict[str, Any]]:
    """Puts off running a module until something uses more of it than the attributes `answers`.

    `run` runs the module. Returns a function that calls `run` now if it has not been called, and
    returns the module's attributes as `run` left them.
    """
    lock = threading.RLock()
    started = False
    contents: dict[str, Any] = {}

    def complete() -> dict[str, Any]:
        nonlocal started
        with lock:
            if not started:
                started = True
                try:
                    run()
                except BaseException:
                    started = False
                    raise
                contents.update(vars(module))
                ModuleType.__setattr__(module, "__class__", ModuleType)
        return contents

    class Deferred(ModuleType):
        def __getattr__(self, name: str) -> Any:
            # The import system, and tools that walk sys.modules, ask every module for dunder
            # attributes. Those must not make the module run.
            if name == "__all__" or not name.startswith("__"):
                complete()
            return ModuleType.__getattribute__(self, name)

        def __setattr__(self, name: str, value: Any) -> None:
            complete()
            ModuleType.__setattr__(self, name, value)

        def __dir__(self) -> list[str]:
            complete()
            return list(vars(self))

    vars(module).update(answers)
    module.__class__ = Deferred
    return complete
