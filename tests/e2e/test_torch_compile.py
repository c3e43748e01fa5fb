"""torch.compile under `opkiln run`, on the CPU."""

import json
import shutil
from pathlib import Path

import pytest

from tests.e2e.test_gpu_targets import give_gpus
from tests.harness import STAGE, free_port, redis_server, run, wait_for, write
from tests.jit import JOBS, counts, lines_of, said, value_of

pytestmark = pytest.mark.python

# Without vector code there are no probes, and a kernel compiles in a second or two.
START = """
import json, os, sys, torch
import torch._inductor.config as config
from torch._dynamo.utils import counters
config.cpp.vec_isa_ok = False
def compiled(function=torch.tanh):
    return round(torch.compile(lambda x: function(x) + 1)(torch.ones(4))[0].item() - 1, 3)
def outcome():
    return [compiled(), "miss" if counters["inductor"]["fxgraph_cache_miss"] else "hit"]
def graph_cache():
    from torch._inductor.codecache import FxGraphCache
    return FxGraphCache.get_remote_cache()
"""
TANH, SINH = 0.762, 1.175


def start(stack, node, expression, before="", **options):
    code = f"{START}\n{before}\nprint(json.dumps({expression}))"
    return stack.start(node, "-c", code, **options)


def value(*args, **options):
    return value_of(start(*args, **options))


def test_a_hugging_face_model_trains_on_two_ranks_and_a_second_node_compiles_nothing(
    stack, tmp, node, make_node
):
    def train(node, **options):
        launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        lines = lines_of(stack.start(node, *launch, JOBS / "train.py", "gpt2", **options))
        ranks = [json.loads(line) for line in lines if line.startswith("{")]
        ranks.sort(key=lambda rank: rank["rank"])
        return [rank["losses"] for rank in ranks], [rank["graph_misses"] for rank in ranks]

    losses, _ = train(node, plain=True)
    assert losses[0] != losses[1]
    assert losses[0][2] < losses[0][0]
    second = make_node(tmp / "second")
    with redis_server(tmp) as redis:
        node.env["OPKILN_SHARED"] = second.env["OPKILN_SHARED"] = redis.url
        assert train(node)[0] == losses
        assert train(second) == (losses, [0, 0])
    first, status = node.status(), second.status()
    assert status["compiles"] == status["links"] == status["headers"] == status["probes"] == 0
    assert status["fetched"] == first["misses"] > 0
    # Inductor itself has compiled neither a header nor a probe.
    assert not [
        path
        for path in Path(f"{second.home}-job").rglob("*")
        if path.suffix in (".gch", ".load_ok")
    ]


def test_kernels_share_a_precompiled_header_that_is_made_first(newest, node):
    assert value(newest, node, "[compiled(), compiled(torch.sinh)]") == [TANH, SINH]
    status = node.status()
    assert (status["headers"], status["compiles"], status["compiles_with_header"]) == (1, 2, 2)


def test_an_edited_torch_header_is_a_miss_and_a_broken_one_is_an_error(stack, tmp, node):
    installed = Path(value(stack, node, "torch.__path__[0]", plain=True))
    (tmp / "site").mkdir()
    run("cp", "-rs", installed, tmp / "site/torch")
    # Torch's libraries find their own by relative paths.
    for name in ("lib", "_C.cpython-*.so"):
        for path in (tmp / "site/torch").glob(name):
            shutil.rmtree(path) if name == "lib" else path.unlink()
            path.symlink_to(installed / path.name)
    for sibling in installed.parent.glob("nvidia"):
        (tmp / "site/nvidia").symlink_to(sibling)
    # In conda, this folder is a link.
    if (include := tmp / "site/torch/include/c10").is_symlink():
        target = include.resolve()
        include.unlink()
        run("cp", "-rs", target, include)
    header = include / "util/TypeCast.h"
    text = header.read_text()
    header.unlink()
    # conda's torch looks in CONDA_PREFIX first.
    env = {"PYTHONPATH": tmp / "site", "CONDA_PREFIX": tmp / "site/torch", "OPKILN_PRECOMPILE": 0}

    write(header, text)
    assert value(stack, node, "compiled()", env=env) == TANH
    write(header, f"{text}\n#include <cmath>\n#include <complex>\n#define tanh sinh\n")
    assert value(stack, node, "compiled()", env=env) == SINH
    assert f"{header} changed" in " ".join(node.opkiln("why", "inductor_kernel").stdout.split())
    write(header, "#error broken on purpose\n")
    err = start(stack, node, "compiled()", env=env).communicate()[1]
    assert "CppCompileError" in err
    assert "broken on purpose" in err


def test_an_altered_or_untrusted_graph_is_a_miss(stack, tmp, node, make_node):
    def on_new_node(name, **variables):
        other = make_node(tmp / name)
        env = {"OPKILN_SHARED": tmp / "tier", "OPKILN_PRECOMPILE": 0, **variables}
        return value(stack, other, "outcome()", env=env), other

    assert on_new_node("first")[0] == [TANH, "miss"]
    assert on_new_node("same")[0] == [TANH, "hit"]
    stranger = {"OPKILN_SIGNING_KEY": tmp / "other-key", "OPKILN_SHARED_READ_ONLY": 1}
    assert on_new_node("stranger", **stranger)[0] == [TANH, "miss"]
    for entry in (tmp / "tier/v1/offers").glob("*/*"):
        data = bytearray(entry.read_bytes())
        if b"inductor-" in data:
            data[len(data) // 2] ^= 1
            entry.write_bytes(data)
    outcome, altered = on_new_node("altered")
    assert outcome == [TANH, "miss"]
    assert altered.status()["tiers"][0]["ignored"] >= 2
    assert altered.compiles() == 0


@pytest.mark.root
def test_another_cpu_is_a_miss(stack, tmp, node, make_node):
    other = on_older_cpu(make_node(tmp / "other"), tmp)
    env = {"OPKILN_SHARED": tmp / "tier", "OPKILN_PRECOMPILE": 0}
    assert value(stack, node, "outcome()", env=env) == [TANH, "miss"]
    assert value(stack, other, "outcome()", env=env) == [TANH, "miss"]
    assert other.compiles() == 1


def test_a_graph_for_another_vector_width_or_number_of_threads_is_a_miss(newest, node):
    before = """
from unittest import mock
from torch._inductor import cpu_vec_isa
cpu_vec_isa.valid_vec_isa_list()
cache = graph_cache()
cache.put("key", "graph")
found = [cache.get("key")]
with mock.patch.object(cpu_vec_isa, "pick_vec_isa", lambda: "avx2"):
    found.append(cache.get("key"))
torch.set_num_threads(torch.get_num_threads() + 1)
found.append(cache.get("key"))"""
    assert value(newest, node, "found", before) == ["graph", None, None]


def test_an_entry_that_arrives_while_the_ranks_start_is_a_miss_for_all(stack, tmp, node, make_node):
    other = make_node(tmp / "other")
    put = "[graph_cache().put(key, key) for key in {}]"
    value(stack, other, put.format(["imported"]))
    other.opkiln("export", "inductor-graph/", "-o", tmp / "bundle")
    value(stack, node, put.format(["old"]))
    # The second rank looks only after the entries have arrived.
    before = f"""
from triton_job import await_file
rank = int(os.environ["RANK"])
torch.distributed.init_process_group("gloo", init_method="file://{tmp}/store", rank=rank, world_size=2)
if rank == 1:
    await_file("{tmp}/arrived")
found = [graph_cache().get(key) for key in ("old", "imported", f"of rank {{rank}}")]
open(f"{tmp}/looked{{rank}}", "w").close()
await_file("{tmp}/looked1")"""
    ranks = [start(stack, node, "found", before, env={"RANK": rank}) for rank in range(2)]
    wait_for((tmp / "looked0").exists, "the first rank, which must not wait for the second", 300)
    node.opkiln("import", tmp / "bundle")
    value(stack, node, put.format(["of rank 0", "of rank 1"]))
    (tmp / "arrived").touch()
    assert list(map(value_of, ranks)) == [["old", None, None]] * 2

    get = "[graph_cache().get(key) for key in ('old', 'imported', 'of rank 1')]"
    assert value(stack, node, get) == ["old", "imported", "of rank 1"]
    # The other nodes of this job cannot have what only this node has made.
    spanning = {"WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": 8}
    assert value(stack, node, get, env=spanning) == [None, "imported", None]


def on_older_cpu(node, tmp):
    cpuinfo = Path("/proc/cpuinfo").read_text()
    assert " bmi2 " in cpuinfo
    older = write(tmp / "cpuinfo", cpuinfo.replace(" bmi2 ", " "))
    bind = f'mount --bind {older} /proc/cpuinfo && exec "$@"'
    node.prefix = ["unshare", "--mount", "sh", "-c", bind, "sh"]
    return node


def two_nodes(stack, nodes, expression, before="", ahead="", says=None):
    """Runs a job with one rank on each node. `says` is a part of the one line that opkiln prints."""
    job = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1"}
    job["MASTER_PORT"] = free_port()
    code = f"""
{ahead}
torch.distributed.init_process_group("gloo")
torch.distributed.barrier()
{before}
print(json.dumps({expression}), flush=True)
torch.distributed.barrier()
os._exit(0)  # A thread that waits on the store would abort the interpreter's shutdown."""
    ranks = [
        start(stack, node, "None", code, env={**job, "RANK": rank})
        for rank, node in enumerate(nodes)
    ]
    if says is None:
        return list(map(value_of, ranks))
    outputs = [rank.communicate() for rank in ranks]
    (line,) = [line for _, err in outputs for line in said(err)]
    assert says in line
    return [json.loads(out.splitlines()[-1]) for out, _ in outputs]


@pytest.mark.root
def test_a_job_on_two_kinds_of_cpu_misses_on_both(stack, tmp, node, make_node):
    other = on_older_cpu(make_node(tmp / "other"), tmp)
    node.env["OPKILN_SHARED"] = other.env["OPKILN_SHARED"] = tmp / "tier"
    value(stack, node, "graph_cache().put('key', 'graph')")
    found = two_nodes(stack, [node, other], "graph_cache().get('key')", says="different CPUs")
    assert found == [None, None]


def test_a_job_on_two_kinds_of_gpu_misses_on_both(newest, tmp, node, make_node):
    other = make_node(tmp / "other")
    node.env["OPKILN_SHARED"] = other.env["OPKILN_SHARED"] = tmp / "tier"
    value(newest, node, "graph_cache().put('key', 'graph')")
    ahead = f"""
from opkiln._adapters import _hardware
_hardware._PCI_DEVICES = "{tmp}/pci" + os.environ["RANK"]"""

    def plug(rank, slot, kind, vendor, device):
        for name, text in {"class": kind, "vendor": vendor, "device": device}.items():
            write(tmp / f"pci{rank}/{slot}/{name}", f"{text}\n")

    def found(says=None):
        return two_nodes(newest, [node, other], "graph_cache().get('key')", ahead=ahead, says=says)

    for rank in range(2):
        plug(rank, "gpu", "0x030200", "0x10de", "0x2330")
    # Neither an NVSwitch nor another vendor's display counts.
    plug(0, "switch", "0x068000", "0x10de", "0x22a3")
    plug(1, "display", "0x030000", "0x1002", "0x164e")
    assert found() == ["graph"] * 2
    plug(1, "gpu", "0x030200", "0x10de", "0x2335")
    assert found("several models of GPU") == [None] * 2


def test_a_rank_that_looks_before_all_have_joined_makes_all_miss(newest, tmp, node):
    node.env["OPKILN_SHARED"] = tmp / "tier"
    value(newest, node, "graph_cache().put('key', 'graph')")
    # As with NCCL, forming this group waits for no other rank.
    before = f"""
import torch.testing._internal.distributed.fake_pg
from triton_job import await_file
rank = int(os.environ["RANK"])
if rank == 1:
    await_file("{tmp}/looked0")
store = torch.distributed.FileStore("{tmp}/store")
torch.distributed.init_process_group("fake", store=store, rank=rank, world_size=2)
found = graph_cache().get("key")
open(f"{tmp}/looked{{rank}}", "w").close()
await_file("{tmp}/looked1")"""
    job = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1}
    ranks = [start(newest, node, "found", before, env={**job, "RANK": rank}) for rank in range(2)]
    out, err = ranks[0].communicate()
    assert (json.loads(out), value_of(ranks[1])) == (None, None)
    assert "before all had joined" in said(err)[0]


def test_ranks_agree_beside_a_thread_that_blocks_the_store_and_in_forked_children(
    stack, tmp, node, make_node
):
    other = make_node(tmp / "other")
    node.env["OPKILN_SHARED"] = other.env["OPKILN_SHARED"] = tmp / "tier"
    value(stack, node, "graph_cache().put('key', 'graph')")
    before = """
import multiprocessing, threading, time
def look(key):
    return graph_cache().get(key)
look("key")
with multiprocessing.get_context("fork").Pool(4) as pool:
    forked = pool.map(look, ["key", "absent"] * 8, chunksize=1)
store = torch.distributed.distributed_c10d._get_default_store()
threading.Thread(target=store.wait, args=(["never"],), daemon=True).start()
time.sleep(0.2)"""
    found = two_nodes(stack, [node, other], "[look('key'), forked]", before)
    assert found == [["graph", ["graph", None] * 8]] * 2


def test_a_pickled_tuning_cache_is_opkilns_again_and_nothing_to_plain_torch(newest, tmp, node):
    before = f"""
import pickle
from torch._inductor.runtime.autotune_cache import AutotuneCache, inductor_meta_from_config
def create(**more):
    meta = {{**inductor_meta_from_config(), "backend_hash": "sm_90", **more}}
    return AutotuneCache.create(meta, "{tmp}/ab/kernel.py", "configs")
def backend(cache):
    return cache.remote_cache and type(cache.remote_cache[0].backend).__module__.split(".")[0]
def load():
    return backend(pickle.load(open("{tmp}/pickle", "rb")))"""
    dump = f"""{before}
with open("{tmp}/pickle", "wb") as file:
    pickle.dump(create(), file)"""
    expression = "[load(), backend(create(autotune_remote_cache=True))]"
    assert value(newest, node, expression, dump) == ["opkiln", "torch"]
    assert value(newest, node, "load()", before, plain=True) is None


def test_the_users_own_cache_settings_hold(stack, node):
    before = """
from torch._inductor import utils
def served():
    return utils.should_use_remote_fx_graph_cache() and type(graph_cache().backend).__module__
found = [served(), config.fx_graph_remote_cache]
with utils.fresh_inductor_cache():
    found.append(served())
for change in ({"fx_graph_cache": False}, {"force_disable_caches": True}, {"fx_graph_remote_cache": False}, {"fx_graph_remote_cache": True}):
    with config.patch(change):
        found.append(served())"""
    ours, *others, own_redis = value(stack, node, "found", before)
    assert ours.startswith("opkiln.")
    assert others == [None, False, False, False, False]
    assert own_redis == "torch._inductor.remote_cache"


def test_tuning_results_are_shared_by_gpu_model(stack, tmp, make_node):
    def tuning(name, gpus, statement=""):
        node = make_node(tmp / name)
        give_gpus(node, tmp, gpus)
        before = f"""
from torch._inductor.runtime.autotune_cache import AutotuneCache, inductor_meta_from_config
meta = {{**inductor_meta_from_config(), "backend_hash": "sm_90"}}
cache = AutotuneCache.create(meta, os.environ["TMPDIR"] + "/ab/kernel.py", "configs")
import triton
{statement}
found = cache._read()"""
        env = {"OPKILN_SHARED": tmp / "tier"}
        return value(stack, node, "found and found['num_warps']", before, env=env)

    assert tuning("first", "13000 9.0", "cache.save(triton.Config({}, num_warps=8), 1)") == 8
    assert tuning("same", "13000 9.0") == 8
    assert tuning("other", "13000 8.0") is None


def test_compile_workers_get_their_kernels_from_the_daemon(stack, node):
    before = """
import triton_job
from torch._inductor.compile_worker.subproc_pool import SubprocPool
pool = SubprocPool(2)
cubins = [pool.submit(triton_job.compile_scale, 2) for _ in range(2)]
cubins = {future.result() for future in cubins}
pool.shutdown()"""
    assert value(stack, node, "len(cubins)", before) == 1
    assert counts(node, "triton")["compiled"] == 1


@pytest.mark.full
def test_a_cpp_wrapper_is_built_once(stack, node):
    before = "config.cpp_wrapper = True"
    assert value(stack, node, "compiled()", before) == TANH
    built = node.compiles()
    shutil.rmtree(f"{node.home}-job")
    assert value(stack, node, "compiled()", before) == TANH
    assert node.compiles() == built > 0


def test_torch_compiles_by_itself_when_turned_off_or_without_a_daemon(newest, tmp, node):
    off = {"OPKILN_TORCH_COMPILE": 0, "OPKILN_TRITON": 0}
    assert value(newest, node, "compiled()", env=off) == TANH
    assert node.statuses() == []
    no_home = {"OPKILN_HOME": write(tmp / "file", "") / "home", "OPKILN_TRITON": 0}
    out, err = start(newest, node, "compiled(torch.sinh)", env=no_home).communicate()
    assert (float(out), len(said(err))) == (SINH, 1)
    assert "torch.compile goes on without opkiln" in err


def test_an_unknown_version_gets_one_line_and_its_own_behaviour(newest, node):
    before = f"""
from torch._inductor import codecache, utils
codecache._worker_compile_cpp = lambda job: None
sys.path.insert(0, {str(STAGE)!r})
import opkiln
opkiln.install()"""
    expression = "utils.should_use_remote_fx_graph_cache()"
    out, err = start(newest, node, expression, before, plain=True).communicate()
    assert (out, len(said(err))) == ("false\n", 1)
    assert "does not know this version's" in err
