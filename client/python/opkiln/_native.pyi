from collections.abc import Sequence
from typing import TypedDict

class Answer(TypedDict):
    path: str
    commands: list[str]
    warnings: str
    cuda_arch_list: str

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
