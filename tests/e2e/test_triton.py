"""Triton under `opkiln run`. Kernels are compiled for an explicit target or a stand-in driver."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness import STAGE, redis_server, run, wait_for, write
from tests.jit import Stack, compilers_of, counts, said, value_of

pytestmark = pytest.mark.python


def hold_compiles(gate):
    return f"before_each_compile(lambda: await_file({str(gate)!r}))\n"


def start_holder(stack, node, gate, code="print(json.dumps(compile_scale()))", **options):
    """Starts a rank that takes a lease, and compiles once the file `gate` exists."""
    holder = stack.start_triton(node, hold_compiles(gate) + code, **options)
    wait_for(lambda: callers(node), "the lease")
    return holder


def callers(node):
    """The label of each lease, which names its holder, and then the pid of each waiter."""
    builds = [build for status in node.statuses() for build in status["builds"]]
    labels = [build["steps"][0]["label"] for build in builds]
    return labels + [caller["pid"] for build in builds for caller in build["callers"]]


def start_waiter(stack, node, code="print(json.dumps(compile_scale()))", **options):
    before = len(callers(node))
    waiter = stack.start_triton(node, code, **options)
    wait_for(lambda: len(callers(node)) > before, "the waiter")
    return waiter


def test_ligers_kernels_compile_once_for_eight_ranks_and_not_on_a_second_node(
    stack, tmp, node, make_node
):
    plain = stack.triton(node, "compile_ligers()", plain=True)
    assert len(set(plain)) == len(compilers_of(node)) == 5
    second = make_node(tmp / "second")
    with redis_server(tmp) as redis:
        node.env["OPKILN_SHARED"] = second.env["OPKILN_SHARED"] = redis.url
        code = f"""
import_liger()
meet({str(tmp / "meeting")!r}, 8)
print(json.dumps(compile_ligers()))"""
        # As under Inductor, each rank has a folder of its own.
        ranks = [
            stack.start_triton(node, code, env={"TRITON_CACHE_DIR": tmp / f"rank{rank}"})
            for rank in range(8)
        ]
        assert list(map(value_of, ranks)) == [plain] * 8
        assert len(compilers_of(node)) == 10
        assert stack.triton(second, "compile_ligers()") == plain
    assert len(compilers_of(node)) == 10
    assert counts(second, "triton") == {"fetched": 5}
    assert counts(second, "file-digest") == {"fetched": 1}

    def files(folder):
        return sorted(str(path.relative_to(folder)) for path in folder.glob("*/*"))

    # The keys and the files are Triton's own.
    expected = files(Path(f"{node.home}-plain/.triton/cache"))
    assert files(tmp / "rank7") == files(second.instance / "triton-cache") == expected
    assert not Path(f"{second.home}-job/.triton").exists()


def test_two_nodes_at_once_compile_a_kernel_once(stack, tmp, node, make_node):
    second = make_node(tmp / "second")
    with redis_server(tmp) as redis:
        node.env["OPKILN_SHARED"] = second.env["OPKILN_SHARED"] = redis.url
        holder = start_holder(stack, node, tmp / "gate")
        wait_for(lambda: redis.call("KEYS", "opkiln:1:lease:*").strip(), "the cluster's lease")
        waiter = start_waiter(stack, second)
        (tmp / "gate").touch()
        assert value_of(holder) == value_of(waiter)
    assert len(compilers_of(node)) == 1


def test_a_kernel_that_fails_releases_its_waiters_and_fails_for_each(stack, tmp, node):
    code = """
try:
    compile_scale(13)
except triton.CompilationError as error:
    print(json.dumps(str(error)), flush=True)
"""
    # The holder lives on, as it would under an autotuner.
    holder = start_holder(stack, node, tmp / "gate", f"{code}await_file({str(tmp / 'end')!r})")
    waiters = [start_waiter(stack, node, code) for _ in range(2)]
    (tmp / "gate").touch()
    assert all("unlucky" in value_of(waiter) for waiter in waiters)
    assert "failed" in node.opkiln("why", "triton/scale").stdout
    (tmp / "end").touch()
    assert "unlucky" in value_of(holder)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_takes_over_from_a_holder_that_dies_or_is_interrupted(stack, tmp, node, number):
    # A child that was forked during the compile outlives the holder.
    fork = (
        f"before_each_compile(lambda: os.fork() or (await_file({str(tmp / 'end')!r}), os._exit(0)))"
    )
    node.env["OPKILN_KERNEL_WAIT"] = "1h"
    holder = start_holder(stack, node, tmp / "gate", f"{fork}\ncompile_scale()", env={"RANK": 5})
    waiter = start_waiter(stack, node)
    assert "triton/scale" in (status := node.opkiln("status").stdout)
    assert "compiling in rank 5" in status
    os.kill(int(callers(node)[0].split()[-1]), number)
    try:
        assert value_of(waiter) == stack.triton(node, "compile_scale()", plain=True)
        assert counts(node, "triton") == {"failures": 1, "compiled": 1}
    finally:
        (tmp / "end").touch()
        holder.communicate()


def test_a_waiter_yields_to_signals_lets_other_threads_run_and_has_a_deadline(stack, tmp, node):
    holder = start_holder(stack, node, tmp / "gate")
    interrupted = start_waiter(stack, node)
    interrupted.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in interrupted.communicate(timeout=60)[1]
    wait_for(lambda: len(callers(node)) == 1, "the status to drop that waiter")

    code = f"""
import threading
thread = threading.Thread(target=compile_scale, daemon=True)
thread.start()
await_file({str(tmp / "is-waiting")!r})
print(json.dumps(thread.is_alive()))"""
    threaded = start_waiter(stack, node, code)
    (tmp / "is-waiting").touch()
    assert value_of(threaded) is True

    cubin = stack.triton(node, "compile_scale()", env={"OPKILN_KERNEL_WAIT": "1s"})
    assert holder.poll() is None
    (tmp / "gate").touch()
    assert value_of(holder) == cubin


def test_threads_and_forked_children_compile_each_kernel_once(stack, tmp, node):
    before = """
from concurrent.futures import ThreadPoolExecutor
import multiprocessing
compile_scale(1)
with multiprocessing.get_context("fork").Pool(3) as pool:
    forked = pool.map(compile_scale, [2, 2, 2], chunksize=1)
threaded = list(ThreadPoolExecutor(6).map(compile_scale, [3, 4, 3, 4, 3, 4]))"""
    forked, threaded = stack.triton(node, "[forked, threaded]", before)
    assert (len(set(forked)), len(set(threaded))) == (1, 2)
    assert len(compilers_of(node)) == 4


def test_ranks_go_on_when_the_daemon_is_killed_under_them(stack, tmp, node):
    holder = start_holder(stack, node, tmp / "gate")
    waiter = start_waiter(stack, node)
    os.kill(node.status()["pid"], signal.SIGKILL)
    cubin = value_of(waiter)
    (tmp / "gate").touch()
    assert value_of(holder) == cubin


def test_without_a_daemon_or_a_tier_triton_behaves_as_it_does_alone(stack, tmp, node):
    code = "print(compile_scale(2), compile_scale(3))"
    plain = stack.start_triton(node, code, plain=True).communicate()[0]
    no_home = {"OPKILN_HOME": write(tmp / "file", "") / "home"}
    out, err = stack.start_triton(node, code, env=no_home).communicate()
    assert (out, len(said(err))) == (plain, 1)
    assert "Triton goes on without opkiln" in err
    assert len(list(Path(f"{node.home}-job/.triton/cache").glob("*/*.cubin"))) == 2

    no_tier = {"OPKILN_SHARED": write(tmp / "file", "") / "tier", "TRITON_CACHE_DIR": tmp / "new"}
    out, err = stack.start_triton(node, code, env=no_tier).communicate()
    assert (out, len(said(err))) == (plain, 1)
    assert "without the shared tier" in err


def test_ranks_that_tune_together_compile_different_configs(stack, tmp, node):
    # No compile ends before four have begun, which takes four ranks at different configs.
    code = f"""
driver = StandInDriver()
before_each_compile(lambda: meet({str(tmp / "compiling")!r}, 4))
print(json.dumps([tune([2, 3, 4, 5, 6, 7]), driver.launches]))"""
    ranks = [stack.start_triton(node, code) for _ in range(4)]
    # Each rank launches what it would alone: each config once, and then the best.
    assert list(map(value_of, ranks)) == [[7, [4, 4, 4, 4, 4, 1, 1]]] * 4
    assert len(compilers_of(node)) == 6


def test_a_config_that_fails_is_compiled_once_and_skipped(stack, node):
    assert stack.triton(node, "tune([2, 13, 3])", "StandInDriver()") == 3
    assert len(compilers_of(node)) == 3


def test_another_librarys_wrapper_sees_no_call_that_triton_would_not_make(stack, node):
    before = """
StandInDriver()
kernel, calls = tuner([2, 3]), []
class Wrapper:
    def run(self, *args, **kwargs):
        calls.append(kwargs["warmup"])
        return scale.run(*args, **kwargs)
kernel.fn = Wrapper()
kernel[(1,)](Tensor(), BLOCK=64)"""
    assert stack.triton(node, "calls", before) == [False] * 3


def test_tuning_results_are_shared_by_gpu_model(tmp, node, make_node, newest):
    def launches(name, model, **variables):
        other = make_node(tmp / name)
        env = {"OPKILN_SHARED": tmp / "tier", "TRITON_CACHE_AUTOTUNING": 1, **variables}
        before = f"driver = StandInDriver({model!r})\nassert tune([2, 3]) == 3"
        return len(newest.triton(other, "driver.launches", before, env=env))

    assert launches("first", "H100") == 3
    assert launches("same", "H100") == 1
    assert launches("other", "H20") == 3
    assert launches("uncached", "H100", TRITON_CACHE_AUTOTUNING=None) == 3
    assert len(compilers_of(node)) == 2


def test_tritons_key_is_the_same_and_follows_an_edit_of_its_library(stack, tmp, node):
    installed = Path(stack.triton(node, "triton.__path__[0]", plain=True))
    # This copy has a small file in place of the library that is hashed, and loads the real one.
    copy = tmp / "site/triton"
    shutil.copytree(installed, copy, ignore=shutil.ignore_patterns("*.so", "bin", "lib"))
    library = write(copy / "_C/libtriton.so", "one")
    before = f"""
cache = sys.modules["triton.runtime.cache"]
module = cache if hasattr(cache, "triton_key") else sys.modules["triton.compiler.compiler"]
module.__file__ = module.__file__.replace({str(installed)!r}, {str(copy)!r})
module.triton_key.cache_clear()
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
key = module.triton_key()"""
    expression = "[key, any(path.endswith('libtriton.so') for path in opened)]"
    keys = []
    for text in ("one", "two"):
        library.write_text(text)
        key, was_read = stack.triton(node, expression, before, plain=True)
        assert was_read
        assert stack.triton(node, expression, before) == [key, False]
        keys.append(key)
    assert keys[0] != keys[1]


OWN_MANAGER = """
from triton.runtime.cache import FileCacheManager
class Mine(FileCacheManager):
    pass
"""


@pytest.mark.parametrize(
    "variables",
    [
        {"TRITON_CACHE_MANAGER": "mine:Mine"},
        {"OPKILN_TRITON": 0},
        {"TRITON_ALWAYS_COMPILE": 1},
        {"TRITON_KERNEL_OVERRIDE": 1},
        {"TRITON_DUMP_PTXAS_LOG": 1},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_it_neither_serves_nor_stores_where_the_user_has_taken_over(stack, tmp, node, variables):
    write(tmp / "mine.py", OWN_MANAGER)
    stack.triton(node, "compile_scale(2)", env={"TRITON_CACHE_DIR": tmp / "first"})
    stack.triton(node, "[compile_scale(2), compile_scale(3)]", env=variables, cwd=tmp)
    assert len(compilers_of(node)) == 3
    assert counts(node, "triton") == {"compiled": 1}
    assert not list(node.instance.glob("triton-cache/*/*.cubin"))


def test_a_waiter_whose_folder_was_removed_gets_the_kernel(stack, tmp, node):
    holder = start_holder(stack, node, tmp / "gate")
    waiter = start_waiter(stack, node, env={"TRITON_CACHE_DIR": tmp / "cache"})
    shutil.rmtree(tmp / "cache")
    (tmp / "gate").touch()
    assert value_of(waiter) == value_of(holder)
    assert len(compilers_of(node)) == 1


def test_a_kernel_without_its_text_files_does_not_serve_one_who_wants_them(stack, tmp, node):
    env = {"TRITON_STORE_BINARY_ONLY": 1, "TRITON_CACHE_DIR": tmp / "first"}
    expression = "'ptx' in compile_kernel(scale, factor=2, BLOCK=64).asm"
    assert (stack.triton(node, expression, env=env), stack.triton(node, expression)) == (
        False,
        True,
    )


def test_torchs_precompile_accepts_the_cache(newest, tmp, node):
    before = "from torch.compiler._triton_runtime_cache import runtime_cache_root\ncompile_scale()"
    env = {"TRITON_CACHE_DIR": tmp / "cache"}
    root = newest.triton(node, "str(runtime_cache_root(require_explicit=True))", before, env=env)
    assert root == str(tmp / "cache")
    assert counts(node, "triton") == {"compiled": 1}


def test_an_unknown_version_gets_one_line_and_its_own_behaviour(newest, node):
    code = f"""
triton.runtime.cache.FileCacheManager.get_group = lambda self, names: None
sys.path.insert(0, {str(STAGE)!r})
import opkiln
opkiln.install()
print(triton.knobs.cache.dir)"""
    out, err = newest.start_triton(node, code, plain=True).communicate()
    assert out.strip() == f"{node.home}-plain/.triton/cache"
    assert len(said(err)) == 1
    assert "Triton goes on without opkiln" in err


BUILD_MODULE = """
import ctypes, tempfile
from triton.runtime.build import _build
with tempfile.TemporaryDirectory() as folder:
    with open(f"{folder}/main.c", "w") as file:
        file.write("int value(void) { int class = 7; return class; }")
    more = [[]] if triton.__version__ >= "3.5" else []
    library = ctypes.CDLL(_build("launcher", f"{folder}/main.c", folder, [], [], ["m"], *more))
"""


def test_tritons_c_modules_are_ops(stack, node):
    assert [stack.triton(node, "library.value()", BUILD_MODULE) for _ in range(2)] == [7, 7]
    assert node.compiles() == 1


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_a_second_node_starts_no_compiler_for_a_c_module(newest, tmp, node, make_node, compiler):
    wrapper = write(tmp / "cc", f'#!/bin/sh\nexec {compiler} -DTOKEN=hunter2 "$@"\n')
    wrapper.chmod(0o755)
    second = make_node(tmp / "second")
    # The first node has its probes from before it had a tier.
    for where, tier in ((node, None), (node, tmp / "tier"), (second, tmp / "tier")):
        env = {"CC": wrapper, "OPKILN_SHARED": tier}
        assert newest.triton(where, "library.value()", BUILD_MODULE, env=env) == 7
    status = second.status()
    assert (status["fetched"], status["probes"], status["compiles"]) == (1, 0, 0)
    entries = [path.read_bytes() for path in (tmp / "tier/v1/offers").glob("*/*")]
    assert any(b"__GNUC__" in entry for entry in entries)
    assert not any(b"hunter2" in entry for entry in entries)


def test_a_tier_that_fails_for_a_c_module_is_reported(newest, tmp, node):
    no_tier = {"OPKILN_SHARED": write(tmp / "file", "") / "tier"}
    (line,) = said(newest.start_triton(node, BUILD_MODULE, env=no_tier).communicate()[1])
    assert "without the shared tier" in line


def test_opkiln_enable_serves_kernels_too(newest, tmp, node):
    site = Path(newest.triton(node, "triton.__path__[0]", plain=True)).parent
    run(newest.python, "-m", "venv", "--without-pip", tmp / "venv")
    node.opkiln("enable", "--python", tmp / "venv/bin/python")
    enabled = Stack(tmp / "venv/bin/python", site)
    for folder in ("first", "second"):
        enabled.triton(node, "compile_scale()", plain=True, env={"TRITON_CACHE_DIR": tmp / folder})
    assert counts(node, "triton") == {"compiled": 1, "hits": 1}


def test_what_an_image_has_in_the_usual_folder_is_still_used(stack, tmp, node):
    put = "triton.runtime.cache.get_cache_manager('ab' * 32).put(b'code', 'launcher.so')"
    cubin = stack.triton(node, "compile_scale()", put, plain=True)
    get = "open(triton.runtime.cache.get_cache_manager('ab' * 32).get_file('launcher.so')).read()"
    env = {"HOME": f"{node.home}-plain"}
    assert stack.triton(node, f"[compile_scale(), {get}]", env=env) == [cubin, "code"]
    assert len(compilers_of(node)) == 1


def test_the_commands_cover_kernels_by_group(newest, tmp, node, make_node):
    kernels = "[compile_scale(2), compile_kernel(matmul, SIDE=16, STEP=16, BIAS=0).name]"
    newest.triton(node, kernels)
    newest.triton(node, "compile_scale(2, num_warps=8)")
    assert "num_warps=8 in place of num_warps=4" in node.opkiln("why", "triton/scale").stdout
    (row,) = node.opkiln("list").stdout.splitlines()[1:]
    assert row.split()[0] == "triton/"
    assert row.split()[-4:] == ["3", "3", "2", "names"]
    assert len(node.opkiln("list", "triton/").stdout.splitlines()) == 3
    assert 'group="triton",outcome="built"} 3' in node.opkiln("status", "--prometheus").stdout

    # This job finds its kernels in Triton's folder, and the bundle has them all the same.
    cubins = newest.triton(node, kernels, env={"SLURM_JOB_ID": 7})
    exported = node.opkiln("export", "--json", "--job", "7", "-o", tmp / "bundle").stdout
    assert sorted(json.loads(line)["name"] for line in exported.splitlines()) == [
        "triton/matmul",
        "triton/scale",
    ]
    assert "2 names" in node.opkiln("export", "triton/", "-o", tmp / "all").stdout
    second = make_node(tmp / "second")
    second.opkiln("import", tmp / "bundle")
    assert newest.triton(second, kernels) == cubins
    assert len(compilers_of(node)) == 3

    node.opkiln("gc", "triton/scale")
    newest.triton(node, kernels)
    assert len(compilers_of(node)) == 4


def test_tritons_folder_counts_towards_the_size_limit(newest, node):
    newest.triton(node, "[compile_scale(2), compile_scale(3)]")
    folder = node.instance / "triton-cache"
    foreign = write(folder / "notes/mine.txt", "")
    kernels = [path for path in folder.iterdir() if path != foreign.parent]
    size = sum(path.stat().st_size for path in folder.glob("*/*"))
    assert node.status()["store_bytes"] > 2 * size * 0.9
    for path in (*kernels, foreign.parent):
        os.utime(path, (0, 0))
    newest.triton(node, "compile_scale(2)")
    node.opkiln("gc", "--max-size", "0")
    assert sum(path.exists() for path in kernels) == 1
    assert foreign.exists()
