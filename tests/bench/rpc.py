"""Calls at the gRPC interface, by rpc_bench."""

import json

from tests.bench.timing import new_node, verdict
from tests.harness import TOOLS, run, write


def microseconds(node, source, ops, pattern):
    options = ["--benchmark_format=json", "--benchmark_repetitions=7", "--benchmark_min_time=0.3"]
    options += ["--benchmark_enable_random_interleaving=true", f"--benchmark_filter={pattern}"]
    socket = node.opkiln("start").stdout.strip()
    done = run(TOOLS / "rpc_bench", socket, source, ops, *options, env=node.environment())
    rows = json.loads(done.stdout)["benchmarks"]
    assert not any(row.get("error_occurred") for row in rows), done.stdout
    return {
        row["run_name"].removesuffix("/real_time"): row["real_time"] / 1e3
        for row in rows
        if row.get("aggregate_name") == "median"
    }


def measure(folder):
    source = write(folder / "op.cc", "#include <cstdio>\nint value;")
    with new_node(folder) as node:
        times = microseconds(node, source, 1, "connections")
        few, many = (times[f"connections/{count}"] / count for count in (8, 512))
        print(
            f"Connect and hit, for each of 8: {few:.0f} us, of 512: {many:.0f} us ({verdict(many <= few)} no higher)"
        )
        for ops in (10, 10_000):
            times = microseconds(node, source, ops, "empty|hit")
            ratio = times["hit"] / times["empty"]
            print(
                f"With {ops} ops: a hit {times['hit']:.0f} us, an empty call {times['empty']:.0f} us; "
                f"{ratio:.2f}x ({verdict(ratio <= 3)} at most 3x)",
                flush=True,
            )
