"""Turns an adapter off, by its setting or because it cannot serve this process."""

from __future__ import annotations

import functools

from .. import _native
from .._base import BuildError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


class UnknownVersionError(Exception):
    """The framework's internals are not those that the adapter knows."""


def expect(owner: Any, name: str, *parameters: str) -> Any:
    """Returns an attribute of the framework. A function's parameters must begin with these."""
    found = getattr(owner, name, None)
    function = found
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__  # type: ignore[union-attr]
    names = getattr(getattr(function, "__code__", None), "co_varnames", ())
    if found is None or names[: len(parameters)] != parameters:
        raise UnknownVersionError(f"{getattr(owner, '__name__', 'its module')}.{name}")
    return found


@functools.cache
def say_once(text: str) -> None:
    _native.say(text)


class Switch:
    """While it is off, each of the adapter's wrappers must only call what it wraps."""

    def __init__(self, setting: str, framework: str) -> None:
        self._framework = framework
        self.is_on = True
        try:
            self.is_on = _native.adapter_is_on(setting)
        except BuildError as error:
            self.step_aside(error)

    def step_aside(self, reason: object) -> None:
        if self.is_on:
            self.is_on = False
            first_line = str(reason).partition("\n")[0]
            _native.say(f"{self._framework} goes on without opkiln: {first_line}")

    def guards(self, patch: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        """Decorates a function that patches a module, and that may raise UnknownVersionError."""

        @functools.wraps(patch)
        def guarded(module: ModuleType) -> None:
            try:
                if self.is_on:
                    patch(module)
            except UnknownVersionError as unknown:
                self.step_aside(f"opkiln does not know this version's {unknown}")

        return guarded
