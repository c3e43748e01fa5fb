"""Real Slurm, the shipped scripts, and a user who is not root."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import Op, redis_server, script, wait_for, write
from tests.slurm import NODES, running_slurm

pytestmark = [pytest.mark.root, pytest.mark.python]
EIGHT_RANKS = ["srun", "-N2", "--ntasks-per-node=4"]


@pytest.fixture
def slurm(tmp):
    with running_slurm(tmp) as cluster:
        yield cluster
        assert not any("drain" in state or "down" in state for state in cluster.states())


def daemons(slurm):
    return [
        json.loads(slurm.opkiln(node, "status", "--json", check=False).stdout)["pid"]
        for node in NODES
    ]


def hold(slurm):
    """A job that keeps a core of each node."""
    job = slurm.as_user(
        "sbatch", "--parsable", "-N2", "--requeue", "--wrap", "sleep 300"
    ).stdout.strip()
    wait_for(
        lambda: slurm.as_root("squeue", "-hj", job, "-o", "%T").stdout.strip() == "RUNNING",
        "the job",
    )
    return job


def outcomes(slurm, op, **env):
    ranks = slurm.as_user(*EIGHT_RANKS, "opkiln", "build", "--json", op, env=env).stdout
    return [json.loads(line)["outcome"] for line in ranks.splitlines()]


def test_one_compile_on_each_node_and_none_for_the_next_job(slurm, op):
    first = outcomes(slurm, op)
    assert (len(first), first.count("built")) == (8, 2)
    wait_for(lambda: daemons(slurm) == [None, None], "the epilog")

    hold(slurm)
    wait_for(lambda: all(daemons(slurm)), "the prolog")
    for node, pid in zip(NODES, daemons(slurm)):
        assert Path(f"/proc/{pid}").stat().st_uid == 65534
        wait_for(
            lambda node=node: (
                json.loads(slurm.opkiln(node, "status", "--json").stdout)["revalidated"] == 1
            ),
            "the revalidation",
        )
    assert outcomes(slurm, op) == ["hit"] * 8
    hooked = slurm.as_user(
        *EIGHT_RANKS, "python3", "-c", "import sys; print('opkiln._drop_in' in sys.modules)"
    )
    assert hooked.stdout.split() == ["True"] * 8


def test_overlapping_jobs_and_a_requeue_keep_their_daemon(slurm):
    first, second = hold(slurm), hold(slurm)
    pids = wait_for(lambda: all(found := daemons(slurm)) and found, "the prolog")

    def marked():
        return {path.name for path in (slurm.folder / "jobs").glob("*/65534/*")}

    slurm.as_root("scontrol", "requeue", first)
    wait_for(lambda: marked() == {second}, "the requeued job's epilog")
    assert daemons(slurm) == pids
    wait_for(
        lambda: (
            slurm.as_root(
                "scontrol", "update", f"job={first}", "StartTime=now", check=False
            ).returncode
            == 0
        ),
        "the requeue",
    )
    wait_for(
        lambda: len(list((slurm.folder / "jobs").glob(f"*/65534/{first}"))) == 2,
        "the job to start again",
    )
    slurm.as_root("scancel", second)
    wait_for(lambda: marked() == {first}, "the other job's epilog")
    assert daemons(slurm) == pids
    slurm.as_root("scancel", first)
    wait_for(lambda: daemons(slurm) == [None, None], "the last epilog")


def test_a_job_runs_with_opkiln_broken_or_missing(slurm):
    for damage in (
        lambda: script(slurm.prefix / "bin/opkiln", "exec sleep 6"),
        lambda: shutil.rmtree(slurm.prefix / "bin"),
        lambda: write(slurm.scripts / "settings", "syntax ( error"),
        (slurm.scripts / "count-job").unlink,
    ):
        damage()
        assert slurm.as_user("srun", "-N2", "echo", "ran").stdout == "ran\nran\n"


def test_the_example_needs_no_administrator(slurm, op):
    for name in ("prolog", "epilog", "task-prolog"):
        script(slurm.scripts / name, "exit 0")
    job = write(slurm.folder / "train.py", f"import opkiln; print(opkiln.build('{op}'))")
    slurm.as_user("sbatch", "--wait", "-o", "out", slurm.scripts / "train.sbatch", job)
    assert (slurm.user / "out").read_text().count("/op.so\n") == 8
    # A folder has no leases, so each node may have built the op and added an entry to its bucket.
    entries = list(slurm.user.glob(".cache/opkiln-shared/v1/offers/*/*"))
    assert len({entry.parent for entry in entries}) == 1


@pytest.mark.parametrize("kind", ["folder", "redis"])
def test_nodes_share_through_each_kind_of_tier(slurm, tmp, kind):
    with redis_server(tmp) as redis:
        shared = {"OPKILN_SHARED": redis.url if kind == "redis" else str(slurm.user / "shared")}
        together = outcomes(slurm, Op(tmp / "together"), **shared)
        assert together.count("built") + together.count("fetched") == 2
        assert kind == "folder" or together.count("built") == 1
        op = Op(tmp / "in-turn", "#define VALUE 2")
        for node, outcome in zip(NODES, ("built", "fetched")):
            done = slurm.as_user(
                "srun",
                "-w",
                node,
                "opkiln",
                "run",
                "--",
                "opkiln",
                "build",
                "--json",
                op,
                env=shared,
            )
            assert json.loads(done.stdout)["outcome"] == outcome
