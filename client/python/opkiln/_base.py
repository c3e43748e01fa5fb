"""What every layer of the package needs. Each Python process of a job imports this file."""

import os

# The package's folder. `_native` finds the daemon and its helpers in it.
PACKAGE = os.path.dirname(os.path.abspath(__file__))


class BuildError(RuntimeError):
    """An op could not be built. The message names the cause."""

    # Tracebacks and pickles use the public name.
    __module__ = "opkiln"
    # The Failure.Code of opkiln.proto.
    _code = 0
