"""Makes the ranks of a job agree on whether an entry is a hit.

Compiling a graph or tuning a kernel can run collectives, which hang if only some ranks take part.
So an entry that arrives while the ranks start must be a miss for all of them, and no rank may wait
for another. Two rules give that:

1. The job sees only entries that were made before it began. This covers keys that differ by rank.
2. The first rank to look up a key notes the outcome, and the others follow it. This covers an
   upload that lands late, and clocks that differ.

The notes go into the key-value store of torch.distributed, which all ranks reach.
"""

from __future__ import annotations

import os
import sys
import time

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


def first_proposal(topic: str, proposal: str) -> str:
    """Returns what the first rank proposed for this topic. It waits for no rank."""
    if not _has_group():
        return proposal
    key = f"opkiln/{_number('TORCHELASTIC_RESTART_COUNT')}/{topic}"
    try:
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        return bytes(store.compare_set(key, "", proposal)).decode()
    except (AttributeError, RuntimeError):
        # The store's server has gone with its rank, or the store is a stand-in without this call.
        return proposal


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
