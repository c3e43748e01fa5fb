"""Serves Triton's kernels and tuning results as keyed entries, and its C modules as ops.

Triton's settings stay as they are. In particular it gets no custom cache manager, which
torch.compiler.precompile would refuse.
"""

from __future__ import annotations

import sys

from .. import call_before
from .._switch import expect
from . import _autotuner, _cache, _folder, _host_code, _key
from ._shared import switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


@switch.guards
def patch(module: ModuleType) -> None:
    def part(name: str) -> ModuleType:
        return sys.modules.get(f"triton.{name}") or expect(module, name)

    cache, compiler = part("runtime.cache"), part("compiler.compiler")
    _cache.patch(cache, compiler)
    _folder.patch(cache)
    _key.patch(cache if hasattr(cache, "triton_key") else compiler)
    _autotuner.patch(part("runtime.autotuner"), expect(module, "JITFunction"))
    _host_code.patch(part("runtime.build"))


def patch_dynamo(module: ModuleType) -> None:
    """torch.compile() needs Triton's key on any device, but only once it has traced the model."""
    if context := getattr(module, "OptimizeContext", None):
        call_before(context, "__init__", _key.hash_ahead)
