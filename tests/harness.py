"""What the end-to-end tests and the benchmarks share: a node, an op, a slow file system."""

import contextlib
import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("OPKILN_TEST_BUILD", "build/release")
STAGE = BUILD / "stage"
TOOLS = BUILD / "tests"
VENV = Path(sys.prefix)
SITE = next(VENV.glob("lib/python3*/site-packages"))
PIP_CUDA = SITE / "nvidia" / "cu13"
# Whether jobs get the machine's own toolkit, driver and Python packages, and not the pinned ones.
OWN_TOOLS = bool(os.environ.get("OPKILN_TEST_OWN_TOOLS"))
SYSTEM_PATH = "/usr/bin:/bin"
NVCC_CLANG = "clang++-15"  # The pinned nvcc refuses clang 22 as its host compiler.
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def run(*command, check=True, **options):
    options.setdefault("timeout", 800)
    if command[0] in ("gcc", "g++"):
        # The compiler that a node's jobs find, and not the newer one that builds opkiln.
        options.setdefault("env", {**os.environ, "PATH": SYSTEM_PATH})
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def write(path, text, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if mode is not None:
        path.chmod(mode)
    return path


def script(path, body):
    return write(path, f"#!/bin/sh\n{body}\n", 0o755)


def value_of(library):
    """Calls the library's value(), in a copy, since dlopen remembers paths."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        return ctypes.CDLL(shutil.copy(library, folder)).value()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def processes():
    """Yields the pid, command line and environment of each live process."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (folder / "cmdline").read_bytes().decode(errors="replace").split("\0")
            yield int(folder.name), command, (folder / "environ").read_bytes()


class Node:
    """A home, and the environment of the jobs that use it."""

    def __init__(self, home):
        self.home = Path(home)
        self.instance = self.home / "local"
        self.env = {
            "PATH": f"{STAGE / 'bin'}:{VENV / 'bin'}:{SYSTEM_PATH}",
            "HOME": str(self.home.parent),
            "OPKILN_HOME": str(home),
            "CUDA_HOME": str(PIP_CUDA),
            "PYTHONPATH": str(STAGE),
        }
        if OWN_TOOLS:
            for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"):
                self.env[name] = ":".join(filter(None, [self.env.get(name), os.environ.get(name)]))
            self.env["CUDA_HOME"] = os.environ.get("CUDA_HOME")
        self.prefix = []
        self.program = STAGE / "bin" / "opkiln"

    def environment(self, overrides=None):
        merged = {**self.env, **(overrides or {})}
        return {name: str(value) for name, value in merged.items() if value is not None}

    def opkiln(self, *args, env=None, **options):
        return run(*self.prefix, self.program, *args, env=self.environment(env), **options)

    def popen(self, *command, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = list(map(str, [*self.prefix, *command]))
        return subprocess.Popen(command, env=self.environment(env), **{**pipes, **options})

    def start_build(self, op, *args, **options):
        return self.popen(self.program, "build", "--json", op, *args, **options)

    def build(self, op, *args, **options):
        return json.loads(self.opkiln("build", "--json", op, *args, **options).stdout)

    def value(self, op, *args, **options):
        return value_of(self.build(op, *args, **options)["path"])

    def error(self, op, *args, **options):
        done = self.opkiln("build", op, *args, check=False, **options)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr

    def commands(self, op, *args, **options):
        return self.opkiln("build", "--dry-run", op, *args, **options).stdout.splitlines()

    def python(self, code, *args, drop_in=False, env=None, **options):
        wrapper = [self.program, "run", "--"] if drop_in else []
        command = [*wrapper, sys.executable, "-c", code, *args]
        return run(*command, env=self.environment(env), **options)

    def statuses(self):
        """One for each daemon. A `status` that fails is not taken for "none is running"."""
        done = self.opkiln("status", "--json", check=False)
        statuses = list(map(json.loads, done.stdout.splitlines()))
        if (done.returncode, statuses) == (3, [{"pid": None}]):
            return []
        assert done.returncode == 0, done.stderr
        assert statuses
        return statuses

    def status(self):
        return self.statuses()[0]

    def compiles(self):
        """Those of the running daemons. The count ends with a daemon, so one has to run."""
        statuses = self.statuses()
        assert statuses, "no daemon is running"
        return sum(status["compiles"] for status in statuses)

    def commands_started(self):
        status = self.status()
        return status["compiles"] + status["links"] + status["probes"]

    def compilers(self):
        """The runners of this home, and all that they started."""
        scratch = f"{self.home}/local/tmp/"
        return [
            pid
            for pid, command, environment in processes()
            if f"TMPDIR={scratch}".encode() in environment
            or (command[0].endswith("opkiln-runner") and command[1].startswith(scratch))
        ]

    def stop(self):
        self.opkiln("stop")


def answer_of(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return json.loads(out)


class Op:
    """An op.toml whose library has a value() that returns VALUE."""

    def __init__(self, folder, body="#define VALUE 1", source="op.cc", **keys):
        self.folder = Path(folder)
        self.source = self.folder / source
        self.keys = {"name": "op", "sources": [source]}
        self.set_body(body)
        self.set(**keys)

    def set_body(self, body):
        write(self.source, f'{body}\nextern "C" int value() {{ return VALUE; }}\n')

    def set(self, **keys):
        self.keys.update(keys)
        lines = [
            f"{k} = {json.dumps(v, ensure_ascii=False, default=str)}\n"
            for k, v in self.keys.items()
        ]
        write(self.folder / "op.toml", "".join(lines))

    def header(self, name, value):
        return write(self.folder / name, f"#define VALUE {value}\n")

    def __str__(self):
        return str(self.folder / "op.toml")


class Gate:
    """A compiler that stops before or after each compile, until it is let through."""

    def __init__(self, folder, after=False):
        # Reached through /proc, where nothing counts as an input.
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._descriptor = os.open(self._folder, os.O_RDONLY)
        self._state = Path(f"/proc/{os.getpid()}/fd/{self._descriptor}")
        wait = (
            f"echo >>{self._state}/arrivals; until [ -e {self._state}/open ]; do sleep 0.02; done"
        )
        hold = f'case " $* " in *" -c "*) {wait};; esac'
        steps = ['g++ "$@"; status=$?', hold, "exit $status"] if after else [hold, 'exec g++ "$@"']
        self.compiler = script(Path(folder) / "gated-c++", "\n".join(steps))

    def arrivals(self):
        log = self._state / "arrivals"
        return len(log.read_text()) if log.exists() else 0

    def wait(self, arrivals=1):
        wait_for(lambda: self.arrivals() >= arrivals, "the compiler to start")

    def open(self):
        (self._state / "open").touch()

    def close(self):
        os.close(self._descriptor)


@contextlib.contextmanager
def slow_mount(backing, point, microseconds=0, cache_seconds=60):
    point.mkdir(parents=True, exist_ok=True)
    server = subprocess.Popen(
        [TOOLS / "slow_fs", backing, point, str(microseconds), str(cache_seconds)]
    )
    try:
        wait_for(point.is_mount, "the FUSE mount", 10)
        yield point
    finally:
        run("fusermount3", "-uz", point, check=False)
        server.kill()
        server.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def redis_server(folder, *options):
    port = str(free_port())
    command = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        port,
        "--save",
        "",
        "--requirepass",
        "hunter@2",
        *options,
    ]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)

    def call(*words, **more):
        client = ["redis-cli", "-p", port, "-a", "hunter@2", *words]
        return subprocess.run(client, capture_output=True, **more).stdout

    try:
        wait_for(lambda: call("PING") == b"PONG\n", "Redis")
        yield types.SimpleNamespace(
            url=f"redis://:hunter%402@127.0.0.1:{port}", port=port, process=process, call=call
        )
    finally:
        process.kill()
        process.wait()
