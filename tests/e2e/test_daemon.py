"""Starting, sharing, restarting and stopping."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.harness import (
    ROOT,
    STAGE,
    Op,
    answer_of,
    is_alive,
    processes,
    run,
    value_of,
    wait_for,
    write,
)


def test_64_ranks_that_find_no_daemon_cause_one_compile(node, op):
    ranks = [node.start_build(op, env={"RANK": rank}) for rank in range(64)]
    answers = [answer_of(rank) for rank in ranks]
    assert len({(answer["path"], answer["key"]) for answer in answers}) == 1
    assert [answer["outcome"] for answer in answers].count("built") == 1
    assert (node.status()["compiles"], node.status()["links"]) == (1, 1)
    daemons = [pid for pid, command, _ in processes() if str(node.instance) in command]
    assert daemons == [node.status()["pid"]]


def test_sources_compile_side_by_side_and_are_cached_one_by_one(node, tmp, gate):
    op = Op(tmp / "op", 'extern "C" int part();\n#define VALUE part()', sources=["op.cc", "part.c"])
    write(op.folder / "part.c", "int part(void) { int new = 1; return new; }")
    rank = node.start_build(op)
    gate.wait(min(2, len(os.sched_getaffinity(0))))
    gate.open()
    assert value_of(answer_of(rank)["path"]) == 1
    write(op.folder / "part.c", "int part(void) { return 2; }")
    assert (node.value(op), node.compiles()) == (2, 3)


def test_store_and_history_survive_a_restart(node, op):
    built = node.build(op)
    node.stop()
    assert node.build(op) == {**built, "outcome": "hit"}
    assert node.commands_started() == 0
    listed = json.loads(node.opkiln("list", "--json").stdout)
    assert (listed["name"], listed["requests"], listed["builds"]) == ("op", 2, 1)
    assert node.opkiln("list").stdout.splitlines()[1].split()[:2] == ["op", "hit"]


def test_the_daemon_keeps_nothing_of_the_rank_that_started_it(node, op):
    reader, writer = os.pipe()

    def as_a_rank():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    rank = node.start_build(
        op,
        env={"LD_LIBRARY_PATH": "/job/lib", "RANK": 3},
        pass_fds=[writer],
        preexec_fn=as_a_rank,
        start_new_session=True,
        cwd=op.folder,
    )
    os.close(writer)
    answer_of(rank)
    assert os.read(reader, 1) == b""
    os.close(reader)
    pid = node.status()["pid"]
    assert Path(f"/proc/{pid}/environ").read_text() == f"OPKILN_HOME={node.home}\0"
    assert rank.pid not in (os.getpgid(pid), os.getsid(pid))
    assert os.sched_getaffinity(pid) >= os.sched_getaffinity(0)
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not is_alive(pid), "SIGTERM to stop it")


@pytest.mark.parametrize("name", ["socket", "lock"])
def test_it_exits_when_idle_and_when_its_files_are_removed(node, name):
    node.opkiln("start", env={"OPKILN_IDLE_EXIT": "1s"})
    wait_for(lambda: not node.statuses(), "the idle exit")
    node.opkiln("start")
    pid = node.status()["pid"]
    (node.instance / name).unlink()
    wait_for(lambda: not is_alive(pid), "the exit")


def test_status_starts_no_daemon(node):
    done = node.opkiln("status", check=False)
    assert done.returncode == 3
    assert "no daemon is running" in done.stderr
    assert not node.instance.exists()


def test_opkilnd_serves_in_the_foreground_and_a_second_one_says_why_not(node, op):
    daemon = node.popen(STAGE / "bin" / "opkilnd")
    wait_for(node.statuses, "the daemon")
    assert node.value(op) == 1
    assert node.status()["pid"] == daemon.pid
    second = run(STAGE / "bin" / "opkilnd", env=node.environment(), check=False)
    assert "already serves" in second.stderr
    node.stop()
    assert daemon.communicate()[0] == ""
    assert daemon.returncode == 0


def test_one_waiting_rank_shows_progress_and_status_shows_all(node, op, gate):
    ranks = [node.start_build(op) for _ in range(3)]
    gate.wait()
    wait_for(lambda: node.status()["builds"][0]["steps"][0]["seconds"] > 2.5, "time to pass")
    assert "op, 3 waiting" in node.opkiln("status").stdout
    gate.open()
    shown = [rank.communicate()[1] for rank in ranks]
    assert sorted(text.count("opkiln: op: compiling op.cc (") for text in shown) == [0, 0, 1]


def test_a_terminal_gets_one_line_that_is_cleared(node, op, gate):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    rank = node.start_build(op, stderr=terminal)
    os.close(terminal)
    assert os.read(screen, 1000).startswith(b"\r\x1b[Kopkiln: op: compiling op.cc (")
    gate.open()
    answer_of(rank)
    assert os.read(screen, 1000).endswith(b"\r\x1b[K")
    os.close(screen)


STOCK_CLIENT = """
import os, sys, grpc, opkiln_pb2 as pb, opkiln_pb2_grpc as rpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import *
channel = grpc.insecure_channel(f"unix:{os.environ['OPKILN_HOME']}/local/socket")
health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="opkiln.v1.Opkiln"))
assert health.status == health.SERVING
assert "opkiln.v1.Opkiln" in ProtoReflectionDescriptorDatabase(channel).get_services()

def build(request):
    return list(rpc.OpkilnStub(channel).Build(request))[-1]

source = pb.Source(path="a.cc", text='extern "C" int value() { return 7; }')
request = pb.BuildRequest(op=pb.Op(name="stock", sources=[source]), environment=os.environ)
print(build(request).result.path)

request.MergeFromString(b"\\xf8\\x06\\x01")  # Field 111, as from a newer client.
assert "opkiln stop" in build(request).failure.message
try:
    build(pb.BuildRequest(op_json="x" * (33 << 20)))
    sys.exit("a request past the limit was taken")
except grpc.RpcError as error:
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
"""


def generate_stubs(folder):
    generate = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", "opkiln.proto"]
    run(*generate, f"--python_out={folder}", f"--grpc_python_out={folder}")


def test_a_stock_grpc_client_builds_an_op(node, tmp):
    generate_stubs(tmp)
    assert node.opkiln("start").stdout == f"{node.instance}/socket\n"
    done = node.python(STOCK_CLIENT, cwd=tmp, env={"HF_TOKEN": "hunter2"})
    assert value_of(done.stdout.strip()) == 7
    node.stop()
    assert subprocess.run(["grep", "-rq", "hunter2", node.home]).returncode == 1


def test_a_stock_grpc_client_runs_the_manuals_example_for_keyed_entries(node, tmp):
    generate_stubs(tmp)
    example = (ROOT / "docs/jit.md").read_text().partition("```python")[2].partition("```")[0]
    program = f"""
import grpc, opkiln_pb2 as pb, opkiln_pb2_grpc
stub = opkiln_pb2_grpc.OpkilnStub(grpc.insecure_channel("unix:{node.instance}/socket"))
digest_of_inputs, compile = "digest", lambda: b"cubin"
for _ in range(2):
    exec({example!r})
    print(pb.FoundEntry.State.Name(entry.state), entry.value)"""
    node.opkiln("start")
    assert node.python(program, cwd=tmp).stdout == "STATE_LEASED b''\nSTATE_FOUND b'cubin'\n"
