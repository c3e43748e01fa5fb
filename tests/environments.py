"""Further Python environments with the packages of the one that runs the tests."""

import os
import sys
from pathlib import Path

from tests.harness import SITE, STAGE, SYSTEM_PATH, run


class Environment:
    """The packages are hard links, as conda and uv make them.

    A new link changes its file's change time, so no other test may compile meanwhile.
    """

    def __init__(self, prefix, variable):
        self.prefix = Path(prefix)
        self.python = self.prefix / "bin/python"
        self.site = self.prefix / SITE.relative_to(sys.prefix)
        run("rm", "-rf", self.site)
        link = ["-l"] if os.stat(SITE).st_dev == os.stat(self.prefix).st_dev else []
        run("cp", "-a", *link, SITE, self.site)
        (self.prefix / "bin/ninja").symlink_to(Path(sys.prefix) / "bin/ninja")
        self.variables = {
            variable: self.prefix,
            "PATH": f"{STAGE / 'bin'}:{self.prefix / 'bin'}:{SYSTEM_PATH}",
            "CUDA_HOME": self.site / "nvidia/cu13",
        }

    def run(self, node, *args, drop_in=True, env=None, **options):
        wrapper = [node.program, "run", "--"] if drop_in else []
        variables = node.environment({**self.variables, **(env or {})})
        return run(*wrapper, self.python, *args, env=variables, **options)


def venv(prefix, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", prefix)
    return Environment(prefix, "VIRTUAL_ENV")


def conda_python(prefix):
    version = f"python={sys.version_info.major}.{sys.version_info.minor}"
    run("micromamba", "create", "--quiet", "--yes", "-p", prefix, "-c", "conda-forge", version)
    return Path(prefix) / "bin/python"


def conda(prefix):
    conda_python(prefix)
    return Environment(prefix, "CONDA_PREFIX")
