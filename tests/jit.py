"""Runs the jobs in tests/jobs, with Triton and torch.compile, on a node."""

import contextlib
import json
import sys
from pathlib import Path

from tests.harness import ROOT, VENV

JOBS = ROOT / "tests/jobs"


class Stack:
    """A Python with torch, and a folder with the packages that the jobs need beside it."""

    def __init__(self, python, packages, **variables):
        self.variables = variables
        self.python = Path(python)
        self.packages = Path(packages)

    def start(self, node, *args, env=None, plain=False, **options):
        """Each node has a temporary folder and a ~/.triton of its own, and so has `plain`."""
        local = Path(f"{node.home}-{'plain' if plain else 'job'}")
        local.mkdir(exist_ok=True)
        variables = {
            "PYTHONPATH": f"{JOBS}:{self.packages}",
            "HOME": local,
            "TMPDIR": local,
            "XDG_CONFIG_HOME": node.home.parent / ".config",
            "COMPILE_LOG": node.home.parent / "compiles",
            "CUDA_HOME": None,
            **self.variables,
            **(env or {}),
        }
        wrapper = [] if plain else [node.program, "run", "--"]
        return node.popen(*wrapper, self.python, *args, env=variables, **options)

    def start_triton(self, node, code, **options):
        program = f"import json, sys\nfrom triton_job import *\n{code}"
        return self.start(node, "-c", program, **options)

    def triton(self, node, expression, before="", **options):
        """Returns the expression's value in a process that has imported triton_job."""
        code = f"{before}\nprint(json.dumps({expression}))"
        return value_of(self.start_triton(node, code, **options))


NEWEST = Stack(sys.executable, VENV.parent / "models")
TORCH_2_7 = Stack(
    VENV.parent / "torch-2.7/bin/python",
    VENV.parent / "models-2.7",
    CONDA_PREFIX=VENV.parent / "torch-2.7",
)


def said(err):
    """The lines that opkiln has printed."""
    return [line for line in err.splitlines() if line.startswith("opkiln: ")]


def lines_of(process):
    """Returns the lines of the output. opkiln must have had nothing to say."""
    out, err = process.communicate(timeout=800)
    assert process.returncode == 0, err[-4000:]
    assert not said(err), err
    return out.splitlines()


def value_of(process):
    return json.loads(lines_of(process)[-1])


def compilers_of(node):
    """The pid of each compile of a Triton kernel so far, as the jobs themselves have logged it."""
    with contextlib.suppress(FileNotFoundError):
        return (node.home.parent / "compiles").read_text().split()
    return []


def counts(node, group):
    """The group's counters in `opkiln status` that are not zero."""
    for entries in node.status()["entries"]:
        if entries.pop("group") == group:
            return {name: count for name, count in entries.items() if count}
    return {}
