"""Sends the compiles of libraries that start nvcc, hipcc or c++ themselves through the launcher.

Each library hands on its compilers' paths at one place: a variable, a function's result, or a ninja
file. A row at the end of this file names that place, and gets one-word wrappers put there.
"""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil

from .. import _native
from .._base import PACKAGE, BuildError
from ._switch import say_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Patch = Callable[[ModuleType], None]


def _launched(command: str) -> str:
    """Returns a path that runs the compiler through the launcher, or else `command` itself."""
    try:
        words = [command] if shutil.which(command) else shlex.split(command)
        if len(words) > 1 and os.path.basename(words[0]) in ("ccache", "sccache"):
            del words[0]
        # The library reports a missing compiler in its own words.
        return (
            _native.wrap_compiler(PACKAGE, words) if words and shutil.which(words[0]) else command
        )
    except (BuildError, ValueError) as error:
        say_once(f"{command} runs without the launcher: {error}")
        return command


def _in_ninja_file(text: str) -> str:
    return re.sub(
        r"(?m)^((?:cc|cxx|nvcc) = )(.+)$", lambda line: line[1] + _launched(line[2]), text
    )


def _around(name: str, call: Callable[..., Any]) -> Patch:
    """Returns a patch that has `call(function, ...)` stand in for a function, if there is one."""

    def patch(module: ModuleType) -> None:
        if function := getattr(module, name, None):
            setattr(module, name, functools.wraps(function)(functools.partial(call, function)))

    return patch


def _result_of(name: str) -> Patch:
    return _around(name, lambda function, *args, **kwargs: _launched(function(*args, **kwargs)))


def _ninja_file_given_to(name: str) -> Patch:
    def change(value: Any) -> Any:
        is_ninja_file = isinstance(value, str) and value.startswith("ninja_required_version")
        return _in_ninja_file(value) if is_ninja_file else value

    def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return function(*map(change, args), **{key: change(value) for key, value in kwargs.items()})

    return _around(name, call)


def _nvcc_variable(prefix: str) -> Patch:
    """Returns a patch for a library on DeepJIT, which reads its variable at the first compile."""

    def patch(_: ModuleType) -> None:
        own, get = f"{prefix}_JIT_NVCC_COMPILER", os.environ.get
        home = get("CUDA_HOME") or get("CUDA_PATH")
        found = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
        nvcc = get(own) or get("DJ_JIT_NVCC_COMPILER") or found
        # A launcher such as Ray may have brought this variable along from another node.
        if re.search(r"/bin/\d{9,}/nvcc$", nvcc) and not os.path.exists(nvcc):
            nvcc = found
        if shutil.which(nvcc):
            os.environ[own] = _launched(nvcc)

    return patch


deep_gemm = _nvcc_variable("DG")
deep_ep = _nvcc_variable("EP")
tilelang_nvcc = _result_of("get_nvcc_compiler")
tilelang_hipcc = _result_of("find_hipcc")
tvm_ffi = _ninja_file_given_to("_maybe_write")
aiter = _ninja_file_given_to("_maybe_write")
# SGLang has hashed the file by then, so its own cache keeps its keys.
sglang = _ninja_file_given_to("build")
