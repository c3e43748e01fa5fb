"""What earlier releases stored, used by this one. `make released` builds their programs."""

import contextlib
import json
import os

import pytest

from tests.e2e.test_gpu_targets import HALF
from tests.e2e.test_headers import INCLUDE, TORCH
from tests.e2e.test_secrets import SECRET, leaks, shown
from tests.harness import STAGE, VENV, Op, answer_of, run, script, value_of, wait_for, write
from tests.jit import compilers_of, counts

pytestmark = pytest.mark.full

each_release = pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])


def stage_of(version):
    stage = VENV.parent / f"released-{version}/build/release/stage"
    assert stage.exists(), "run `make released`"
    return stage


@contextlib.contextmanager
def old_program(node, version="0.2.0"):
    node.program = stage_of(version) / "bin/opkiln"
    yield
    node.program = STAGE / "bin/opkiln"


@contextlib.contextmanager
def released(node, version="0.2.0"):
    """The node runs that release, whose daemon stops at the end."""
    with old_program(node, version):
        yield
        node.stop()


# What a login shell in a job has, none of which a compiler reads.
JOB = {"USER": "me", "LANG": "C.UTF-8", "TERM": "xterm", "SLURM_JOB_ID": 7, "RANK": 3, "CC": "gcc"}


@pytest.mark.parametrize(
    ("source", "env", "args"),
    [
        ("op.cc", {}, []),
        ("op.cc", {"CXX": "clang++-22"}, []),
        ("op.cc", {"SPACK_ENV": "/spack"}, ["--cpu", "haswell"]),
        ("op.cu", {}, ["--gpu", "sm_80"]),
    ],
    ids=["g++", "clang", "another cpu", "nvcc"],
)
@each_release
def test_its_store_history_tier_and_bundle_serve(make_node, tmp, source, env, args, version):
    op = Op(tmp / "op", HALF if source == "op.cu" else "#define VALUE 1", source)
    first, fetching, importing = nodes = [make_node(tmp / name) for name in "abc"]
    for node in nodes:
        node.env.update(JOB, **env)
    first.env["OPKILN_SHARED"] = fetching.env["OPKILN_SHARED"] = tmp / "tier"
    with released(first, version):
        built = first.build(op, *args)
        first.opkiln("export", "-o", tmp / "bundle", "op")
        fingerprint = write(tmp / "node.json", first.opkiln("fingerprint").stdout)
        before = [json.loads(first.opkiln(verb, "--json", "op").stdout) for verb in ("list", "log")]

    listed, logged = (
        json.loads(first.opkiln(verb, "--json", "op").stdout) for verb in ("list", "log")
    )
    assert [listed, logged] == before
    importing.opkiln("import", tmp / "bundle")
    for node, outcome in zip(nodes, ("hit", "fetched", "hit")):
        answer = node.build(op, *args)
        assert (answer["outcome"], answer["key"], node.compiles()) == (outcome, built["key"], 0)
    assert first.build(Op(tmp / "small"), "--target", fingerprint)["outcome"] == "built"


@pytest.mark.parametrize("command", [["build", "cpu_adam", "--dry-run"], ["key"], ["doctor"]])
def test_its_idle_daemon_is_replaced(node, op, command):
    with old_program(node):
        node.build(op)
    assert node.status()["version"] == "0.2.0"
    node.opkiln(*command)
    assert node.status()["version"] != "0.2.0"
    assert node.build(op)["outcome"] == "hit"


def test_a_store_of_0_4_serves_after_a_triton_job_has_replaced_its_daemon(node, op, newest):
    with old_program(node, "0.4.0"):
        built = node.build(op)
    cubin = newest.triton(node, "compile_scale()")
    assert counts(node, "triton") == {"compiled": 1}
    assert node.build(op) == {**built, "outcome": "hit"}
    node.stop()
    # Its eviction leaves the entries whole.
    with released(node, "0.4.0"):
        node.opkiln("gc")
    assert (
        newest.triton(node, "compile_scale()", env={"TRITON_CACHE_DIR": node.home / "t"}) == cubin
    )
    assert len(compilers_of(node)) == 1


def test_the_launchers_results_of_0_5_serve_and_its_launcher_works_with_this_daemon(node, tmp):
    write(tmp / "a.cpp", 'extern "C" int value() { return 1; }')
    compile_call = ["cc", "g++", "-fPIC", "-MD", "-c", "a.cpp", "-o", "a.o"]
    with old_program(node, "0.5.0"):
        node.opkiln(*compile_call, cwd=tmp)
    # This launcher replaces the older daemon, which is idle.
    node.opkiln(*compile_call, cwd=tmp)
    assert (node.compiles(), node.status()["hits"]) == (0, 1)
    assert node.opkiln("why", "a.cpp").stdout.startswith("a.cpp: built")
    for name in ("a.o", "a.d"):
        (tmp / name).unlink()
    with old_program(node, "0.5.0"):
        node.opkiln(*compile_call, cwd=tmp)
        node.opkiln("cc", "g++", "--coverage", "-c", "a.cpp", "-o", "b.o", cwd=tmp)
    assert {"a.o", "a.d", "b.o", "b.gcno"} <= set(os.listdir(tmp))
    assert (node.compiles(), node.status()["plain_by_reason"]["output"]) == (0, 1)


def test_ranks_that_meet_its_daemon_together_all_get_their_op(node, op):
    with old_program(node):
        node.opkiln("start")
    ranks = [node.start_build(op) for _ in range(16)]
    assert [value_of(answer_of(rank)["path"]) for rank in ranks] == [1] * 16
    assert node.compiles() == 1


def test_its_busy_daemon_is_left_alone_until_it_is_idle(node, op, gate):
    with old_program(node):
        rank = node.start_build(op)
    gate.wait()
    error = node.error(op, env={"OPKILN_RESPONSE_TIMEOUT": "1s"})
    assert "is opkiln 0.2.0" in error
    assert "or run `opkiln stop`" in error
    patient = node.start_build(op)
    assert "Waiting for its builds to end" in patient.stderr.readline()
    assert gate.arrivals() == 1
    gate.open()
    assert [value_of(answer_of(each)["path"]) for each in (rank, patient)] == [1, 1]
    assert node.status()["version"] != "0.2.0"


def test_its_client_builds_with_this_daemon_and_is_told_of_the_calls_that_moved(node, op):
    node.opkiln("start")
    with old_program(node):
        assert node.value(op) == 1
        assert "calls of their own" in node.opkiln("key", check=False).stderr


@each_release
def test_the_headers_that_it_noted_are_made_by_warm(node, tmp, version):
    write(tmp / "torch/torch/extension.h", TORCH)
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")
    op = Op(tmp / "op", INCLUDE + "#define VALUE 1", cxx_flags=[f"-isystem{tmp}/torch"])
    with released(node, version):
        node.opkiln("warm", op)
        node.opkiln("gc", "--max-size", "0")
    assert "1 precompiled header ready" in node.opkiln("warm").stdout
    node.build(op)
    assert [node.status()[count] for count in ("headers", "compiles_with_header")] == [1, 1]


@pytest.mark.python
@each_release
def test_its_torch_op_stays_a_hit(node, version):
    code = (
        "import opkiln; print(opkiln.load_inline('op', 'int f() { return 4; }', functions='f').f())"
    )
    node.env.update(JOB, OPKILN_PRECOMPILE=0)
    with released(node, version):
        assert node.python(code, env={"PYTHONPATH": stage_of(version)}).stdout == "4\n"
    assert (node.python(code).stdout, node.compiles(), node.status()["links"]) == ("4\n", 0, 0)


def test_it_passes_over_what_this_one_shares(make_node, tmp):
    op = Op(tmp / "op", "#ifndef VALUE\n#define VALUE 1\n#endif")
    compiler = script(tmp / "c++", 'exec g++ $SITE_FLAGS "$@"')
    new, old = make_node(tmp / "new"), make_node(tmp / "old")
    new.env["OPKILN_SHARED"] = old.env["OPKILN_SHARED"] = tmp / "tier"
    new.build(op)
    new.build(op, env={"CXX": compiler, "SITE_FLAGS": "-DVALUE=2"})
    new.stop()
    with released(old):
        assert old.build(op)["outcome"] == "built"
        assert old.value(op, env={"CXX": compiler}) == 1


def test_an_op_that_it_built_without_a_wrappers_variable_is_built_again(node, tmp):
    op = Op(tmp / "op", "#ifndef VALUE\n#define VALUE 1\n#endif")
    node.env["CXX"] = script(tmp / "c++", 'exec g++ $SITE_FLAGS "$@"')
    with released(node):
        assert node.value(op, env={"SITE_FLAGS": "-DVALUE=2"}) == 1
    assert node.build(op)["outcome"] == "hit"
    assert node.value(op, env={"SITE_FLAGS": "-DVALUE=2"}) == 2


def test_an_op_from_a_folder_that_it_adopted_is_built_again(node, tmp):
    header = write(node.instance / "include/value.h", "#define VALUE 1\n")
    op = Op(tmp / "op", "#include <value.h>", include_dirs=[header.parent])
    with released(node):
        node.build(op)
    header.write_text("#define VALUE 2\n")
    assert node.value(op) == 2
    assert json.loads(node.opkiln("list", "--json").stdout)["requests"] == 2


def test_an_op_that_clang_built_with_a_precompiled_header_is_built_again(node, tmp):
    write(tmp / "torch/torch/extension.h", TORCH + "const int first = __COUNTER__;\n")
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")
    op = Op(tmp / "op", INCLUDE + "#define VALUE __COUNTER__", cxx_flags=[f"-isystem{tmp}/torch"])
    node.env["CXX"] = "clang++-22"
    with released(node):
        node.opkiln("warm", op)
        assert node.value(op) == 0
    assert node.value(op) == 1


@pytest.mark.root
def test_an_op_that_it_built_from_an_image_is_built_again(node, tmp, mount):
    op = Op(tmp / "op", f'#include "{tmp}/point/value.h"')
    for value in (1, 2):
        tree = op.header(f"../tree{value}/value.h", value).parent
        run("mksquashfs", tree, tmp / f"{value}.img", env={**os.environ, "SOURCE_DATE_EPOCH": "1"})
    with released(node):
        for value in (1, 2):
            mount(tmp / "point", tmp / f"{value}.img")
            # The second compile is stored under the digest of the first image's header.
            op.set(cxx_flags=[f"-O{value}"])
            node.build(op)
            run("umount", tmp / "point")
    mount(tmp / "point", tmp / "1.img")
    assert node.value(op) == 1


def test_what_it_fetched_is_fetched_again_since_it_kept_no_signer(make_node, op, tmp):
    first, second = make_node(tmp / "first"), make_node(tmp / "second")
    for node in (first, second):
        node.env["OPKILN_SHARED"] = tmp / "tier"
        with released(node):
            node.build(op)
    answer = second.build(op)
    assert (answer["outcome"], value_of(answer["path"])) == ("fetched", 1)


def test_its_secrets_are_scrubbed_from_the_history_the_logs_and_the_tier(node, tmp):
    write(tmp / "torch/torch/extension.h", TORCH)
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")
    op = Op(tmp / "op", INCLUDE + "#define VALUE 1")
    node.env.update(OPKILN_SHARED=tmp / "tier", SPACK_TOKEN="hunter1")
    flags = [f"-isystem{tmp}/torch", "-DURL=https://u:hunter2@host/x"]
    op.set(cxx_flags=flags)
    with released(node):
        node.error(Op(tmp / "broken", "nonsense", cxx_flags=flags), env={"SPACK_TOKEN": "hunter3"})
        node.build(op)
        wait_for(lambda: not node.status()["background"], "the header")
        assert SECRET.search(shown(node))
    assert {path.parent.name for path in leaks(node.home)} == {"local", "logs", "index"}
    assert leaks(tmp / "tier")
    assert node.build(op)["outcome"] == "hit"
    assert not SECRET.search(shown(node))
    node.stop()
    assert leaks(node.home, tmp / "tier") == []
