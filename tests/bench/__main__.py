"""python -m tests.bench [SECTION...]: opkiln beside its peers, in one run."""

import functools
import sys
import tempfile
from pathlib import Path

from tests.bench import (
    builds,
    cold,
    drop_in,
    history,
    jit,
    kernels,
    loads,
    paths,
    rpc,
    sharing,
    slow_fs,
    soak,
    waiting,
)

SECTIONS = {
    "torch": loads.torch_op,
    "deepspeed": loads.deepspeed_op,
    "python-start": loads.python_start,
    "rpc": rpc.measure,
    "waiting": waiting.measure,
    "slow-fs": slow_fs.measure,
    "soak": soak.run_soak,
    "cold-plain": cold.plain_op,
    "cold-small": cold.small_op,
    "cold-cpu-adam": cold.cpu_adam,
    "cold-async-io": cold.async_io,
    "cold-cuda": cold.cuda_op,
    "cold-public": cold.public_ops,
    "builds": builds.measure,
    "drop-in": drop_in.measure,
    "history": history.measure,
    "sharing": sharing.measure,
    "triton": jit.triton_kernels,
    "triton-tuning": jit.triton_tuning,
    "torch-compile": jit.torch_compile,
    "new-environment": paths.new_environment,
    "many-checkouts": paths.many_checkouts,
    "kernel-builds": kernels.cold_builds,
    "kernels": functools.partial(kernels.running, "kernel_timings"),
    "softmax": functools.partial(kernels.running, "softmax_timings"),
}

chosen = sys.argv[1:] or SECTIONS
if unknown := set(chosen) - set(SECTIONS):
    sys.exit(f"no section {', '.join(unknown)}; there are {', '.join(SECTIONS)}")
for name in chosen:
    print(f"\n## {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="opkiln-bench-", dir="/var/tmp") as folder:
        SECTIONS[name](Path(folder))
