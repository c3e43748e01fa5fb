"""The bundled ops beside DeepSpeed, torch and fio."""

import json
import sys

from tests.bench.cold import deepspeed
from tests.bench.timing import medians, new_node, show, timed
from tests.harness import ROOT, run


def cold_builds(folder):
    with new_node(folder) as node:
        for name, builder in (("cpu_adam", "CPUAdamBuilder"), ("async_io", "AsyncIOBuilder")):

            def ours(name=name):
                node.stop()
                run("rm", "-rf", node.home)
                return timed(lambda: node.build(name))

            show(
                f"Cold build of {name}",
                medians(
                    {"opkiln": ours, "DeepSpeed": deepspeed(folder, node, builder, []).torch}, 1
                ),
                10,
            )


def running(module, folder):
    with new_node(folder) as node:
        node.env["OPKILN_PRECOMPILE"] = 0
        done = node.opkiln("run", sys.executable, "-m", f"tests.bench.{module}", folder, cwd=ROOT)
    for line in done.stdout.splitlines():
        if line.startswith('["'):
            work, seconds, target = json.loads(line)
            show(work, seconds, target)
        elif line.startswith("note: "):
            print(line)
