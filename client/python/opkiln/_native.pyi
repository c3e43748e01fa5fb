from collections.abc import Sequence
from typing import TypedDict

class Answer(TypedDict):
    path: str
    commands: list[str]
    warnings: str
    cuda_arch_list: str
    cuda_toolkit: str
    exit_code: int

def ask(
    package: str,
    method: str,
    *,
    op_file: str = ...,
    op_json: str = ...,
    alias: str = ...,
    alias_inputs: Sequence[str] = ...,
    gpus: Sequence[str] = ...,
    cpu: str = ...,
    target_file: str = ...,
    cached_only: bool = ...,
    variables: Sequence[str] = ...,
    argv: Sequence[str] = ...,
    probe_source: str = ...,
) -> Answer | None:
    """Makes one call of opkiln.proto. None stands for NOT_CACHED.

    `variables` are NAME=value, and override the process's own.
    """

def cpu(package: str, /) -> tuple[str, str, list[str]]:
    """Returns the node's machine, CPU vendor and CPU features."""

def drop_in_variables(package: str, /) -> list[str]:
    """Returns NAME=value for what makes child processes run the hook."""

def say(text: str, /) -> None:
    """Writes a line from opkiln to standard error."""

def wrap_compiler(package: str, compiler: Sequence[str], /) -> str:
    """Returns a path of one word that runs the compiler through the launcher."""

def is_disabled() -> bool:
    """Whether the setting `disable` is on."""

def locate_op(package: str, name: str, /) -> str:
    """Returns the absolute path that an op.toml's path or a bundled op's name means."""
