"""Eight ranks of DeepSpeed and torch, unmodified."""

import json
import re
import socket

import pytest

from tests.harness import ROOT, SITE, script, write

pytestmark = pytest.mark.python
TRAIN = ROOT / "examples" / "deepspeed" / "train.py"

# The user's own sitecustomize, which notes each process that a rank starts.
AUDIT = """
import os, sys
def note(event, args):
    if event in ("subprocess.Popen", "os.fork") and "RANK" in os.environ:
        with open(os.environ["STARTED"], "a") as log:
            print(event, args[1:2], file=log)
sys.addaudithook(note)
open(os.environ["STARTED"], "a").close()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def reports(done):
    return [json.loads(line) for line in re.findall(r'\{"rank".*?\}', done.stdout)]


def test_eight_ranks_share_one_build_and_the_next_job_starts_nothing(node, tmp):
    write(tmp / "site" / "sitecustomize.py", AUDIT)
    script(tmp / "bin" / "ninja", "exit 1")
    node.env.update(
        PYTHONPATH=tmp / "site", STARTED=tmp / "started", PATH=f"{tmp / 'bin'}:{node.env['PATH']}"
    )
    local = ["--master-addr", "127.0.0.1", "--master-port"]

    first = node.opkiln("run", "--", "torchrun", *local, free_port(), "--nproc-per-node", 8, TRAIN)
    ranks = reports(first)
    assert sorted(rank["rank"] for rank in ranks) == list(range(8))
    assert len({rank["library"] for rank in ranks}) == 1
    assert ranks[0]["library"].startswith(str(node.home))
    assert max(rank["distance_from_torch_adam"] for rank in ranks) < 1e-5
    assert (node.status()["compiles"], node.status()["links"]) == (2, 1)
    assert "opkiln: cpu_adam: compiling cpu_adam" in first.stderr
    before = node.commands_started()

    second = node.opkiln("run", "--", "torchrun", *local, free_port(), "--nproc-per-node", 8, TRAIN)
    assert [rank["library"] for rank in reports(second)] == [ranks[0]["library"]] * 8
    assert "opkiln:" not in second.stderr

    launcher = ["deepspeed", "--master_addr", "127.0.0.1", "--master_port", free_port()]
    third = node.opkiln("run", "--", *launcher, "--num_gpus", 8, TRAIN, cwd=tmp)
    assert [rank["library"] for rank in reports(third)] == [ranks[0]["library"]] * 8

    assert node.commands_started() == before
    started = (tmp / "started").read_text()
    assert not re.search(r"cpuinfo|lscpu|ninja|c\+\+|'file'|os.fork", started), started
    assert (SITE / "cpuinfo").is_dir()
