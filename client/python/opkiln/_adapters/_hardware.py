"""Describes this node's hardware, for the ranks of a job to compare.

Asking the daemon or a GPU's runtime could take seconds while the process group forms.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys

_PCI_DEVICES = "/sys/bus/pci/devices"
_GPU_CLASSES = ("0x03", "0x12")  # Display controllers and accelerators.
# The attributes of torch.version that show a build for a vendor, and that vendor's PCI id.
_VENDORS = {"cuda": "0x10de", "hip": "0x1002"}


def cpu() -> str:
    with open("/proc/cpuinfo") as file:
        lines = file.read().partition("\n\n")[0].splitlines()
    names = ("model", "cpu family", "flags", "Features", "CPU part")
    return f"{os.cpu_count()} {[line for line in lines if line.startswith(names)]}"


@functools.cache
def gpus() -> list[str]:
    """Returns the PCI id of each model of GPU that this build of torch could use."""

    def read(device: str, name: str) -> str:
        with contextlib.suppress(OSError), open(f"{_PCI_DEVICES}/{device}/{name}") as file:
            return file.read().strip()
        return ""

    version = sys.modules["torch"].version
    vendors = [vendor for build, vendor in _VENDORS.items() if getattr(version, build, None)]
    devices = os.listdir(_PCI_DEVICES) if os.access(_PCI_DEVICES, os.R_OK) else []
    return sorted(
        {
            read(device, "device")
            for device in devices
            if read(device, "vendor") in vendors and read(device, "class").startswith(_GPU_CLASSES)
        }
    )
