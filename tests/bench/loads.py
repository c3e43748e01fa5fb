"""Loads, each in a fresh process. The time is that inside the call, on either side."""

import contextlib
import functools
import itertools
import re
import sys
from pathlib import Path

from tests.bench.timing import PEERS, medians, new_node, show, timed, verdict
from tests.harness import run, write

SOURCE = """#include <torch/extension.h>
torch::Tensor twice(torch::Tensor x) { return x + x; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
TORCH_LOAD = """
import sys, time, torch
from {module} import load
began = time.perf_counter()
module = load("twice", sys.argv[1])
print(time.perf_counter() - began)
assert module.twice(torch.ones(1)).item() == 2
"""
# torch.optim imports torch._dynamo for the first optimizer of any kind, which takes a
# second and has nothing to do with ops. So that comes before the clock, on both sides.
DEEPSPEED_LOAD = """
import sys, time, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import CPUAdamBuilder
weights = [torch.nn.Parameter(torch.ones(8))]
torch.optim.SGD(weights)
began = time.perf_counter()
CPUAdamBuilder().load()
if sys.argv[1] == "optimizer":
    DeepSpeedCPUAdam(weights)
print(time.perf_counter() - began)
"""


def seconds_of(node, code, argument, **options):
    return float(node.python(code, argument, **options).stdout.splitlines()[-1])


@contextlib.contextmanager
def peer_environments(node, folder):
    """Torch puts ccache or sccache in front of the compiler when it finds one on PATH."""
    environments = {"torch": {}}
    for name in ("ccache", "sccache"):
        (folder / name).mkdir()
        (folder / name / name).symlink_to(PEERS / name)
        environments[f"torch with {name}"] = {
            "PATH": f"{folder / name}:{node.env['PATH']}",
            f"{name.upper()}_DIR": folder / f"{name}-store",
            "SCCACHE_SERVER_UDS": folder / "sccache.socket",
            "SCCACHE_IDLE_TIMEOUT": 120,
        }
    for number, environment in enumerate(environments.values()):
        environment["TORCH_EXTENSIONS_DIR"] = folder / f"build{number}"
    yield environments
    sccache = node.environment(environments["torch with sccache"])
    run(PEERS / "sccache", "--stop-server", env=sccache, check=False)


def torch_op(folder):
    source = write(folder / "twice.cpp", SOURCE)
    with new_node(folder) as node, peer_environments(node, folder) as environments:
        node.env["OPKILN_PRECOMPILE"] = 0  # It would run beside the peers.
        ours = functools.partial(seconds_of, node, TORCH_LOAD.format(module="opkiln"), source)
        theirs = functools.partial(
            seconds_of, node, TORCH_LOAD.format(module="torch.utils.cpp_extension"), source
        )
        peers = {name: functools.partial(theirs, env=env) for name, env in environments.items()}

        def in_new_folder(env):
            run("rm", "-rf", env["TORCH_EXTENSIONS_DIR"])
            return theirs(env=env)

        medians({"opkiln": ours, **peers}, 1)
        show("Warm load()", medians({"opkiln": ours, **peers}, 9), 2)
        drop_in = functools.partial(theirs, drop_in=True)
        drop_in()
        show("Warm load(), drop-in", medians({"opkiln": drop_in, "torch": peers["torch"]}, 9), 2)

        status = Path(f"/proc/{node.status()['pid']}/status").read_text()
        resident = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024
        print(f"Idle daemon: {resident:.1f} MB resident ({verdict(resident < 64)} 64 MB)")

        def after_restart():
            node.stop()
            return ours()

        caches = itertools.islice(environments.items(), 1, None)
        hits = {name: functools.partial(in_new_folder, env) for name, env in caches}
        show("First load after a restart", medians({"opkiln": after_restart, **hits}, 9), 2)
        assert node.compiles() == 0


def deepspeed_op(folder):
    with new_node(folder) as node, peer_environments(node, folder) as environments:
        node.env["OPKILN_PRECOMPILE"] = 0
        for part, work in (
            ("load", "CPUAdamBuilder().load()"),
            ("optimizer", "with DeepSpeedCPUAdam"),
        ):
            load = functools.partial(seconds_of, node, DEEPSPEED_LOAD, part)
            contenders = {"opkiln": functools.partial(load, drop_in=True)}
            contenders.update(
                {name: functools.partial(load, env=env) for name, env in environments.items()}
            )
            medians(contenders, 1)
            show(f"Warm {work}", medians(contenders, 5), 100)


def python_start(folder):
    with new_node(folder) as node:
        start = functools.partial(run, env=node.environment({"PYTHONPATH": None}))
        python = [sys.executable, "-c", "pass"]
        seconds = medians(
            {
                "with": lambda: timed(
                    lambda: start(node.program, "run", "--", *python, timeout=None)
                ),
                "without": lambda: timed(lambda: start(*python, timeout=None)),
            },
            101,
        )
    added = (seconds["with"] - seconds["without"]) * 1e3
    plain = seconds["without"] * 1e3
    print(
        f"opkiln run adds {added:.2f} ms to a Python start of {plain:.1f} ms ({verdict(added < 5)} 5 ms)"
    )
