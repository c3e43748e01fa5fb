"""Puts the daemon behind Triton's cache folder.

compile() asks its cache manager for the kernel's group of files before any work, and puts the
group after all work. A hit in the folder needs no daemon. After a miss the rank gets the files or
the lease. A failed compile never calls the manager again, so compile() is wrapped to end the lease.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time

from .. import replace
from .._entries import BUSY, FOUND
from .._switch import expect
from . import _files, _folder
from ._shared import entries, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from ..._native import EntryKey

_TUNING_SUFFIX = ".autotune.json"
# With one of these, the user wants to see the compile or has changed its result. Each is a knob of
# `triton.knobs.compilation`, and the variable that a Triton without knobs reads.
_DEBUGGING = {
    "always_compile": "TRITON_ALWAYS_COMPILE",
    "dump_ir": "TRITON_KERNEL_DUMP",
    "override": "TRITON_KERNEL_OVERRIDE",
    "use_ir_loc": "USE_IR_LOC",
}
# These make a compile print. Triton's C++ reads most of them, so they are always variables.
_PRINTING = (
    "AMDGCN_ENABLE_DUMP",
    "LLVM_ENABLE_TIMING",
    "LLVM_IR_ENABLE_DUMP",
    "MLIR_ENABLE_DIAGNOSTICS",
    "MLIR_ENABLE_DUMP",
    "MLIR_ENABLE_TIMING",
    "NVPTX_ENABLE_DUMP",
    "TRITON_DUMP_PTXAS_LOG",
    "TRITON_ENABLE_LLVM_DEBUG",
    "TRITON_REPRODUCER_PATH",
)


class BusyError(Exception):
    """Another rank compiles this kernel. Only raised while `this_thread.waits` is off."""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.compile: _Compile | None = None
        self.waits = True
        # The errors of compiles that did not wait, by key. The next compile of each raises it.
        self.failures: dict[str, Exception] = {}


class _Compile:
    """One running call of compile()."""

    def __init__(self, source: Any, options: Any) -> None:
        self.source = source
        self._options = options
        self.key: EntryKey | None = None  # Set if the result is to be stored.
        self.lease: object = None
        self.began = 0.0

    def is_debugged(self) -> bool:
        # Triton's key has the path of an overriding file, and not its contents.
        return (
            bool(isinstance(self._options, dict) and self._options.get("ir_override"))
            or any(_is_set(*names) for names in _DEBUGGING.items())
            or any(map(_variable_is_set, _PRINTING))
        )


this_thread = _ThisThread()


def _variable_is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def _is_set(knob: str, variable: str) -> bool:
    knobs = getattr(sys.modules.get("triton.knobs"), "compilation", None)
    if hasattr(knobs, knob):
        return bool(getattr(knobs, knob))
    return _variable_is_set(variable)


def _kernel_scope() -> str:
    """Returns what changes a kernel's files and is not in Triton's key."""
    only_binary = _is_set("store_binary_only", "TRITON_STORE_BINARY_ONLY")
    return f"{only_binary:d} {os.environ.get('PTXAS_OPTIONS', '')}"


def _entry_key(group: str, name: str, manager: Any, first_file: str, scope: str) -> EntryKey:
    shown = name.encode()[:200].decode(errors="ignore")
    return f"{group}/{shown}", f"{manager.key}/{first_file}", scope, False


def _facts(source: Any, metadata: dict[str, Any]) -> list[str]:
    """Returns what `opkiln why` compares with earlier compiles of a kernel of this name."""
    function = getattr(source, "fn", None)
    target = metadata.get("target", {})
    facts = [
        f"gpu {target.get('backend')} {target.get('arch')}",
        f"toolchain Triton {sys.modules['triton'].__version__}",
        f"source source {str(getattr(function, 'cache_key', ''))[:12]}",
    ]
    facts += [
        f"flags {name}={metadata[name]}"
        for name in ("num_warps", "num_stages", "num_ctas", "maxnreg", "debug")
        if name in metadata
    ]
    facts += [f"environment {name}={value}" for name, value in metadata.items() if name.isupper()]
    facts += [f"flags {name}: {kind}" for name, kind in getattr(source, "signature", {}).items()]
    names = getattr(function, "arg_names", ())
    for label, values in (("=", "constants"), (" has ", "attrs")):
        for path, value in (getattr(source, values, None) or {}).items():
            name = names[path[0]] if isinstance(path, tuple) and path[0] < len(names) else path
            facts.append(f"flags {name}{label}{value!a}"[:200])
    return facts


def _gpu_model() -> str:
    """Returns the current device's model, or an empty string if the driver does not tell it."""
    try:
        driver = sys.modules["triton.runtime"].driver.active
        return str(driver.get_device_interface().get_device_name(driver.get_current_device()))
    except (AttributeError, RuntimeError):
        return ""


def _manager_class(plain: Any) -> type:
    class CacheManager(plain):  # type: ignore[misc]
        def _is_in_store(self) -> bool:
            return bool(_folder.in_store) and os.path.dirname(self.cache_dir) == _folder.in_store

        def _mark_used(self) -> None:
            if self._is_in_store():
                with contextlib.suppress(OSError):
                    os.utime(self.cache_dir)

        def _write_group(self, filename: str, files: dict[str, bytes]) -> dict[str, str]:
            os.makedirs(self.cache_dir, exist_ok=True)
            paths = _files.write(self.cache_dir, files)
            group = json.dumps({"child_paths": paths}).encode()
            _files.write(self.cache_dir, {f"__grp__{filename}": group})
            return paths

        def _in_usual_folder(self) -> Any:
            """Returns a manager that reads ~/.triton/cache, which an image may have filled."""
            if not self._is_in_store():
                return None
            manager = plain.__new__(plain)
            manager.cache_dir = os.path.join(_folder.usual, self.key)
            return manager

        def get_group(self, filename: str) -> Any:
            compiling = this_thread.compile
            if compiling is not None and compiling.is_debugged():
                # Its files stay out of the store, so that they go when ~/.triton is deleted.
                if usual := self._in_usual_folder():
                    self.cache_dir = usual.cache_dir
                    os.makedirs(self.cache_dir, exist_ok=True)
                return super().get_group(filename)
            self._mark_used()
            group = super().get_group(filename)
            if compiling is None:
                return group
            name = filename.removesuffix(".json")
            key = _entry_key("triton", name, self, f"__grp__{filename}", _kernel_scope())
            if group and filename in group:
                entries.note_use(key)
                return group
            if key[1] in this_thread.failures:
                raise this_thread.failures.pop(key[1])
            if usual := self._in_usual_folder():
                with contextlib.suppress(OSError, ValueError):
                    if filename in (group := usual.get_group(filename) or {}):
                        return group
            return self._get_or_lease(filename, key, compiling)

        def _get_or_lease(self, filename: str, key: EntryKey, compiling: _Compile) -> Any:
            found = entries.get_or_lease(key, waits=this_thread.waits, copied=self._is_in_store())
            if found.state == FOUND:
                # The rank that compiled it may share this folder.
                if filename in (group := super().get_group(filename) or {}):
                    return group
                with contextlib.suppress(OSError, ValueError):
                    return self._write_group(filename, _files.unpack(found.value))
            if found.state == BUSY and not this_thread.waits:
                raise BusyError
            compiling.key, compiling.lease, compiling.began = key, found.lease, time.monotonic()
            found.lease = None
            return None

        def put_group(self, filename: str, group: dict[str, str]) -> Any:
            path = super().put_group(filename, group)
            compiling = this_thread.compile
            if compiling is None or compiling.key is None or filename not in group:
                return path
            files = _files.read(group)
            entries.put(
                compiling.key,
                _files.pack(files),
                _facts(compiling.source, json.loads(files[filename])),
                seconds=time.monotonic() - compiling.began,
                copied=self._is_in_store(),
            )
            compiling.key = compiling.lease = None
            return path

        def _tuning_key(self, filename: str) -> EntryKey | None:
            model = _gpu_model() if filename.endswith(_TUNING_SUFFIX) else ""
            name = filename.removesuffix(_TUNING_SUFFIX)
            return _entry_key("triton-tuning", name, self, filename, model) if model else None

        def get_file(self, filename: str) -> Any:
            self._mark_used()
            path = super().get_file(filename)
            if key := self._tuning_key(filename):
                if path:
                    entries.note_use(key)
                elif value := entries.get_as_job(key):
                    return super().put(value, filename)
            if not path and (usual := self._in_usual_folder()):
                return usual.get_file(filename)
            return path

        def put(self, data: Any, filename: str, binary: bool = True) -> Any:
            path = super().put(data, filename, binary)
            if key := self._tuning_key(filename):
                value = data if isinstance(data, bytes) else str(data).encode()
                shapes = json.loads(value).get("key")
                entries.put(key, value, [f"gpu {key[2]}", f"flags {shapes!a}"])
            return path

    return CacheManager


def patch(cache: ModuleType, compiler: ModuleType) -> None:
    plain = expect(cache, "FileCacheManager")
    expect(cache, "_base32", "key")
    expect(plain, "get_group", "self", "filename")
    expect(plain, "put_group", "self", "filename", "group")
    expect(plain, "get_file", "self", "filename")
    expect(plain, "put", "self", "data", "filename", "binary")
    expect(compiler, "get_cache_manager", "key")
    get_plain_manager = expect(cache, "get_cache_manager", "key")
    compile_plainly = expect(compiler, "compile", "src")
    served = _manager_class(plain)

    def get_cache_manager(key: str) -> Any:
        manager = get_plain_manager(key)
        if switch.is_on and type(manager) is plain:
            manager.__class__ = served
        return manager

    def compile(src: Any, *args: Any, **kwargs: Any) -> Any:
        outer = this_thread.compile
        options = args[1] if len(args) > 1 else kwargs.get("options")
        compiling = this_thread.compile = _Compile(src, options)
        try:
            return compile_plainly(src, *args, **kwargs)
        except Exception as error:
            if compiling.key and not this_thread.waits:
                this_thread.failures[compiling.key[1]] = error
            raise
        finally:
            compiling.lease = None
            this_thread.compile = outer

    replace(cache, "get_cache_manager", get_cache_manager)
    replace(compiler, "compile", compile)
