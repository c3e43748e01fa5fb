"""Eight ranks ask for one op at the same moment, and share one compile."""

import ctypes
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

OP = Path(__file__).parent / "scale" / "op.toml"
RANKS = 8


def run_job(title: str) -> None:
    began = time.perf_counter()
    ranks = [
        subprocess.Popen(
            ["opkiln", "build", "--json", OP],
            env={**os.environ, "RANK": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank in range(RANKS)
    ]
    answers = [json.loads(rank.communicate()[0]) for rank in ranks]
    print(f"{title}: {time.perf_counter() - began:.3f} s for {RANKS} ranks")
    for rank, answer in enumerate(answers):
        value = ctypes.c_float(rank)
        scale = ctypes.CDLL(answer["path"]).Scale
        scale(ctypes.byref(value), ctypes.c_size_t(1), ctypes.c_float(10))
        print(f"  rank {rank}: {answer['outcome']:6}  Scale({rank}, 10) = {value.value:g}")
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
