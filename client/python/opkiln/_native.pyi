from collections.abc import Sequence
from typing import TypedDict

class Answer(TypedDict):
    path: str
    commands: list[str]
    warnings: str
    cuda_arch_list: str
    cuda_toolkit: str
    gpu_models: list[str]
    notes: list[str]
    exit_code: int

# The name, the key, the scope and for_this_cpu of an EntryKey.
EntryKey = tuple[str, str, str, bool]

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
    quiet: bool = ...,
) -> Answer | None:
    """Makes one call of opkiln.proto. None stands for NOT_CACHED.

    `variables` are NAME=value, and override the process's own.
    """

def get_entries(
    package: str,
    keys: list[EntryKey],
    mode: int,
    waits: bool,
    made_before: float,
    shared_only: bool,
    copied: bool,
    /,
) -> tuple[list[tuple[int, bytes, str]], object, str, list[str]]:
    """Calls GetEntries, and returns the entries, the leases, Triton's folder and the notes.

    Each entry is its state, value and version. The leases end when their object is dropped.
    """

def put_entry(
    package: str,
    key: EntryKey,
    value: bytes,
    replaces: str,
    facts: Sequence[str],
    seconds: float,
    copied: bool,
    /,
) -> None:
    """Calls PutEntries. Each fact is a reason, a space and a detail."""

def hash_file(package: str, path: str, in_background: bool, /) -> str:
    """Returns the file's SHA-256 in hexadecimal, or with `in_background` an empty string."""

def adapter_is_on(name: str, /) -> bool:
    """Returns the setting `triton` or `torch_compile`."""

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
