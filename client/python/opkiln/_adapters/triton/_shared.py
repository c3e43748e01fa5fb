"""The state that the parts of the Triton adapter share."""

from .._entries import Entries
from .._switch import Switch

switch = Switch("triton", "Triton")
entries = Entries(switch)
