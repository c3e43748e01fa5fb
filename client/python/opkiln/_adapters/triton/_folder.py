"""Moves Triton's default cache folder from the user's home folder into the node's store."""

from __future__ import annotations

import os

from .. import replace
from .._switch import expect
from ._shared import entries, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

# torch.compiler.precompile puts this file into a cache folder that it has filled.
_PRECOMPILE_MARKER = ".runtime_cache_bundle"

# Once Triton has asked for its default: the folder in the store, and the one that it stands for.
in_store = ""
usual = ""


def _instead_of(default: str) -> str:
    global in_store, usual
    if "TRITON_HOME" in os.environ or "TRITON_CACHE_MANAGER" in os.environ or not switch.is_on:
        return default
    if default != usual:
        is_taken = os.path.exists(os.path.join(default, _PRECOMPILE_MARKER))
        in_store = "" if is_taken else entries.triton_folder()
        usual = default
    return in_store or default


def patch(cache: ModuleType) -> None:
    if not hasattr(cache, "knobs"):
        default_cache_dir = expect(cache, "default_cache_dir")
        replace(cache, "default_cache_dir", lambda: _instead_of(default_cache_dir()))
        return

    knobs = type(expect(cache.knobs, "cache"))
    original = expect(knobs, "get_triton_dir", "self", "dirname")

    def get_triton_dir(self: Any, dirname: str) -> str:
        folder: str = original(self, dirname)
        # A knob that the script has set is among the object's own attributes.
        is_default = dirname == "cache" and not {"home_dir", "manager_class"} & vars(self).keys()
        return _instead_of(folder) if is_default else folder

    knobs.get_triton_dir = get_triton_dir
