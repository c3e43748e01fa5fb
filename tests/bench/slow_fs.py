"""Torch's headers on a file system where each call takes 0.3 ms and raises no event."""

import os
import sysconfig
import time

from tests.bench.timing import PEERS, medians, new_node, show, timed, verdict
from tests.harness import SITE, Op, answer_of, run, slow_mount

CLIENTS = 64
OPS = 3
CACHE_EXPIRY = 1.2


def measure(folder):
    # libfuse's default cache of a second. Each run waits it out, as a new job would.
    mount = slow_mount(SITE / "torch", folder / "torch", microseconds=300, cache_seconds=1)
    with mount as torch, new_node(folder) as node:
        folders = [
            torch / "include",
            torch / "include/torch/csrc/api/include",
            sysconfig.get_path("include"),
        ]
        flags = ["-std=c++20", *(f"-isystem{path}" for path in folders)]
        body = "#include <torch/extension.h>\n#define VALUE "
        ops = [
            Op(folder / f"op{n}", f"{body}{n}", name=f"op{n}", cxx_flags=flags) for n in range(OPS)
        ]
        node.opkiln("build", *ops)
        passes = []

        def checks():
            return node.status()["unwatched_checks"]

        def one_client():
            time.sleep(CACHE_EXPIRY)
            return timed(lambda: node.build(ops[0]))

        def all_clients():
            # They wait on one pipe, and so ask at the same moment.
            held, release = os.pipe()
            command = ["sh", "-c", 'read line; exec "$@"', "sh", node.program, "build", "--json"]
            ranks = [node.popen(*command, ops[rank % OPS], stdin=held) for rank in range(CLIENTS)]
            os.close(held)
            time.sleep(CACHE_EXPIRY)
            before, began = checks(), time.perf_counter()
            os.close(release)
            assert {answer_of(rank)["outcome"] for rank in ranks} == {"hit"}
            seconds = time.perf_counter() - began
            passes.append((checks() - before) / one_pass)
            return seconds

        def ccache_hit():
            time.sleep(CACHE_EXPIRY)
            command = [PEERS / "ccache", "g++", *flags, "-c", ops[0].source, "-o", folder / "op.o"]
            return timed(
                lambda: run(*command, env=node.environment({"CCACHE_DIR": folder / "ccache"}))
            )

        ccache_hit()
        one_client()
        before = checks()
        one_client()
        one_pass = checks() - before
        seconds = medians({"opkiln": all_clients, "one ccache hit": ccache_hit}, 5)
        show(f"{CLIENTS} clients of {OPS} ops", seconds, 5)
        print(
            f"Passes over {one_pass} paths: at most {max(passes):.2f} ({verdict(max(passes) <= 2)} 2)"
        )
        print(f"One client: {medians({'': one_client}, 5)[''] * 1e3:.0f} ms")

        node.stop()
        node.env["OPKILN_IMMUTABLE"] = torch
        one_client()
        print(
            f"One client, with the prefix immutable: {medians({'': one_client}, 5)[''] * 1e3:.1f} ms"
        )
