"""Eight ranks ask for the bundled cpu_adam at the same moment, and share one compile."""

import ctypes
import json
import os
import subprocess
import tempfile
import time
from array import array

RANKS = 8


def adam_step(library: str, weight: float, gradient: float) -> float:
    """Calls the C interface of kernels/cpu_adam/adam.h. With torch, use opkiln.ops.CPUAdam."""
    memory = [array("f", [value]) for value in (weight, gradient, 0, 0)]
    tensor = array("q", [*(each.buffer_info()[0] for each in memory), 0, 1, 0, 1, 0])
    group = array("d", [0.1, 0.9, 0.999, 1e-8, 0, 1, 0])
    ctypes.CDLL(library).AdamStep(tensor.tobytes(), ctypes.c_int64(1), group.tobytes(), 1)
    return memory[0][0]


def run_job(title: str) -> None:
    began = time.perf_counter()
    ranks = [
        subprocess.Popen(
            ["opkiln", "build", "--json", "cpu_adam"],
            env={**os.environ, "RANK": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank in range(RANKS)
    ]
    answers = [json.loads(rank.communicate()[0]) for rank in ranks]
    print(f"{title}: {time.perf_counter() - began:.3f} s for {RANKS} ranks")
    for rank, answer in enumerate(answers):
        weight = adam_step(answer["path"], weight=rank, gradient=1)
        print(
            f"  rank {rank}: {answer['outcome']:6}  one step of Adam takes {rank} to {weight:.2f}"
        )
    print(f"  library: {', '.join({answer['path'] for answer in answers})}\n", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="opkiln-demo-") as home:
        os.environ["OPKILN_HOME"] = home
        try:
            run_job("First job, with no daemon and an empty store")
            run_job("Second job")
            subprocess.run(["opkiln", "status"], check=True)
        finally:
            subprocess.run(["opkiln", "stop"], check=True)


if __name__ == "__main__":
    main()
