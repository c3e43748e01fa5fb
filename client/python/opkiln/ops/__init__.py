"""The ops that ship with opkiln. Each is built, or found built, on its first use."""

from ._adam import CPUAdam
from ._async_io import AsyncIO, Transfer
from ._softmax import scaled_masked_softmax

__all__ = ["AsyncIO", "CPUAdam", "Transfer", "scaled_masked_softmax"]
