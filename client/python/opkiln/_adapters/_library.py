"""Builds as an op what a framework would compile and link with one command."""

from __future__ import annotations

import json

from .. import _native
from .._base import PACKAGE, BuildError
from ._switch import say_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_COMPILE_FAILED = 3  # A number from opkiln.proto.
_TAKES_NEXT_WORD = ("-o", "-D", "-U", "-I", "-isystem", "-include", "-L", "-l", "-Xlinker")
_FOR_COMPILE = ("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-std=")
_FOR_LINK = ("-l", "-L", "-Wl,", "-Xlinker", "-shared", "-static", "-fuse-ld=")


def failed_to_compile(error: BuildError) -> bool:
    return error._code == _COMPILE_FAILED


def build(
    name: str,
    compiler: Sequence[str],
    source: dict[str, str],
    flags: Sequence[str],
    *,
    torch: dict[str, str] | None = None,
    variables: Sequence[str] = (),
) -> str:
    """Returns the library's path in the store. `flags` are the command's words after the source."""
    compile_flags: list[str] = []
    link_flags: list[str] = []
    words = iter(flags)
    previous = ""
    for word in words:
        option = [word, next(words, "")] if word in _TAKES_NEXT_WORD else [word]
        # Any other bare word is the value of the option before it.
        is_link_input = not word.startswith("-") and (
            word.endswith((".o", ".a", ".so")) or ".so." in word
        )
        if word.startswith("-") or is_link_input:
            previous = "-l" if is_link_input else word
        if previous == "-o":
            continue
        if not previous.startswith(_FOR_LINK):
            compile_flags += option
        if not previous.startswith(_FOR_COMPILE):
            link_flags += option
    # The frameworks show no warnings, and a precompiled header is refused if it could change them.
    # Inductor gives every clang the one exception, which concerns flags and not code.
    strict = {flag for flag in compile_flags if flag.startswith(("-Werror", "-pedantic-errors"))}
    if strict <= {"-Werror=ignored-optimization-argument"}:
        compile_flags.append("-w")
    op = {
        "name": name,
        "sources": [source],
        "backend": "BACKEND_CPU",
        "cxx_flags": compile_flags,
        "link_flags": link_flags,
        "torch": torch,
        "flags_are_tested": True,
    }
    answer = _native.ask(
        PACKAGE,
        "Build",
        op_json=json.dumps(op),
        variables=[f"CXX={' '.join(compiler)}", *variables],
        quiet=True,
    )
    assert answer is not None
    for note in answer["notes"]:
        say_once(note)
    return answer["path"]
