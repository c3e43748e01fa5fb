"""The first load in a new environment, and a lookup among many checkouts."""

import functools
import itertools
import shutil

from tests import environments
from tests.bench.loads import DEEPSPEED_LOAD, SOURCE, TORCH_LOAD
from tests.bench.timing import PEERS, medians, new_node, show, timed
from tests.harness import Op, run, write


def new_environment(folder):
    """Each load has a venv and a checkout that no side has seen, with its own build folder."""
    (folder / "peer").mkdir()
    (folder / "peer/ccache").symlink_to(PEERS / "ccache")
    place = environments.venv(folder / "work0/venv")
    write(folder / "work0/op/twice.cpp", SOURCE)
    numbers = itertools.count(1)

    def load(node, code, side):
        nonlocal place
        old, work = place.prefix.parent, folder / f"work{next(numbers)}"
        place = environments.venv(work / "venv")
        shutil.copytree(old / "op", work / "op")
        run("rm", "-rf", old)
        env = {"TORCH_EXTENSIONS_DIR": work / "build"}
        if side == "ccache":
            env.update(
                PATH=f"{folder}/peer:{place.variables['PATH']}",
                CCACHE_DIR=folder / "ccache",
                CCACHE_BASEDIR=work,
                CCACHE_NOHASHDIR=1,
                # ccache would otherwise refuse headers whose link count has just changed.
                CCACHE_SLOPPINESS="include_file_ctime,include_file_mtime",
            )
        source = work / "op/twice.cpp"
        done = place.run(node, "-c", code, source, drop_in=side == "opkiln", env=env)
        return float(done.stdout.splitlines()[-1])

    with new_node(folder) as node:
        node.env["OPKILN_PRECOMPILE"] = 0
        small = TORCH_LOAD.format(module="torch.utils.cpp_extension")
        for work, code in (("A small op", small), ("cpu_adam", DEEPSPEED_LOAD)):
            sides = {
                side: functools.partial(load, node, code, side)
                for side in ("opkiln", "ccache", "torch")
            }
            medians({side: sides[side] for side in ("opkiln", "ccache")}, 1)
            compiles = node.compiles()
            seconds = medians(sides, 3)
            assert node.compiles() == compiles
            for peer, target in (("torch", 20), ("ccache", 2)):
                pair = {side: seconds[side] for side in ("opkiln", peer)}
                show(f"{work} in a new environment", pair, target)


def many_checkouts(folder):
    """The oldest of N checkouts, which differ in a header, is asked for at a new path."""
    body = '#include <regex>\n#include "value.h"'
    numbers = itertools.count()

    def ask(node, op):
        copy = shutil.copytree(op.folder, folder / f"copy{next(numbers)}")
        return timed(lambda: node.opkiln("build", copy / "op.toml"))

    with new_node(folder) as node:
        sides = {}
        for count in (1, 50, 200):
            flags = [f"-DGROUP={count}"]
            ops = [Op(folder / f"{count}-{n}", body, cxx_flags=flags) for n in range(count)]
            for number, op in enumerate(ops):
                op.header("value.h", number)
                node.build(op)
            sides[count] = functools.partial(ask, node, ops[0])
        compiles = node.compiles()
        for count, seconds in medians(sides, 41).items():
            print(f"A hit in a new folder, among {count} that differ: {seconds * 1e3:.1f} ms")
        assert node.compiles() == compiles
