"""The state that the parts of the torch.compile adapter share."""

from .._entries import Entries
from .._switch import Switch

switch = Switch("torch_compile", "torch.compile")
entries = Entries(switch)
