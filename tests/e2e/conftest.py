import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.harness import Gate, Node, Op, run
from tests.jit import NEWEST, TORCH_2_7


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "it mounts or changes user: run as root"
        )


@pytest.fixture
def tmp():
    """Short, and open to the second user of some tests."""
    folder = Path(tempfile.mkdtemp(prefix="opkiln-", dir="/var/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def make_node(tmp, mount):
    nodes = []

    def make(home):
        nodes.append(Node(home))
        return nodes[-1]

    yield make
    for node in nodes:
        node.opkiln("stop", check=False)
        for log in node.home.glob("*/daemon.log"):
            text = log.read_text(errors="replace")
            assert not any(sign in text for sign in ("Sanitizer", "runtime error", "terminate")), (
                text
            )


@pytest.fixture
def node(tmp, make_node):
    return make_node(tmp / "home")


@pytest.fixture(
    params=[NEWEST, pytest.param(TORCH_2_7, marks=pytest.mark.full)], ids=["new", "2.7"]
)
def stack(request):
    """Torch and Triton in their newest versions, and in those of torch 2.7."""
    return request.param


@pytest.fixture
def newest():
    return NEWEST


@pytest.fixture
def op(tmp):
    return Op(tmp / "op")


@pytest.fixture
def mount(tmp):
    points = []

    def mount_at(point, *args):
        point.mkdir(parents=True, exist_ok=True)
        run("mount", *args, point)
        points.append(point)
        return point

    yield mount_at
    for point in reversed(points):
        run("umount", "--lazy", point, check=False)


@pytest.fixture
def make_gate(tmp, node):
    gates = []

    def make(**options):
        gates.append(Gate(tmp, **options))
        node.env["CXX"] = gates[-1].compiler
        return gates[-1]

    yield make
    for gate in gates:
        gate.close()


@pytest.fixture
def gate(make_gate):
    return make_gate()
