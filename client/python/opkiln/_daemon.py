"""The `opkilnd` command. The program itself lies in the package, where a hook finds it."""

import os
import sys

from . import _PACKAGE


def main() -> None:
    os.execv(os.path.join(_PACKAGE, "libexec", "opkilnd"), ["opkilnd", *sys.argv[1:]])
