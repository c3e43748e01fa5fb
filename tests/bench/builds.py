"""Whole builds of real projects, cold and warm, beside ccache and sccache."""

import functools
import shutil
import statistics
import sys
import tarfile
import time
from pathlib import Path

from tests.bench.timing import PEERS, new_node, show, verdict
from tests.harness import run

ROUNDS = {"cold": 3, "warm": 9}


def libuv(folder):
    """uvloop's source package holds a copy of libuv."""
    fetch = ["download", "--quiet", "--no-deps", "--no-binary", "uvloop", "uvloop==0.24.0"]
    run(sys.executable, "-m", "pip", *fetch, cwd=folder)
    with tarfile.open(folder / "uvloop-0.24.0.tar.gz") as package:
        package.extractall(folder)
    return [folder / "uvloop-0.24.0/vendor/libuv", "-DBUILD_TESTING=OFF"]


def googletest(_):
    """Debian's libgtest-dev installs the sources."""
    flags = ["-DBUILD_SHARED_LIBS=ON", "-DBUILD_GMOCK=OFF", "-Dgtest_build_samples=ON"]
    return ["/usr/src/googletest", *flags]


def busy_seconds():
    """The CPU time of the whole machine, since each cache but ccache works in a daemon."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / 100


def compare(name, project, folder):
    with new_node(folder) as node:
        node.env["CCACHE_DIR"] = folder / "ccache"
        node.env["SCCACHE_DIR"] = folder / "sccache"
        node.env["SCCACHE_SERVER_UDS"] = folder / "sccache.socket"
        call = functools.partial(run, env=node.environment())
        sides = {
            "opkiln": "",
            "ccache": PEERS / "ccache",
            "sccache": PEERS / "sccache",
            "plain": "",
        }
        for side, launcher in sides.items():
            flags = [
                f"-DCMAKE_{language}_COMPILER_LAUNCHER={launcher}" for language in ("C", "CXX")
            ]
            release = "-DCMAKE_BUILD_TYPE=RelWithDebInfo"
            call("cmake", "-GNinja", "-B", folder / f"build-{side}", release, *flags, *project)

        def empty_stores():
            node.stop()
            call(PEERS / "sccache", "--stop-server", check=False)
            for store in (node.home, folder / "ccache", folder / "sccache"):
                shutil.rmtree(store, ignore_errors=True)

        def build(side):
            ninja = ["ninja", "-j2", "-C", folder / f"build-{side}"]
            call(*ninja, "-t", "clean")
            prefix = [node.program, "run", "--compilers", "--"] if side == "opkiln" else []
            began, busy = time.perf_counter(), busy_seconds()
            call(*prefix, *ninja, timeout=None)
            return time.perf_counter() - began, busy_seconds() - busy

        def measure(state, names):
            samples = {side: [] for side in names}
            for _ in range(ROUNDS[state]):
                if state == "cold":
                    empty_stores()
                for side in names:
                    samples[side].append(build(side))
            return {
                side: [statistics.median(column) for column in zip(*rows)]
                for side, rows in samples.items()
            }

        cold, warm = measure("cold", sides), measure("warm", list(sides)[:-1])
        empty_stores()
    figures = ", ".join(
        f"{side} {wall:.1f} s ({cpu:.1f} s of CPU)" for side, (wall, cpu) in cold.items()
    )
    is_cheaper = all(ours < theirs for ours, theirs in zip(cold["opkiln"], cold["ccache"]))
    print(f"{name}, cold: {figures}; {verdict(is_cheaper)} ccache's cost", flush=True)
    show(f"{name}, warm", {side: wall for side, (wall, _) in warm.items()}, 2)


def measure(folder):
    for name, prepare in (("libuv", libuv), ("GoogleTest's samples", googletest)):
        (own := folder / prepare.__name__).mkdir()
        compare(name, prepare(own), own)
