"""A module that is run only when somebody needs more of it than opkiln can answer."""

from __future__ import annotations

import threading
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def defer(
    module: ModuleType, run: Callable[[], None], **answers: Any
) -> Callable[[], dict[str, Any]]:
    """Gives `module` the attributes `answers`, and calls `run` before any other use.

    Returns a function that does so at once, and gives the attributes as `run` left them.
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
            # Importing, and tools that walk sys.modules, ask each module for such names.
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
