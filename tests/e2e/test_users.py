"""A second uid, and what a request gives away."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.harness import STAGE, Op, answer_of, run, script, write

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


@pytest.mark.parametrize("through_link", [False, True])
def test_a_home_below_a_folder_that_others_can_write_is_not_used(make_node, op, tmp, through_link):
    project = tmp / "outer/project"
    (project / "me").mkdir(0o700, parents=True)
    (tmp / "link").symlink_to(project / "me")
    node = make_node((tmp / "link" if through_link else project / "me") / "home")
    project.chmod(0o777)
    assert f"other users can write to {project} " in node.error(op)
    project.chmod(0o1777)
    assert node.value(op) == 1
    # Nobody else gets as far as that folder.
    project.chmod(0o777)
    project.parent.chmod(0o700)
    assert node.value(op) == 1


@pytest.mark.root
def test_the_owner_and_the_group_of_a_folder_above_the_home_count(make_node, op, tmp):
    project = tmp / "project"
    project.mkdir()
    project.chmod(0o775)
    node = make_node(project / "home")
    os.chown(project, OTHER, 0)
    assert f"{project} belongs to uid {OTHER}" in node.error(op)
    os.chown(project, 0, OTHER)
    assert f"other users can write to {project} " in node.error(op)
    os.chown(project, 0, 0)
    assert node.value(op) == 1


@pytest.mark.root
def test_a_user_namespace_shows_roots_folders_as_nobodys_and_that_is_fine(other_node, op):
    other_node.prefix += ["unshare", "--user", "--map-root-user"]
    assert other_node.value(op) == 1


def test_tokens_and_ranks_that_no_tool_names_reach_no_compiler_and_no_file(node, op, tmp):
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


@pytest.fixture
def limited_node(other_node):
    """Gives the node of a user without other processes, under `ulimit -u`."""

    def limit(processes):
        # A daemon that has ended counts until init reaps it, so each test takes a uid of its own.
        uid = 40000 + os.getpid() % 200 * 100 + processes
        os.chown(other_node.home, uid, uid)
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        other_node.prefix = [*become, "prlimit", f"--nproc={processes}"]
        return other_node

    return limit


@pytest.mark.root
def test_an_op_builds_under_a_low_limit_on_processes(limited_node, op):
    node = limited_node(24)
    sources = [write(op.folder / f"{i}.cc", f"int f{i};").name for i in range(6)]
    op.set(sources=["op.cc", *sources])
    assert node.value(op) == 1
    assert node.compiles() == 7


@pytest.mark.root
def test_many_ops_with_slow_probes_build_under_a_limit_on_processes(limited_node, tmp):
    node = limited_node(64)
    ops = [Op(tmp / f"op{i}") for i in range(12)]
    assert len(node.opkiln("build", *ops).stdout.splitlines()) == 12
    slow = 'case " $* " in *" -E "*) sleep 0.6;; esac; exec g++ "$@"'
    compilers = [script(tmp / f"c++{i}", slow) for i in range(12)]
    ranks = [node.start_build(op, env={"CXX": cxx}) for op, cxx in zip(ops, compilers)]
    assert [answer_of(rank)["outcome"] for rank in ranks] == ["built"] * 12


@pytest.mark.root
@pytest.mark.parametrize("processes", [2, 6, 12, 16, 17])
def test_below_what_a_build_needs_the_message_names_the_limit(limited_node, op, processes):
    assert f"(ulimit -u) is {processes};" in limited_node(processes).error(op)


@pytest.mark.root
def test_a_daemon_outlives_a_time_in_which_nothing_can_start(limited_node, op, tmp):
    node = limited_node(40)
    node.build(op)
    daemon = node.status()["pid"]
    run(*node.prefix[:4], "prlimit", f"--pid={daemon}", "--nproc=1:")
    op.set_body("#define VALUE 2")
    ranks = [node.start_build(Op(tmp / f"op{i}", f"#define VALUE 1{i}")) for i in range(8)]
    for error in [node.error(op), *(rank.communicate()[1] for rank in ranks)]:
        assert "(ulimit -u) is 1;" in error
    run(*node.prefix[:4], "prlimit", f"--pid={daemon}", "--nproc=40:")
    assert (node.value(op), node.status()["pid"]) == (2, daemon)
