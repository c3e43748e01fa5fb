"""Leaves FlashInfer's downloaded cubins in their usual folder, although its workspace has moved."""

from __future__ import annotations

import os
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


def patch_folders(module: ModuleType) -> None:
    # FLASHINFER_CUBIN_DIR cannot do this: it would also win over the flashinfer-cubin package.
    cubins = Path(".cache/flashinfer/cubins")
    moved_to = os.environ.get("OPKILN_FLASHINFER_WORKSPACE")
    if not moved_to or getattr(module, "FLASHINFER_CUBIN_DIR", None) != moved_to / cubins:
        return
    home = Path(os.path.expanduser("~"))
    if os.path.isdir(home / cubins) or os.access(home, os.W_OK):
        vars(module)["FLASHINFER_CUBIN_DIR"] = home / cubins
