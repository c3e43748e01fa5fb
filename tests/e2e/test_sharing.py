"""The shared tier, on a folder and on a real Redis, and bundles."""

import hashlib
import json
import os
import signal
import time
from pathlib import Path

import pytest

from tests.e2e.test_gpu_targets import HALF, give_gpus, gpu_code
from tests.harness import (
    Op,
    answer_of,
    free_port,
    redis_server,
    run,
    slow_mount,
    value_of,
    wait_for,
    write,
)


class FolderTier:
    def __init__(self, folder):
        self.url = folder

    def blobs(self):
        return list(self.url.glob("v1/blobs/*"))

    def change(self, blob, edit):
        blob.write_bytes(edit(blob.read_bytes()))

    def change_offers(self, edit):
        for offer in self.url.glob("v1/offers/*/*"):
            self.change(offer, edit)


class RedisTier:
    def __init__(self, redis):
        self.url, self.call = redis.url, redis.call

    def blobs(self):
        return self.call("KEYS", "*:blob:*").decode().split()

    def change(self, blob, edit):
        self.call("-x", "SET", blob, input=edit(self.call("GET", blob)[:-1]))

    def change_offers(self, edit):
        for family in self.call("KEYS", "*:offers:*").decode().split():
            for name in self.call("HKEYS", family).decode().split():
                self.call(
                    "-x", "HSET", family, name, input=edit(self.call("HGET", family, name)[:-1])
                )


@pytest.fixture
def redis(tmp):
    with redis_server(tmp) as server:
        yield server


@pytest.fixture(params=["folder", "redis"])
def tier(request, tmp):
    return (
        FolderTier(tmp / "shared")
        if request.param == "folder"
        else RedisTier(request.getfixturevalue("redis"))
    )


@pytest.fixture
def new_node(make_node, tmp):
    made = []

    def make(url, **env):
        made.append(make_node(tmp / f"node{len(made)}"))
        made[-1].env.update(OPKILN_SHARED=url, **env)
        return made[-1]

    return make


def upload(node, op, *args):
    answer = node.build(op, *args)
    node.stop()
    return answer


def test_a_second_node_fetches_and_serves_its_own_copy(new_node, tier, tmp):
    op = Op(tmp / "op", '#include "value.h"')
    op.header("value.h", 1)
    built = upload(new_node(tier.url), op)
    node = new_node(tier.url)
    fetched = node.build(op)
    assert (fetched["outcome"], fetched["key"], node.compiles()) == ("fetched", built["key"], 0)
    assert fetched["path"].startswith(str(node.home))
    assert value_of(fetched["path"]) == 1
    assert node.build(op, env={"OPKILN_SHARED": None})["outcome"] == "hit"
    op.header("value.h", 2)
    assert (node.value(op), node.compiles()) == (2, 1)
    node.stop()
    op.header("value.h", 1)
    third = new_node(tier.url)
    assert (third.value(op), third.compiles()) == (1, 0)


def test_other_hardware_never_gets_the_library_and_why_names_a_differing_path(
    new_node, tier, op, tmp
):
    body = "#define VALUE sizeof(__FILE__)"
    op.set_body(body)
    upload(new_node(tier.url), op, "--cpu", "haswell")
    node = new_node(tier.url)
    assert [node.build(op, "--cpu", cpu)["outcome"] for cpu in ("znver2", "haswell")] == [
        "built",
        "fetched",
    ]
    moved = new_node(tier.url)
    assert moved.build(Op(tmp / "elsewhere", body), "--cpu", "haswell")["outcome"] == "built"
    said = " ".join(moved.opkiln("why", "op").stdout.split())
    assert f"path on the shared tier, the build in {op.folder} serves no other folder" in said


@pytest.mark.parametrize(
    "damage", ["altered blob", "truncated blob", "altered offer", "truncated offer"]
)
def test_a_damaged_entry_is_ignored_and_replaced(new_node, tier, op, damage):
    upload(new_node(tier.url), op)
    edit = (
        (lambda data: data[:-9])
        if "truncated" in damage
        else (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:])
    )
    if "blob" in damage:
        for blob in tier.blobs():
            tier.change(blob, edit)
    else:
        tier.change_offers(edit)
    node = new_node(tier.url)
    assert (node.value(op), node.compiles()) == (1, 1)
    assert "damaged or was altered" in node.opkiln("status").stdout
    node.stop()
    assert new_node(tier.url).build(op)["outcome"] == "fetched"


def test_only_trusted_keys_count_and_a_read_only_node_writes_nothing(new_node, tier, op, tmp):
    administrator = new_node(tier.url, OPKILN_SIGNING_KEY=tmp / "administrators-key")
    administrator.build(op, env={"OPKILN_SHARED": None})
    assert upload(administrator, op)["outcome"] == "hit"
    key = administrator.opkiln("key").stdout.strip()
    wary = new_node(tier.url, OPKILN_SHARED_READ_ONLY=1)
    assert wary.build(op)["outcome"] == "built"
    (status,) = wary.status()["tiers"]
    assert (status["ignored"], status["bytes_out"], key in status["last_error"]) == (1, 0, True)
    listed = write(tmp / "trusted", f"# The site's\r\n{key.upper()}\r\n")
    assert new_node(tier.url, OPKILN_TRUSTED_KEYS=listed).build(op)["outcome"] == "fetched"


def test_sixteen_nodes_compile_once_and_outlive_their_builder(new_node, redis, op, gate, tmp):
    nodes = [new_node(redis.url, CXX=gate.compiler) for _ in range(16)]
    ranks = [node.start_build(op) for node in nodes]

    def steps():
        return [
            [step["label"] for build in status["builds"] for step in build["steps"]]
            for node in nodes
            for status in node.statuses()
        ]

    wait_for(
        lambda: steps().count(["waiting for another node's build"]) == 15 and gate.arrivals(),
        "all to wait",
    )
    builder = steps().index(["compiling op.cc"])
    daemon = nodes[builder].status()["pid"]
    ranks.pop(builder).kill()
    os.kill(daemon, signal.SIGKILL)
    gate.wait(2)
    gate.open()
    assert sorted(answer_of(rank)["outcome"] for rank in ranks) == ["built"] + ["fetched"] * 14
    assert gate.arrivals() == 2
    assert [
        (key.name, key.stat().st_mode & 0o777) for key in (tmp / ".config/opkiln").iterdir()
    ] == [("signing-key", 0o600)]


@pytest.mark.parametrize("trouble", ["stalls", "is gone", "is full", "has another password"])
def test_a_server_in_trouble_costs_a_local_build_and_no_password(new_node, redis, op, tmp, trouble):
    node = new_node(redis.url, OPKILN_SHARED_TIMEOUT="1s")
    {
        "stalls": lambda: redis.process.send_signal(signal.SIGSTOP),
        "is gone": redis.process.kill,
        "is full": lambda: redis.call("CONFIG", "SET", "maxmemory", "1"),
        "has another password": lambda: redis.call("CONFIG", "SET", "requirepass", "other"),
    }[trouble]()
    first = node.opkiln("run", "--", node.program, "build", op)
    assert "building without the shared tier redis://***@127.0.0.1" in first.stderr
    assert node.value(Op(tmp / "next")) == 1
    (status,) = node.status()["tiers"]
    assert (status["down"], status["errors"]) == (trouble != "is full", 1)
    shown = first.stderr + "".join(
        node.opkiln(*args).stdout
        for args in (["status"], ["status", "--prometheus"], ["config"], ["log", "op"], ["env"])
    )
    shown += Path(f"/proc/{node.status()['pid']}/environ").read_text()
    node.stop()
    assert ("last problem: " if trouble == "is full" else "down: ") in shown
    assert "hunter" not in shown
    assert not [
        path for path in node.home.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()
    ]


def test_an_upload_that_failed_is_made_up_for_and_a_full_server_is_still_read(
    new_node, redis, op, tmp
):
    node = new_node(redis.url)
    node.build(op, env={"OPKILN_SHARED_READ_ONLY": 1})
    node.build(op, env={"OPKILN_SHARED": redis.url.replace("hunter", "wrong")})
    node.stop()
    assert upload(node, op)["outcome"] == "hit"
    redis.call("CONFIG", "SET", "maxmemory", "1")
    other = new_node(redis.url)
    assert [other.build(each)["outcome"] for each in (Op(tmp / "new", "#define VALUE 2"), op)] == [
        "built",
        "fetched",
    ]


def test_a_server_that_goes_away_lets_a_waiting_node_build(new_node, redis, op, gate):
    builder, waiter = (new_node(redis.url, CXX=gate.compiler) for _ in range(2))
    ranks = [builder.start_build(op)]
    gate.wait()
    ranks.append(waiter.start_build(op))
    wait_for(lambda: "another node" in waiter.opkiln("status", check=False).stdout, "the wait")
    redis.process.kill()
    gate.wait(2)
    gate.open()
    assert [answer_of(rank)["outcome"] for rank in ranks] == ["built", "built"]


@pytest.mark.root
def test_a_folder_that_hangs_costs_one_timeout(new_node, op, tmp):
    (tmp / "backing").mkdir()
    with slow_mount(
        tmp / "backing", tmp / "shared", microseconds=1_500_000, cache_seconds=0
    ) as folder:
        node = new_node(folder / "tier", OPKILN_SHARED_TIMEOUT="1s")
        assert "it did not answer within 1 s" in node.opkiln("build", op).stderr


def test_limits_on_age_and_size(new_node, redis, op, tmp):
    upload(new_node(redis.url, OPKILN_SHARED_MAX_AGE="1h"), op)
    assert all(
        0 < int(redis.call("TTL", key)) <= 3600 for key in redis.call("KEYS", "*").decode().split()
    )
    tier = FolderTier(tmp / "shared")
    upload(new_node(tier.url), op)
    size = sum(blob.stat().st_size for blob in tier.blobs())
    stranger = write(tier.url / "v1/blobs/notes.txt", "mine")
    for path in tier.url.rglob("*"):
        os.utime(path, (time.time() - 7200,) * 2)
    upload(
        new_node(tier.url, OPKILN_SHARED_MAX_SIZE=size + 4000), Op(tmp / "next", "#define VALUE 2")
    )
    assert new_node(tier.url, OPKILN_SHARED_READ_ONLY=1).build(op)["outcome"] == "built"
    assert new_node(tier.url).build(tmp / "next")["outcome"] == "fetched"
    assert stranger.exists()


@pytest.mark.root
def test_a_key_that_will_not_last_is_named_once_and_an_open_one_is_refused(
    new_node, mount, op, tmp
):
    key = mount(tmp / "memory", "-t", "tmpfs", "none") / "key"
    node = new_node(tmp / "shared", OPKILN_SIGNING_KEY=key)
    assert [
        node.opkiln("build", each).stderr.count("will not outlive")
        for each in (op, Op(tmp / "next"))
    ] == [1, 0]
    key.chmod(0o640)
    assert "run chmod 600" in node.opkiln("key", check=False).stderr


def test_tls_checks_the_servers_certificate_and_name(new_node, op, tmp):
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        *names,
        "-keyout",
        tmp / "key",
        "-out",
        tmp / "cert",
    )
    port = str(free_port())
    with redis_server(
        tmp,
        "--tls-port",
        port,
        "--tls-cert-file",
        "cert",
        "--tls-key-file",
        "key",
        "--tls-auth-clients",
        "no",
    ):
        for host, trusted, outcome, errors in (
            ("localhost", True, "built", 0),
            ("localhost", True, "fetched", 0),
            ("127.0.0.1", True, "built", 1),
            ("localhost", False, "built", 1),
        ):
            node = new_node(
                f"rediss://:hunter%402@{host}:{port}",
                OPKILN_SHARED_CA_FILE=tmp / "cert" if trusted else None,
            )
            assert (node.build(op)["outcome"], node.status()["tiers"][0]["errors"]) == (
                outcome,
                errors,
            )
            node.stop()


def test_the_launchers_objects_are_shared_too(new_node, tmp):
    write(tmp / "a.cpp", "#warning careful\nint a;")
    for compiles in (1, 0):
        node = new_node(tmp / "shared")
        assert "careful" in node.opkiln("cc", "g++", "-MD", "-c", "a.cpp", cwd=tmp).stderr
        assert ((tmp / "a.d").read_text().startswith("a.o: a.cpp"), node.compiles()) == (
            True,
            compiles,
        )
        (tmp / "a.d").unlink()
        node.stop()


def test_a_bundle_built_for_a_target_hits_on_that_hardware_alone(node, new_node, tmp):
    op = Op(tmp / "op", HALF, "op.cu")
    compute, other = new_node(None), new_node(None)
    give_gpus(compute, tmp / "compute", "13020 8.0")
    give_gpus(other, tmp / "other", "13020 9.0")
    target = write(tmp / "compute.json", compute.opkiln("fingerprint").stdout)
    node.opkiln("export", "--target", target, "-o", tmp / "ops.opkiln", op)
    for each, outcome, code in ((compute, "hit", "sm_80.cubin"), (other, "built", "sm_90.cubin")):
        assert each.opkiln("import", tmp / "ops.opkiln").stdout.startswith("op ")
        answer = each.build(op)
        assert (answer["outcome"], gpu_code(answer["path"])) == (outcome, [code])


def test_a_jobs_ops_are_exported_and_a_bad_bundle_changes_nothing(node, new_node, tmp):
    ops = [Op(tmp / name, name=name) for name in ("a", "b", "c")]
    for op, job in zip(ops, "112"):
        node.build(op, env={"SLURM_JOB_ID": job})
    bundle = tmp / "ops.opkiln"
    exported = node.opkiln("export", "--json", "--job", "1", "-o", bundle).stdout
    assert sorted(json.loads(line)["name"] for line in exported.splitlines()) == ["a", "b"]
    assert "is not a bundle" in node.opkiln("export", "c", "-o", ops[0].source, check=False).stderr
    assert "no op named 'd'" in node.opkiln("export", "d", "-o", bundle, check=False).stderr

    stranger = new_node(None, OPKILN_SIGNING_KEY="/proc/no-place-for-a-key")
    key = node.opkiln("key").stdout.strip()
    whole = bundle.read_bytes()
    altered = whole[:-500] + bytes([whole[-500] ^ 1]) + whole[-499:-32]
    resealed = altered + hashlib.sha256(altered).digest()
    for data, message in (
        (whole[:-1], "damaged or cut short"),
        (resealed, "damaged"),
        (b"\x1f\x8b", "not a bundle"),
        (whole.replace(b"bundle 1", b"bundle 2"), "newer opkiln"),
    ):
        (tmp / "bad").write_bytes(data)
        assert message in stranger.opkiln("import", "--trust", key, tmp / "bad", check=False).stderr
    assert f"signed by {key}" in stranger.opkiln("import", bundle, check=False).stderr
    assert not list(stranger.instance.glob("lib/*"))
    stranger.opkiln("import", "--trust", key, bundle)
    assert [stranger.build(op)["outcome"] for op in ops] == ["hit", "hit", "built"]
