"""Serves torch.compile: its C++ as ops, and its graph and tuning caches as keyed entries."""

from __future__ import annotations

import functools
import os
import sys

from ..._base import PACKAGE
from .._switch import expect
from . import _cpp, _graphs
from ._shared import switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


@switch.guards
def patch_codecache(module: ModuleType) -> None:
    _cpp.patch_kernels(module)
    _graphs.note_local_hits(expect(module, "FxGraphCache"), "_lookup_graph", _graphs.GRAPH)


@switch.guards
def patch_probes(module: ModuleType) -> None:
    _cpp.patch_probes(module)


@switch.guards
def patch_remote_cache(module: ModuleType) -> None:
    _graphs.patch_factory(module)


@switch.guards
def patch_utils(module: ModuleType) -> None:
    _graphs.turn_on(module, "should_use_remote_fx_graph_cache", _graphs.GRAPH)
    _graphs.patch_fresh_cache(module)


@switch.guards
def patch_autograd(module: ModuleType) -> None:
    _graphs.turn_on(module, "should_use_remote_autograd_cache", _graphs.AUTOGRAD)
    _graphs.note_local_hits(expect(module, "AOTAutogradCache"), "_lookup", _graphs.AUTOGRAD)


@switch.guards
def patch_tuning(module: ModuleType) -> None:
    _graphs.turn_on(module, "_should_use_remote_autotune_cache", _graphs.TUNING)
    _graphs.patch_pickling(expect(module, "AutotuneCache"))


def patch_workers(module: ModuleType) -> None:
    """Gives the hook to the compile workers, whose PYTHONPATH is made from sys.path.

    The Triton adapter needs that too, so it does not depend on this adapter's setting.
    """
    pool = getattr(module, "SubprocPool", None)
    if pool is None:
        return
    start = pool.__init__
    hook = os.path.join(PACKAGE, "_hook")

    @functools.wraps(start)
    def start_with_hook(*args: Any, **kwargs: Any) -> None:
        sys.path.insert(0, hook)
        try:
            start(*args, **kwargs)
        finally:
            sys.path.remove(hook)

    pool.__init__ = start_with_hook
