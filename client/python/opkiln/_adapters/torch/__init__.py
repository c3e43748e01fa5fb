"""Serves torch's load() and load_inline() from the daemon."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import threading

from ... import _native
from ..._base import PACKAGE, BuildError
from .. import call_before, called_by, copy_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from .. import Loaders

_MODULE = "torch.utils.cpp_extension"
_LISTS = (
    "sources",
    "extra_include_paths",
    "extra_cflags",
    "extra_cuda_cflags",
    "extra_sycl_cflags",
    "extra_ldflags",
)
# The packages that define the functions of an unmodified cpp_extension. Besides torch's own, some
# are wrappers from @deprecated, and some from opkiln.
_HOMES_OF_TORCHS_FUNCTIONS = ("torch", "typing_extensions", "warnings", "opkiln")
# These arguments do not affect the library, so they are left out of a call's alias.
_NOT_IN_ALIAS = ("verbose", "keep_intermediates", "use_pch", "is_python_module")

# Torch's own functions by name, saved when patch() replaces them.
originals: dict[str, Callable[..., Any]] = {}
# The version and path of each name's last load in this process.
_loaded: dict[str, tuple[int, str]] = {}
_name_locks: dict[str, threading.RLock] = {}
os.register_at_fork(after_in_child=_name_locks.clear)
_in_torchs_builder = threading.local()
# If set, this gets each call instead of the daemon, with the variables that the request would have
# carried. _ahead.py sets it.
recorder: Callable[[str, dict[str, Any], list[str]], None] | None = None
# The adapter of a framework that builds through torch can add a function here. It may replace
# the arguments of each call, and returns NAME=value for the variables to send with the request.
adjusters: list[Callable[[dict[str, Any]], list[str]]] = []


def _adjust(arguments: dict[str, Any]) -> list[str]:
    return [variable for adjuster in adjusters for variable in adjuster(arguments)]


def _normalized(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of the arguments with absolute paths, and without blank or None list items.

    Each list is copied too, since torch modifies the lists that it is given.
    """
    result: dict[str, Any] = {
        key: list(v) if isinstance(v, list) else v for key, v in arguments.items()
    }
    for key in _LISTS:
        values = result.get(key)
        if values is None:
            continue
        if isinstance(values, (str, os.PathLike)):
            values = [values]
        result[key] = [os.fspath(v) for v in values if v is not None and os.fspath(v).strip()]
        if key in _LISTS[:2]:
            result[key] = [os.path.abspath(path.strip()) for path in result[key]]
    if result.get("build_directory"):
        result["build_directory"] = os.path.abspath(result["build_directory"])
    return result


def _module_state() -> object:
    """Returns the constants of cpp_extension, which the user's script may have changed.

    Returns None if the script has replaced a function there, whose effect no alias can describe.
    """
    module = sys.modules.get(_MODULE)
    state = []
    for name, value in vars(module).items() if module else ():
        if name.isupper() and isinstance(value, (str, list, tuple, bool, type(None))):
            state.append((name, value))
        elif callable(value) and name.islower() and not isinstance(value, type):
            home = getattr(value, "__globals__", {}).get("__name__", "")
            if home.partition(".")[0] not in _HOMES_OF_TORCHS_FUNCTIONS:
                return None
    return state


def _find(function: str, arguments: dict[str, Any], *, cached_only: bool) -> _native.Answer | None:
    """Asks the daemon for the library, first by an alias and then by the op's full description.

    The alias is the call's arguments and torch's identity. A hit on it needs neither to import nor
    to run torch's builder.
    """
    import torch

    variables = _adjust(arguments)
    state = _module_state()
    alias = ""
    if state is not None:
        call = {key: value for key, value in arguments.items() if key not in _NOT_IN_ALIAS}
        versions = (str(torch.__version__), torch.version.cuda, torch.version.hip, sys.version)
        alias = ascii((function, call, state, versions, torch.__file__, sys.executable, PACKAGE))
        answer = _native.ask(PACKAGE, "Build", alias=alias, variables=variables)
        if answer is not None:
            return answer

    from . import _flags

    op_json, inputs = _flags.describe_call(function, arguments, originals)
    return _native.ask(
        PACKAGE,
        "Build",
        op_json=op_json,
        alias=alias,
        alias_inputs=inputs if alias else [],
        cached_only=cached_only,
        variables=variables,
    )


def _build(function: str, arguments: dict[str, Any]) -> tuple[str, _native.Answer]:
    """Like torch, renames an op to NAME_v1 when this process has loaded other code as NAME."""
    name = arguments["name"]

    def find(version: int, *, cached_only: bool) -> tuple[str, _native.Answer | None]:
        versioned = f"{name}_v{version}" if version else name
        return versioned, _find(function, {**arguments, "name": versioned}, cached_only=cached_only)

    # Two threads must not give one name to different code.
    with _name_locks.setdefault(name, threading.RLock()):
        version, path = _loaded.get(name, (0, ""))
        versioned, answer = find(version, cached_only=bool(path))
        if path and (answer is None or answer["path"] != path):
            version += 1
            versioned, answer = find(version, cached_only=False)
        assert answer is not None
        _loaded[name] = (version, answer["path"])
    return versioned, answer


def _use_torchs_builder(function: str, arguments: dict[str, Any], reason: str) -> Any:
    from . import _flags

    _native.say(f"{arguments['name']} goes to torch's own builder: {reason}")
    builder = originals.get(function) or getattr(importlib.import_module(_MODULE), function)
    _in_torchs_builder.active = True
    try:
        return _flags.call_with(builder, arguments)
    finally:
        _in_torchs_builder.active = False


def serve(function: str, arguments: dict[str, Any]) -> Any:
    """Does what torch's `function` does with these arguments."""
    import torch

    arguments = _normalized(arguments)
    is_module = arguments.get("is_python_module", True)
    if is_module and arguments.get("is_standalone"):
        raise ValueError("`is_python_module` and `is_standalone` are mutually exclusive.")
    if called_by("colossalai.", "extensions.", depth=3):
        from .. import colossalai

        colossalai.drop_refused_standards(arguments, os.path.dirname(torch.__file__))
    if recorder is not None:
        return recorder(function, arguments, _adjust(arguments))
    try:
        name, answer = _build(function, arguments)
    except NotImplementedError as reason:
        return _use_torchs_builder(function, arguments, str(reason))
    except BuildError as error:
        raise BuildError(f"Error building extension '{arguments['name']}': {error}") from None

    path = answer["path"]
    if arguments.get("verbose"):
        for text in filter(None, [*answer["commands"], answer["warnings"].strip()]):
            _native.say(text)
    if arguments.get("build_directory"):
        copy_file(path, os.path.join(arguments["build_directory"], os.path.basename(path)))
    if arguments.get("is_standalone"):
        return path
    if not is_module:
        torch.ops.load_library(path)
        return path
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _routed(function: str, original: Callable[..., Any]) -> Callable[..., Any]:
    code = original.__code__
    names = code.co_varnames[: code.co_argcount]
    required = names[: len(names) - len(original.__defaults__ or ())]

    @functools.wraps(original)
    def routed(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args), **kwargs)
        well_formed = len(arguments) == len(args) + len(kwargs) and (
            set(required) <= arguments.keys() <= set(names)
        )
        # Torch's own function raises the TypeError for a malformed call.
        if not well_formed or getattr(_in_torchs_builder, "active", False):
            return original(*args, **kwargs)
        return serve(function, arguments)

    return routed


def _use_launcher() -> None:
    from .. import setuptools

    setuptools.use_launcher()


def patch(module: ModuleType) -> None:
    """Routes cpp_extension's loads to the daemon, and its setup.py builds through the launcher."""
    # Patching _jit_compile serves the callers that imported load() from torch before the patch.
    for function in filter(vars(module).__contains__, ("load", "load_inline", "_jit_compile")):
        originals[function] = getattr(module, function)
        setattr(module, function, _routed(function, originals[function]))

    # DeepSpeed checks for ninja before each load. An op that the daemon builds needs no ninja, so
    # the check is skipped for DeepSpeed. Torch's own builder and setup.py builds still need it.
    verify = module.verify_ninja_availability

    @functools.wraps(verify)
    def verify_ninja_availability() -> None:
        if not called_by("deepspeed."):
            verify()

    vars(module)["verify_ninja_availability"] = verify_ninja_availability

    # Only a setup.py build gets the launcher. The job's other compiles (Triton, Inductor) keep
    # their compiler.
    call_before(getattr(module, "BuildExtension", None), "build_extensions", _use_launcher)


def loaders() -> Loaders:
    """`torch:all` is an empty extension, for which `opkiln warm` precompiles torch's headers."""
    return {"all": lambda: serve("load_inline", {"name": "torch", "cpp_sources": ""})}
