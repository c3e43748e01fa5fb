"""Builds Triton's C modules as ops: the driver's helpers, and in some versions each launcher."""

from __future__ import annotations

import os
import subprocess
from types import SimpleNamespace

from ..._base import BuildError
from .. import _library, copy_file, replace, with_globals
from .._switch import expect
from ._shared import entries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


def _build_as_op(command: list[str]) -> None:
    compiler, path, *flags = map(os.fspath, command)
    output = flags[flags.index("-o") + 1]
    source = {"path": path}
    # The output's folder is temporary, so its name must stay out of the key.
    flags = [flag for flag in flags if flag != f"-I{os.path.dirname(output)}"]
    if os.path.basename(os.path.dirname(path)).startswith("tmp"):
        with open(path, encoding="utf-8") as file:
            source = {"path": os.path.basename(path), "text": file.read()}
    copy_file(_library.build("triton_module", [compiler], source, flags), output)


def _check_call(command: list[str], **options: Any) -> int:
    try:
        _build_as_op(command)
    except (BuildError, OSError, ValueError):
        return subprocess.check_call(command, **options)
    return 0


def patch(module: ModuleType) -> None:
    original = expect(module, "_build", "name", "src", "srcdir")

    def build(*args: Any, **kwargs: Any) -> Any:
        if not entries.reaches_daemon():
            return original(*args, **kwargs)
        stand_in = SimpleNamespace(**{**vars(subprocess), "check_call": _check_call})
        return with_globals(original, subprocess=stand_in)(*args, **kwargs)

    replace(module, "_build", build)
