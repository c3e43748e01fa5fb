"""A second uid, and what a request gives away."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.harness import STAGE, run, script

OTHER = 65534


@pytest.fixture
def other_node(make_node, tmp):
    shutil.copytree(STAGE, tmp / "install", symlinks=True)
    run("chmod", "-R", "a+rX", tmp / "install")
    (tmp / "theirs").mkdir(0o700)
    os.chown(tmp / "theirs", OTHER, OTHER)
    node = make_node(tmp / "theirs")
    node.program = tmp / "install/bin/opkiln"
    node.prefix = ["setpriv", f"--reuid={OTHER}", f"--regid={OTHER}", "--clear-groups"]
    return node


@pytest.mark.root
def test_a_user_who_is_not_root_builds_and_even_root_is_refused(other_node, op):
    assert other_node.value(op) == 1
    assert other_node.instance.stat().st_mode & 0o777 == 0o700
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(other_node.instance / "socket"))
        assert client.recv(100) == b""
    assert "refused a connection from uid 0" in (other_node.instance / "daemon.log").read_text()


@pytest.mark.root
def test_a_home_of_another_user_is_not_used(other_node, make_node, op):
    other_node.build(op)
    assert f"belongs to uid {OTHER}, not to you" in make_node(other_node.home).error(op)


@pytest.mark.root
def test_a_daemon_of_another_user_in_my_home_is_not_trusted(other_node, node, op):
    other_node.opkiln("start")
    node.instance.mkdir(0o700, parents=True)
    (node.instance / "socket").symlink_to(other_node.instance / "socket")
    assert "another user listens" in node.error(op)


@pytest.mark.parametrize("folder", ["", "local"])
def test_a_home_that_others_can_write_is_not_used(node, op, folder):
    node.build(op)
    (node.home / folder).chmod(0o777)
    assert "run chmod go-w" in node.error(op)
    (node.home / folder).chmod(0o700)


def test_variables_off_the_allow_list_reach_no_compiler_and_no_file(node, op, tmp):
    node.env.update(
        CXX=script(tmp / "c++", f'env >>{tmp}/seen; exec g++ "$@"'),
        HF_TOKEN="hunter2",
        RANK=7,
        SITE_FLAVOUR="mint",
        OPKILN_PASS_ENV="SITE_*",
    )
    node.build(op)
    seen = (tmp / "seen").read_text()
    assert "SITE_FLAVOUR=mint" in seen
    assert "hunter2" not in seen
    assert "RANK" not in seen
    assert node.build(op, env={"SITE_FLAVOUR": "lime"})["outcome"] == "built"
    node.stop()
    assert subprocess.run(["grep", "-rq", "hunter2", node.home]).returncode == 1
