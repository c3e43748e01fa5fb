"""Builds Inductor's C++ kernels and instruction-set probes as ops.

Inductor takes any existing library as a hit, although its key has neither the headers, nor the
compiler's version, nor what -march=native means. So the daemon is asked at each load. The daemon
also precompiles the header, and only if a kernel has to be compiled.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys

from ..._base import PACKAGE, BuildError
from .. import _library, copy_file, replace
from .._switch import expect
from ._shared import entries, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

# For each file that Inductor is about to load, the library in the store. That one is loaded, since
# another node may share Inductor's folder and replace the file.
_in_store: dict[str, str] = {}
# The file that each of those was first loaded for. Another file needs static variables of its own.
_loaded_for: dict[str, str] = {}


def _build(name: str, compiler: Sequence[str], text: str, flags: Sequence[str]) -> str:
    import torch
    from torch._inductor import codecache, config

    folder = os.path.dirname(torch.__file__)
    if hasattr(codecache, "cpp_prefix_path"):
        # Torch 2.7 includes a copy of this header by a path in its cache folder.
        text = re.sub(
            f'#include "{re.escape(codecache.cpp_prefix_path())}"',
            "#include <torch/_inductor/codegen/cpp_prefix.h>",
            text,
        )
        flags = [*flags, f"-idirafter{os.path.dirname(folder)}"]
    precompiles = getattr(config, "cpp_cache_precompile_headers", True)
    return _library.build(
        name,
        compiler,
        {"path": "kernel.cpp", "text": text},
        flags,
        torch={"package_dir": folder, "python": sys.executable},
        variables=[] if precompiles else ["OPKILN_PRECOMPILE=0"],
    )


def _split(builder: Any) -> tuple[list[str], list[str], list[str]]:
    """Returns the words of a builder's command: the compiler, the inputs and the rest."""
    import shlex

    words = shlex.split(builder.get_command_line())
    inputs = shlex.split(builder._sources_args)
    start = words.index(inputs[0])
    return words[:start], inputs, words[start + len(inputs) :]


def _build_kernel(builders: Sequence[Any]) -> str:
    from torch._inductor import cpp_builder, exc

    compiler, inputs, flags = _split(builders[-1])
    if len(builders) == 1:
        (source,) = inputs
        with open(source, encoding="utf-8") as file:
            return _build("inductor_kernel", compiler, file.read(), flags)
    # A C++ wrapper and its kernels are compiled with different flags, which one op cannot have.
    import shlex

    launcher = shlex.quote(os.path.join(PACKAGE, "libexec", "opkiln-cc"))
    for builder in builders[:-1]:
        try:
            cpp_builder.run_compile_cmd(f"{launcher} {builder.get_command_line()}", cwd="/")
        except exc.CppCompileError:
            _remove_outputs(builders)
            raise
    return _build("inductor_kernel", compiler, "\n", [*inputs, *flags])


def _remove_outputs(builders: Sequence[Any]) -> None:
    for builder in builders:
        with contextlib.suppress(FileNotFoundError):
            os.remove(builder.get_target_file_path())


def _is_serving() -> bool:
    """Whether the daemon is to build Inductor's C++ now.

    It is not when torch.compiler.precompile restores its own libraries, since the node may have no
    compiler.
    """
    frozen = getattr(sys.modules.get("torch.compiler._runtime_cache"), "has_frozen_cpp_kernels", 0)
    return not (callable(frozen) and frozen()) and entries.reaches_daemon()


def patch_kernels(module: ModuleType) -> None:
    compile_plainly = expect(module, "_worker_compile_cpp", "lock_path")
    cache_class = expect(module, "CppCodeCache")
    load_plainly = expect(cache_class, "_load_library", "cls", "path", "key").__func__

    def compile_cpp(lock_path: str, given: Any) -> None:
        builders = given if isinstance(given, (list, tuple)) else [given]
        if not _is_serving() or getattr(builders[-1], "_precompiling", False):
            return compile_plainly(lock_path, given)  # type: ignore[no-any-return]
        from torch.utils._filelock import FileLock

        target = builders[-1].get_target_file_path()
        if target in _in_store:
            return None
        try:
            # Only the objects of a C++ wrapper are written in place.
            needs_lock = len(builders) > 1
            with (
                FileLock(lock_path, module.LOCK_TIMEOUT) if needs_lock else contextlib.nullcontext()
            ):
                library = _build_kernel(builders)
            copy_file(library, target)
            _in_store[target] = library
            return None
        except (AttributeError, BuildError, OSError, ValueError) as error:
            if isinstance(error, BuildError) and _library.failed_to_compile(error):
                # Inductor's builder then raises its own error, and finds no stale library.
                _remove_outputs(builders)
            else:
                switch.step_aside(error)
        return compile_plainly(lock_path, given)  # type: ignore[no-any-return]

    @functools.wraps(load_plainly)
    def load_library(cls: type, path: str, key: str) -> Any:
        library = _in_store.pop(path, path)
        return load_plainly(
            cls, library if _loaded_for.setdefault(library, path) == path else path, key
        )

    replace(module, "_worker_compile_cpp", compile_cpp)
    cache_class._load_library = classmethod(load_library)

    if precompile_plainly := getattr(module, "_precompile_header", None):

        def precompile_header(*args: Any, **kwargs: Any) -> Any:
            # AOTInductor calls this too, and compiles by itself.
            if _is_serving() and sys._getframe(1).f_code.co_name == "load_async":
                return None
            return precompile_plainly(*args, **kwargs)

        replace(module, "_precompile_header", precompile_header)


def _probe_command(isa: Any, code: str) -> tuple[list[str], str, list[str]]:
    from torch._inductor.cpp_builder import CppBuilder, CppTorchOptions

    options = CppTorchOptions(vec_isa=isa, warning_all=False)
    compiler, _, flags = _split(CppBuilder("probe", ["probe.cpp"], options, "/"))
    return compiler, code, flags


@functools.cache
def _build_likely_probes(module: ModuleType) -> None:
    """Builds side by side the slow probes, which Inductor is about to ask for one by one."""
    from concurrent.futures import ThreadPoolExecutor

    features = set(module.x86_isa_checker())
    likely = [isa for isa in module.supported_vec_isa_list if set(str(isa).split()) <= features]
    with ThreadPoolExecutor() as pool:
        # Each error comes again when Inductor asks.
        for isa in likely:
            pool.submit(_build, "inductor_probe", *_probe_command(isa, isa._avx_code))


def patch_probes(module: ModuleType) -> None:
    isa_class = expect(module, "VecISA")
    check_plainly = expect(isa_class, "check_build", "self", "code")

    @functools.wraps(check_plainly)
    def check_build(self: Any, code: str) -> Any:
        if not _is_serving():
            return check_plainly(self, code)
        import ctypes

        try:
            _build_likely_probes(module)
            library = _build("inductor_probe", *_probe_command(self, code))
        except (AttributeError, BuildError, ValueError) as error:
            if isinstance(error, BuildError) and _library.failed_to_compile(error):
                return False
            switch.step_aside(error)
            return check_plainly(self, code)
        # The probe asks whether torch's libraries have the symbols. Its code is never called, so
        # it needs no Python process of its own.
        try:
            ctypes.CDLL(library)
        except OSError:
            return check_plainly(self, code)
        return True

    isa_class.check_build = check_build
