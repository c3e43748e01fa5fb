"""Makes the ranks of a job agree on whether an entry is a hit.

Compiling a graph or tuning a kernel can run collectives, which hang if only some ranks take part.
So an entry that arrives while the ranks start must be a miss for all of them, and no rank may wait
for another. Two rules give that:

1. The job sees only entries that were made before it began. This covers keys that differ by rank.
2. The first rank to look up a key notes the outcome, and the others follow it. This covers an
   upload that lands late, and clocks that differ.

An entry serves one kind of CPU or GPU, so a job on several kinds could hit on some and miss on the
others. Its ranks find that out when they form their process group, and then take no such entry.

The notes go into the key-value store of torch.distributed, which all ranks reach.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time

from .. import _native
from . import _hardware
from ._switch import say_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_STORE_TIMEOUT_SECONDS = 5
_store_is_lost = False
_DIFFERENCES = {
    "cpu": "this job takes no stored graph, since its nodes have different CPUs",
    "gpu": "this job takes no stored graph or tuning result, since its nodes have several models "
    "of GPU",
    "unknown": "this job takes no stored graph or tuning result, since one rank began to compile "
    "before all had joined. Call torch.distributed.barrier() first",
}
# The variables in which launchers give the number of ranks: in the job, and on this node.
_SIZES = (
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("WORLD_SIZE", "LOCAL_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def spans_nodes() -> bool:
    if any(_number(whole) > _number(here) > 0 for whole, here in _SIZES):
        return True
    return _number("SLURM_STEP_NUM_NODES") > 1


def _has_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(
        distributed
        and distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )


def _default_store() -> Any:
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


def _key(topic: str) -> str:
    return f"opkiln/{_number('TORCHELASTIC_RESTART_COUNT')}/{topic}"


def _unwrapped(store: Any) -> Any:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return store


@functools.cache
def _connect(host: str, port: int, pid: int) -> Any:
    """Returns a connection to the job's store that only opkiln uses, one for each `pid`.

    The job's own connection may be blocked by another thread, or shared with forked children.
    """
    import datetime

    timeout = datetime.timedelta(seconds=_STORE_TIMEOUT_SECONDS)
    return sys.modules["torch.distributed"].TCPStore(host, port, timeout=timeout)


def _ask_store(ask: Callable[[Any], str], default: str) -> str:
    """Calls `ask` with the job's key-value store. Returns `default` if there is none to reach."""
    global _store_is_lost
    if _store_is_lost or not _has_group():
        return default
    try:
        store = _unwrapped(_default_store())
        if hasattr(store, "port"):
            store = _connect(store.host, store.port, os.getpid())
        return ask(store)
    except (AttributeError, RuntimeError):
        # The store's server has gone with its rank, or the store is a stand-in without this call.
        _store_is_lost = True
        return default


def first_proposal(topic: str, proposal: str) -> str:
    """Returns what the first rank proposed for this topic. It waits for no rank."""
    return _ask_store(
        lambda store: bytes(store.compare_set(_key(topic), "", proposal)).decode(), proposal
    )


def _compare_hardware() -> None:
    """Notes in the store where this node differs from the first, and counts this rank."""
    store = _unwrapped(_default_store())
    for part, kind in (("cpu", _hardware.cpu()), ("gpu", str(_hardware.gpus()))):
        if store.compare_set(_key(f"first {part}"), "", kind) != kind.encode():
            store.set(_key(f"other {part}"), "1")
    store.add(_key("compared"), 1)


def patch_process_group(module: ModuleType) -> None:
    """Each rank of a job on several nodes compares its node's hardware with the first rank's."""
    set_default = getattr(module, "_update_default_pg", None)
    if set_default is None:
        return

    @functools.wraps(set_default)
    def set_default_and_compare(group: Any) -> None:
        set_default(group)
        with contextlib.suppress(AttributeError, OSError, RuntimeError):
            adapters = ("torch_compile", "triton")
            if spans_nodes() and _has_group() and any(map(_native.adapter_is_on, adapters)):
                _compare_hardware()

    vars(module)["_update_default_pg"] = set_default_and_compare


def _difference(store: Any) -> str:
    """Returns a key of _DIFFERENCES, or "none"."""
    if len(_hardware.gpus()) > 1:
        return "gpu"
    if not spans_nodes():
        return "none"
    if store.add(_key("compared"), 0) < sys.modules["torch.distributed"].get_world_size():
        return "unknown"
    return next((part for part in ("gpu", "cpu") if store.check([_key(f"other {part}")])), "none")


def hardware_may_differ(*, for_this_cpu: bool) -> bool:
    """Whether the job's hardware could make an entry a hit for only some of its ranks.

    The job's first lookup decides that for good, since a rank may already have taken an entry.
    """
    difference = first_proposal("difference", _ask_store(_difference, "none"))
    if difference == "none" or (difference == "cpu" and not for_this_cpu):
        return False
    if sys.modules["torch.distributed"].get_rank() == 0:
        say_once(_DIFFERENCES[difference])
    return True


def _process_start() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age


def began() -> float:
    """Returns the time at which the job began, or zero if this process is all of it."""
    sizes = ("SLURM_STEP_NUM_TASKS", *(whole for whole, _ in _SIZES))
    if not _has_group() and max(map(_number, sizes)) < 2:
        return 0.0
    return float(first_proposal("began", repr(_process_start())))
