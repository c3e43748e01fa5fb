"""These tests need a GPU. `make test-gpu` runs them on the wheel."""

import pytest
import torch

from tests.e2e.conftest import make_node, mount, node, tmp  # noqa: F401


@pytest.fixture(autouse=True)
def arch():
    """The GPU's architecture, such as "90"."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "{}{}".format(*torch.cuda.get_device_capability())
