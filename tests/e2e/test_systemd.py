"""The units, and the daemon's side of socket activation, readiness and the watchdog."""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.harness import NOBODY, ROOT, STAGE, answer_of, is_alive, run, wait_for, write


@pytest.mark.root
def test_the_units_pass_systemds_own_check(tmp):
    units = shutil.copytree(ROOT / "deploy/systemd", tmp / "units")
    # Where the units look for the program.
    show = (
        f"mount -t tmpfs none /usr/local/bin && ln -s {STAGE}/bin/opkilnd /usr/local/bin && "
        + 'exec "$@"'
    )
    for names in (
        ["opkiln@1000.socket", "opkiln@1000.service", "opkiln.slice"],
        ["user/opkiln.socket", "user/opkiln.service"],
    ):
        scope = ["--user"] if "/" in names[0] else []
        done = run(
            "unshare",
            "-m",
            "sh",
            "-c",
            show,
            "-",
            "systemd-analyze",
            *scope,
            "verify",
            "--man=no",
            *(units / name for name in names),
            env={**os.environ, "XDG_RUNTIME_DIR": str(tmp)},
        )
        assert "opkiln" not in done.stdout + done.stderr


@pytest.fixture
def activate(node, tmp):
    started = []
    notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notify.bind(str(tmp / "notify"))
    notify.settimeout(30)
    (tmp / "notify").chmod(0o666)

    def start(path, *command, outside=()):
        variables = [
            f"--setenv={name}={value}"
            for name, value in {
                "NOTIFY_SOCKET": tmp / "notify",
                "WATCHDOG_USEC": 4000000,
                "OPKILN_HOME": node.home,
            }.items()
        ]
        started.append(
            node.popen(
                *outside,
                "systemd-socket-activate",
                "-l",
                path,
                *variables,
                *(command or [STAGE / "bin/opkilnd"]),
            )
        )
        assert "Listening" in started[-1].stderr.readline()
        return started[-1], notify

    yield start
    for process in started:
        process.terminate()
        process.communicate()
    notify.close()


def test_activation_readiness_watchdog_and_a_stop_that_lets_ranks_reconnect(
    node, op, gate, activate
):
    node.instance.mkdir(0o700, parents=True)
    service, notify = activate(node.instance / "socket")
    rank = node.start_build(op)
    assert [notify.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    gate.wait()
    assert node.status()["pid"] == service.pid
    service.terminate()
    assert service.wait() == 0
    wait_for(lambda: notify.recv(99) == b"STOPPING=1", "the last word")
    gate.open()
    assert answer_of(rank)["outcome"] == "built"


def test_a_service_replaces_a_clients_daemon_and_revalidates_the_last_ops(node, op, activate, tmp):
    node.build(op)
    earlier = node.status()["pid"]
    service, notify = activate(tmp / "service.socket")
    with socket.socket(socket.AF_UNIX) as trigger:
        trigger.connect(str(tmp / "service.socket"))
        assert notify.recv(99) == b"READY=1"
    wait_for(lambda: node.status()["revalidated"] == 1, "the revalidation")
    assert (node.status()["pid"], is_alive(earlier), node.build(op)["outcome"]) == (
        service.pid,
        False,
        "hit",
    )


def test_the_journal_gets_priorities_and_no_times(node, tmp):
    with write(tmp / "journal", "").open("w") as journal:
        info = os.fstat(journal.fileno())
        daemon = node.popen(
            STAGE / "bin/opkilnd",
            stderr=journal,
            env={"JOURNAL_STREAM": f"{info.st_dev}:{info.st_ino}"},
        )
    wait_for(node.statuses, "the daemon")
    node.stop()
    daemon.communicate()
    assert (tmp / "journal").read_text().startswith("<6>opkilnd ")


@pytest.mark.root
def test_a_client_finds_the_service_with_no_variable_set_and_root_can_look(node, op, activate, tmp):
    stage = shutil.copytree(STAGE, tmp / "stage", symlinks=True)
    (tmp / "user").mkdir()
    shutil.chown(tmp / "user", 65534)
    site = write(tmp / "site.toml", f'home = "{tmp}/user/{{uid}}"')
    # In a /run and an /etc/opkiln of its own.
    layers = f"mkdir {tmp}/upper {tmp}/work; mount -t overlay none -o lowerdir=/etc,upperdir={tmp}/upper,workdir={tmp}/work /etc"
    private = (
        f"mount -t tmpfs none /run; mkdir /run/opkiln; {layers}; mkdir -p /etc/opkiln; cp {site} /etc/opkiln/config.toml; "
        + 'exec "$@"'
    )
    service, _ = activate(
        "/run/opkiln/65534.socket",
        *NOBODY,
        "env",
        "-u",
        "OPKILN_HOME",
        stage / "bin/opkilnd",
        outside=["unshare", "-m", "sh", "-ec", private, "-"],
    )
    Path(f"/proc/{service.pid}/root/run/opkiln/65534.socket").chmod(0o666)
    inside = ["nsenter", "-m", "-t", service.pid]
    library = run(
        *inside, *NOBODY, stage / "bin/opkiln", "build", op, env={"PATH": "/usr/bin"}
    ).stdout
    assert library.startswith(f"{tmp}/user/65534/")
    status = json.loads(
        run(
            *inside,
            stage / "bin/opkiln",
            "status",
            "--json",
            "--user",
            "nobody",
            env={"PATH": "/usr/bin"},
        ).stdout
    )
    assert (status["pid"], status["misses"]) == (service.pid, 1)
    assert (
        "only root"
        in run(*NOBODY, stage / "bin/opkiln", "status", "--user", "root", check=False).stderr
    )
