"""First builds beside torch's builder, with an empty store and after `opkiln warm`."""

import itertools
import os
import shlex
import sys
import tarfile

from tests.bench.loads import SOURCE
from tests.bench.timing import medians, new_node, show, timed, verdict
from tests.e2e.test_gpu_targets import give_gpus
from tests.harness import OWN_TOOLS, VENV, Op, run, write

ROUNDS = int(os.environ.get("ROUNDS", "3"))
TIMED = """
import time, torch
{imports}
began = time.perf_counter()
{call}
print(time.perf_counter() - began)
"""
TORCH = "from torch.utils.cpp_extension import load, load_inline"
KERNEL = """#include <torch/extension.h>
__global__ void add_one(float* x) { x[threadIdx.x] += 1; }
void start(torch::Tensor x) { add_one<<<1, x.numel()>>>(x.data_ptr<float>()); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("start", &start); }
"""
# From PyPI's source packages: the sources of one extension of each, and its flags.
PUBLIC = {
    "torchsort==0.1.10": (["torchsort/isotonic_cpu.cpp"], ["-fopenmp", "-ffast-math", "-O2"]),
    "torch_scatter==2.1.2": (
        ["csrc/scatter.cpp", "csrc/cpu/scatter_cpu.cpp"],
        ["-O3", "-DWITH_PYTHON"],
    ),
    "pytorch-fast-transformers==0.4.0": (
        ["fast_transformers/causal_product/causal_product_cpu.cpp"],
        ["-fopenmp", "-ffast-math", "-O2"],
    ),
}


class Contest:
    """One piece of work, from nothing, on each side."""

    def __init__(self, folder, node, call, names, imports=TORCH):
        self.folder, self.warm_node, self.names = folder, node, names
        self.code = TIMED.format(imports=imports, call=call)

    def seconds(self, node, **options):
        return float(node.python(self.code, **options).stdout.splitlines()[-1])

    def torch(self):
        run("rm", "-rf", self.folder / "torchs")
        return self.seconds(self.warm_node, env={"TORCH_EXTENSIONS_DIR": self.folder / "torchs"})

    def empty(self):
        run("rm", "-rf", self.folder / "empty")
        with new_node(self.folder / "empty") as node:
            node.env = {**self.warm_node.env, "OPKILN_HOME": node.home}
            return self.seconds(node, drop_in=True)

    def warm(self, **env):
        for name in self.names:
            self.warm_node.opkiln("gc", name, check=False)
        compiles = self.warm_node.compiles() if self.warm_node.statuses() else 0
        seconds = self.seconds(self.warm_node, drop_in=True, env=env)
        assert self.warm_node.compiles() > compiles
        return seconds

    def report(self, work, empty, warm, **more):
        """`more` has further settings to measure after `opkiln warm`: (variables, target)."""
        sides = {"torch": self.torch, "empty store": self.empty, "after warm": self.warm}
        sides.update({name: lambda env=env: self.warm(**env) for name, (env, _) in more.items()})
        seconds = medians(sides, ROUNDS)
        for side, target in zip(
            list(sides)[1:], [empty, warm, *(target for _, target in more.values())]
        ):
            show(f"{work}, {side}", {"opkiln": seconds[side], "torch": seconds["torch"]}, target)


def small_op(folder):
    source = write(folder / "twice.cpp", SOURCE)
    inline = "load_inline('doubler', 'torch::Tensor twice(torch::Tensor x) { return x + x; }', functions=['twice'])"
    with new_node(folder) as node:
        print(f"opkiln warm: {timed(lambda: node.opkiln('warm')):.1f} s")
        by_load = Contest(folder, node, f"load('twice', '{source}')", ["twice"])
        by_load.report("New op by load", 1.15, 2.5)
        edits = itertools.count()

        def edited(**options):
            source.write_text(SOURCE.replace("x + x", f"x + {next(edits)}"))
            return by_load.seconds(node, **options)

        sides = {
            "opkiln": lambda: edited(drop_in=True),
            "torch": lambda: edited(env={"TORCH_EXTENSIONS_DIR": folder / "torchs"}),
        }
        show("Edit one line", medians(sides, ROUNDS), 2.5)
        Contest(folder, node, inline, ["doubler"]).report("New op by load_inline", 1.15, 2.5)


def deepspeed(folder, node, builder, names):
    return Contest(
        folder,
        node,
        f"{builder}().load()",
        names,
        f"from deepspeed.ops.op_builder import {builder}",
    )


def cpu_adam(folder):
    none = {"OPKILN_DEBUG_INFO": "none"}
    with new_node(folder) as node:
        for env in (None, none):
            node.opkiln("warm", "deepspeed:cpu_adam", env=env)
        deepspeed(folder, node, "CPUAdamBuilder", ["cpu_adam"]).report(
            "cpu_adam", 1.1, 1.7, no_debug_info=(none, 3)
        )


def async_io(folder):
    with new_node(folder) as node:
        seconds = timed(lambda: node.opkiln("warm", "deepspeed:async_io"))
        status = node.status()
        print(
            f"opkiln warm: {seconds:.0f} s, {status['headers']} headers, {status['store_bytes'] / 1e9:.1f} GB"
        )
        deepspeed(folder, node, "AsyncIOBuilder", ["async_io", "pin_memory"]).report(
            "async_io", 1.4, 2.5
        )


def cuda_op(folder):
    source = write(folder / "kernel.cu", KERNEL)
    with new_node(folder) as node:
        if not OWN_TOOLS:
            give_gpus(node, folder, "13020 9.0")
        node.env["TORCH_CUDA_ARCH_LIST"] = "7.5 8.0 8.6 9.0 10.0 12.0"
        node.opkiln("start")
        Contest(folder, node, f"load('kernel', '{source}')", ["kernel"]).report("CUDA op", 2.5, 2.5)


def public_ops(folder):
    with new_node(folder) as node:
        for number, (package, (sources, flags)) in enumerate(PUBLIC.items()):
            saved = VENV.parent / "public" / package
            if not saved.exists():
                run(
                    sys.executable,
                    "-m",
                    "pip",
                    "download",
                    "--no-deps",
                    "--no-build-isolation",
                    "--no-binary",
                    ":all:",
                    "-d",
                    saved,
                    package,
                )
            with tarfile.open(next(saved.iterdir())) as archive:
                archive.extractall(folder / package, filter="data")
            root = next((folder / package).iterdir())
            paths = [str(root / source) for source in sources]
            call = f"load('public{number}', {paths}, {flags}, is_python_module=False)"
            contest = Contest(folder, node, call, [f"public{number}"])
            contest.warm()
            node.opkiln("warm")
            contest.report(package, 1, 1)


def plain_op(folder):
    op = Op(
        folder / "op",
        "#include <vector>\n#define VALUE std::vector<int>(3).size()",
        cxx_flags=["-O2"],
    )
    edits = itertools.count()
    with new_node(folder) as node:
        commands = [shlex.split(command) for command in node.commands(op)]

        def edited(work):
            op.set_body(f"#include <vector>\n#define VALUE std::vector<int>({next(edits)}).size()")
            return timed(work)

        def with_empty_store():
            run("rm", "-rf", folder / "empty")
            with new_node(folder / "empty") as empty:
                return edited(lambda: empty.opkiln("build", op, timeout=None))

        sides = {
            "plain": lambda: edited(
                lambda: [run(*command, cwd=folder, timeout=None) for command in commands]
            ),
            "a running daemon": lambda: edited(lambda: node.opkiln("build", op, timeout=None)),
            "no daemon and an empty store": with_empty_store,
        }
        (_, plain), *ours = medians(sides, 21).items()
    for side, seconds in ours:
        added = (seconds - plain) * 1e3
        print(
            f"No torch headers, with {side}: adds {added:.0f} ms to {plain * 1e3:.0f} ms ({verdict(added < 20)} 20 ms)"
        )
