"""What ColossalAI's ops need in order to build under a newer torch than it knows."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def drop_refused_standards(arguments: dict[str, Any], torch_folder: str) -> None:
    """Its ops ask for C++14 and C++17. Where torch's headers refuse those, torch's own counts."""
    with open(os.path.join(torch_folder, "include", "ATen", "ATen.h"), encoding="utf-8") as header:
        required = re.search(r"__cplusplus < 20(\d\d)", header.read())

    def is_refused(flag: str) -> bool:
        asked = re.fullmatch(r"--?std=(?:c|gnu)\+\+(\d\d)", flag)
        return bool(asked and required and asked[1] < required[1])

    for key in ("extra_cflags", "extra_cuda_cflags"):
        arguments[key] = [flag for flag in arguments.get(key) or [] if not is_refused(flag)]
