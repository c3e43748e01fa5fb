"""Answers Triton's hash of its own library, which has 500 MB, from the daemon's stored digests.

Triton's own function still computes the key, so the key cannot differ. It runs with stand-ins for
open() and hashlib: reading the library gives a token, and the hash of that token alone is the
stored digest. If the function does anything else with the token, it fails and is run plainly.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from types import SimpleNamespace

from ... import _native
from ..._base import PACKAGE, BuildError
from .. import replace, with_globals
from .._switch import expect
from ._shared import switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class _Contents:
    """Stands for all bytes of a file."""

    def __init__(self, path: str) -> None:
        self.digest = _native.hash_file(PACKAGE, os.path.abspath(path), False)


class _Sha256:
    def __init__(self, data: bytes = b"") -> None:
        self._pieces: list[Any] = [data] if data else []

    def update(self, data: bytes | _Contents) -> None:
        self._pieces.append(data)

    def hexdigest(self) -> str:
        if len(self._pieces) == 1 and isinstance(self._pieces[0], _Contents):
            return self._pieces[0].digest
        return hashlib.sha256(b"".join(self._pieces)).hexdigest()


def _open(path: str, *args: Any, **kwargs: Any) -> Any:
    if not os.path.basename(path).startswith("libtriton."):
        return open(path, *args, **kwargs)
    chunks = iter([_Contents(path)])
    return contextlib.nullcontext(SimpleNamespace(read=lambda size=-1: next(chunks, b"")))


@functools.cache
def hash_ahead() -> None:
    """Has the daemon read the library in the background, if it is new to this node."""
    path = getattr(sys.modules.get("triton._C.libtriton"), "__file__", None)
    if path and switch.is_on:
        # The call that needs the digest reports any fault.
        with contextlib.suppress(BuildError):
            _native.hash_file(PACKAGE, os.path.abspath(path), True)


def patch(module: ModuleType) -> None:
    original = expect(module, "triton_key")

    @functools.cache
    def triton_key() -> Any:
        if switch.is_on:
            try:
                stand_in = SimpleNamespace(sha256=_Sha256)
                return with_globals(original, open=_open, hashlib=stand_in)()
            except BuildError as error:
                switch.step_aside(error)
            except (AttributeError, TypeError):
                pass
        return original()

    replace(module, "triton_key", triton_key)
