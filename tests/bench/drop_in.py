"""The launcher beside ccache, and warm loads of inline sources and of async_io."""

import functools
import shlex

from tests.bench.cold import Contest, deepspeed
from tests.bench.loads import SOURCE
from tests.bench.timing import PEERS, medians, new_node, show, timed
from tests.harness import Op, run, write


def measure(folder):
    with new_node(folder) as node:
        node.env["OPKILN_PRECOMPILE"] = 0
        write(folder / "op/twice.cpp", SOURCE)
        command = shlex.split(
            node.commands(Op(folder / "op", sources=["twice.cpp"], torch=True))[0]
        )

        def compile_by(*launcher):
            env = node.environment({"CCACHE_DIR": folder / "ccache"})
            return timed(
                lambda: run(*launcher, *command, "-MMD", cwd=folder, env=env, timeout=None)
            )

        sides = {
            "opkiln": functools.partial(compile_by, node.program, "cc"),
            "ccache": functools.partial(compile_by, PEERS / "ccache"),
        }
        medians(sides, 2)
        show("A launcher hit on a torch source", medians(sides, 21), 5)
        assert node.compiles() == 1

        inline = "load_inline('doubler', 'torch::Tensor twice(torch::Tensor x) { return x + x; }', functions=['twice'])"
        for work, contest, target in (
            ("Warm load_inline", Contest(folder, node, inline, []), 2),
            ("Warm async_io", deepspeed(folder, node, "AsyncIOBuilder", []), 50),
        ):
            sides = {
                "opkiln": functools.partial(contest.seconds, node, drop_in=True),
                "torch": functools.partial(
                    contest.seconds, node, env={"TORCH_EXTENSIONS_DIR": folder / "torchs"}
                ),
            }
            medians(sides, 1)
            show(work, medians(sides, 7), target)
