"""Changes that raise no event on the file."""

import mmap
import os

import pytest

from tests.harness import Op, slow_mount

pytestmark = pytest.mark.root


def test_a_fuse_mount_that_is_changed_from_behind(node, tmp):
    op = Op(tmp / "server", '#include "value.h"', include_dirs=["first", "second"])
    header = op.header("second/value.h", 1)
    with slow_mount(op.folder, tmp / "client") as client:
        assert node.value(client) == 1
        assert (node.build(client)["outcome"], node.compiles()) == ("hit", 1)
        times = header.stat()
        op.header("second/value.h", 2)
        os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))
        assert (node.value(client), node.compiles()) == (2, 2)
        op.header("first/value.h", 3)
        assert (node.value(client), node.compiles()) == (3, 3)


def test_an_immutable_prefix_is_not_checked_again(node, tmp):
    Op(tmp / "server")
    with slow_mount(tmp / "server", tmp / "client") as client:
        node.env["OPKILN_IMMUTABLE"] = client
        node.build(client)
        checks = node.status()["unwatched_checks"]
        assert node.build(client)["outcome"] == "hit"
        assert node.status()["unwatched_checks"] == checks


def test_a_mount_covers_an_include_folder(node, tmp, mount):
    op = Op(tmp / "op", '#include "inc/value.h"')
    op.header("inc/value.h", 1)
    op.header("other/value.h", 2)
    assert node.value(op) == 1
    mount(op.folder / "inc", "--bind", op.folder / "other")
    assert (node.value(op), node.compiles()) == (2, 2)


def test_a_write_through_a_mapping_that_moves_no_time(node, tmp, mount):
    op = Op(mount(tmp / "memory", "-t", "tmpfs", "tmpfs"), '#include "value.h"')
    header = op.header("value.h", 1)
    with header.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[14:15] = b"2"
        assert node.value(op) == 2
        mapping[14:15] = b"3"
    node.status()
    node.stop()
    assert node.value(op) == 3


def test_a_link_above_an_immutable_prefix_is_still_followed(node, tmp):
    op = Op(tmp / "op", f'#include "{tmp}/client/current/value.h"')
    for release in (1, 2):
        op.header(f"../server/{release}/value.h", release)
    current = tmp / "server/current"
    current.symlink_to("1")
    with slow_mount(tmp / "server", tmp / "client") as client:
        node.env["OPKILN_IMMUTABLE"] = client / "current/torch"
        assert node.value(op) == 1
        current.unlink()
        current.symlink_to("2")
        assert node.value(op) == 2
