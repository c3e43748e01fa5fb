"""Clients that see other files than the daemon, and homes that are hard to use."""

import json
import shlex
import shutil
import tempfile

import pytest

from tests.harness import STAGE, Op, run, slow_mount, value_of


def inside(node, setup, *args, env=None, **options):
    """Runs opkiln in a mount namespace of its own, after the shell commands `setup`."""
    command = f"{setup} && exec {shlex.join(map(str, [node.program, *args]))}"
    return run("unshare", "--mount", "sh", "-c", command, env=node.environment(env), **options)


def build_inside(node, setup, op):
    return json.loads(inside(node, setup, "build", "--json", op).stdout)


@pytest.mark.root
def test_a_private_folder_that_the_op_does_not_use_changes_nothing(node, op, tmp):
    built = node.build(op)
    (tmp / "private").mkdir()
    assert build_inside(node, f"mount -t tmpfs job {tmp}/private", op) == {
        **built,
        "outcome": "hit",
    }
    assert len(node.statuses()) == 1


@pytest.mark.root
@pytest.mark.parametrize("host_has_built", [True, False])
@pytest.mark.parametrize("covered", ["", "/inc", "/inc/value.h"])
def test_a_client_that_sees_other_files_gets_a_daemon_of_its_own(
    node, tmp, covered, host_has_built
):
    host, image = (Op(tmp / name, '#include "inc/value.h"') for name in ("host", "image"))
    host.header("inc/value.h", 1)
    image.header("inc/value.h", 2)
    node.opkiln(*(["build", host] if host_has_built else ["start"]))
    setup = f"mount --bind {image.folder}{covered} {host.folder}{covered}"

    assert value_of(build_inside(node, setup, host)["path"]) == 2
    assert len(node.statuses()) == 2
    assert node.value(host) == 1
    # Each view finds its own store again, whichever comes first.
    node.stop()
    again = build_inside(node, setup, host)
    assert (again["outcome"], value_of(again["path"])) == ("hit", 2)
    assert node.build(host)["outcome"] == "hit"
    node.stop()
    node.opkiln("gc", "op")
    assert build_inside(node, setup, host)["outcome"] == "built"


@pytest.mark.root
def test_a_source_that_only_the_client_sees(node, op, tmp):
    node.opkiln("start")
    (tmp / "private").mkdir()
    setup = f"mount -t tmpfs job {tmp}/private && cp {op.folder}/* {tmp}/private"
    assert value_of(build_inside(node, setup, tmp / "private")["path"]) == 1
    assert node.statuses()[0]["failures"] == 0


@pytest.mark.root
def test_another_root(node, op, tmp):
    node.build(op)
    (tmp / "layers").mkdir()
    layers = f"lowerdir=/,upperdir={tmp}/layers/up,workdir={tmp}/layers/work"
    root = tmp / "layers/root"
    steps = [
        f"mount -t tmpfs layers {tmp}/layers",
        f"mkdir {tmp}/layers/up {tmp}/layers/work {root}",
        f"mount -t overlay image -o {layers} {root}",
        *(
            f"mkdir -p {root}{folder} && mount --rbind {folder} {root}{folder}"
            for folder in ("/proc", "/dev", node.home, STAGE)
        ),
        f"mkdir -p {root}{op.folder} && cp {op.folder}/* {root}{op.folder}",
        f"sed -i 's/VALUE 1/VALUE 2/' {root}{op.source}",
        f"/usr/sbin/chroot {root} {node.program} build {op}",
    ]
    done = run("unshare", "--mount", "sh", "-c", " && ".join(steps), env=node.environment())
    assert (value_of(done.stdout.strip()), node.value(op)) == (2, 1)


@pytest.mark.root
def test_the_default_home_is_the_first_that_can_be_used(node, op, tmp):
    def home_with(var_tmp_options, user_home):
        setup = f"mount -t tmpfs -o {var_tmp_options} job /var/tmp && mount -t tmpfs job /mnt"
        env = {"OPKILN_HOME": None, "HOME": user_home, "OPKILN_IDLE_EXIT": "1s"}
        # Those mounts may hide the checkout.
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            shutil.copytree(STAGE, folder, symlinks=True, dirs_exist_ok=True)
            node.program = f"{folder}/bin/opkiln"
            try:
                return inside(
                    node, setup, "build", shutil.copytree(op.folder, f"{folder}/op"), env=env
                )
            finally:
                node.program = STAGE / "bin/opkiln"

    done = home_with("rw", "/nonexistent")
    assert done.stdout.startswith("/var/tmp/opkiln-0/")
    assert done.stderr.count("will not outlive") == 1
    assert "over /var/tmp/opkiln-0" in done.stderr
    assert home_with("noexec", "/mnt").stdout.startswith("/mnt/.cache/opkiln-0/")
    assert home_with("ro", "/mnt").stdout.startswith("/mnt/.cache/opkiln-0/")


@pytest.mark.root
@pytest.mark.parametrize(
    ("options", "message"), [("noexec", "mounted noexec"), ("ro", "Read-only")]
)
def test_a_home_that_cannot_work_names_the_remedy(make_node, mount, op, tmp, options, message):
    node = make_node(mount(tmp / "mount", "-t", "tmpfs", "-o", f"{options},mode=700", "tmpfs"))
    error = node.error(op)
    assert message in error
    assert "OPKILN_HOME" in error


@pytest.mark.root
def test_a_read_only_package_and_op(node, op, tmp):
    with slow_mount(STAGE, tmp / "package") as package, slow_mount(op.folder, tmp / "ro") as folder:
        node.program = package / "bin/opkiln"
        assert node.value(folder) == 1
        node.stop()
    node.program = STAGE / "bin/opkiln"


def test_a_home_whose_socket_path_is_too_long_for_an_address(make_node, op, tmp):
    node = make_node(tmp / ("long " * 30) / "hóme")
    assert [node.build(op)["outcome"] for _ in range(2)] == ["built", "hit"]
