"""What waiting compiles cost the daemon."""

import contextlib
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from tests.bench.timing import new_node, verdict
from tests.harness import Gate, Op, wait_for, write

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def cpu_seconds(pid):
    """Of the daemon's own threads, without the compilers."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def threads(pid):
    return len(os.listdir(f"/proc/{pid}/task"))


def start_call(node, folder, name, compiler="gcc"):
    source = write(folder / f"{name}.c", f"int {name}(void) {{\n  return 1;\n}}\n")
    return node.popen(node.program, "cc", compiler, "-O2", "-c", source, cwd=folder, **QUIET)


def start_op(node, folder, name):
    return node.start_build(
        Op(folder / name, f"#define VALUE sizeof({json.dumps(name)})", name=name), **QUIET
    )


@contextlib.contextmanager
def all_cores_taken(node, folder):
    """Holds a compile on each core, so that all later ones wait."""
    gate = Gate(folder)
    cores = len(os.sched_getaffinity(0))
    holders = [start_call(node, folder, f"holder{i}", gate.compiler) for i in range(cores)]
    gate.wait(cores)
    try:
        yield cores
    finally:
        gate.open()
        for holder in holders:
            holder.wait()
        gate.close()


def queue(node, folder, count, start, running):
    callers = [start(node, folder, f"f{i}") for i in range(count)]
    wait_for(
        lambda: time.sleep(0.5) or len(node.status()["builds"]) == count + running, "the calls"
    )
    return callers


def drain(folder, count):
    """Returns the daemon's CPU time for each compile, and its largest number of threads."""
    folder.mkdir()
    with new_node(folder) as node:
        assert start_call(node, folder, "first").wait() == 0
        pid = node.status()["pid"]
        with all_cores_taken(node, folder) as cores:
            before = cpu_seconds(pid)
            callers = queue(node, folder, count, start_call, cores)
            most = threads(pid)
        for caller in callers:
            assert caller.wait() == 0
            most = max(most, threads(pid))
        seconds = cpu_seconds(pid) - before
        assert node.compiles() == count + cores + 1
        return seconds / count, most


def share_of_core(folder, start):
    folder.mkdir()
    with new_node(folder) as node:
        assert start(node, folder, "first").wait() == 0
        pid = node.status()["pid"]
        with all_cores_taken(node, folder) as cores:
            callers = queue(node, folder, 1000, start, cores)
            before, began = cpu_seconds(pid), time.monotonic()
            time.sleep(20)
            share = (cpu_seconds(pid) - before) / (time.monotonic() - began)
            for caller in callers:
                caller.kill()
                caller.wait()
        return share


def measure(folder):
    # The sizes take turns, since a machine's speed drifts over the minutes that this takes.
    order = [100, 100, 5000, 100, 1000, 100, 5000, 100, 100]
    runs = {count: [] for count in sorted(order)}
    for turn, count in enumerate(order):
        runs[count].append(drain(folder / str(turn), count))
    costs = {count: statistics.median(cpu for cpu, _ in each) for count, each in runs.items()}
    for count, each in runs.items():
        most = max(threads for _, threads in each)
        samples = ", ".join(f"{cpu * 1e3:.1f}" for cpu, _ in each)
        print(
            f"{count} waiting: {costs[count] * 1e3:.2f} ms of CPU each ({samples}), {most} threads"
        )
    ratio = costs[5000] / costs[100]
    print(f"From 100 to 5000: {ratio:.2f}x ({verdict(ratio <= 1.5)} at most 1.5x)")
    for kind, start in (("compiler calls", start_call), ("ops", start_op)):
        share = share_of_core(folder / kind.split()[-1], start)
        print(
            f"While 1000 {kind} only wait: {share:.2%} of a core ({verdict(share < 0.02)} under 2%)",
            flush=True,
        )
