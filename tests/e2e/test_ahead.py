"""The frameworks' own ops: loaded with no ninja, and built ahead of a job."""

import json
import sys

import pytest

from tests.e2e.test_gpu_targets import give_gpus, gpu_code
from tests.harness import STAGE, VENV, script, write

pytestmark = pytest.mark.python


@pytest.fixture
def node(node, tmp):
    """Its PATH has Python and a compiler, and no ninja."""
    script(tmp / "bin/python3", f'exec {sys.executable} "$@"')
    for name in ("c++", "cc", "gcc", "g++", "as", "ld", "sh", "which", "uname", "file"):
        (tmp / "bin" / name).symlink_to(f"/usr/bin/{name}")
    node.env.update(
        PATH=tmp / "bin", PYTHONPATH=f"{STAGE}:{VENV.parent}/colossalai", OPKILN_PRECOMPILE=0
    )
    return node


def test_deepspeeds_probes_are_answered_from_the_cache(node, tmp):
    code = """if True:
        import subprocess
        from deepspeed.ops.op_builder import AsyncIOBuilder, builder
        assert not AsyncIOBuilder().has_function("no_such_function", ["aio"])
        subprocess.Popen = None
        print(AsyncIOBuilder().is_compatible(), builder.installed_cuda_version())"""
    assert node.python(code, drop_in=True).stdout.splitlines()[-1] == "True (13, 2)"


def test_list_available_shows_each_op_and_all_says_what_it_skips(node):
    ops = {
        op["name"]: op
        for op in map(json.loads, node.opkiln("list", "--available", "--json").stdout.splitlines())
    }
    assert all(
        ops[name]["available"]
        for name in ("cpu_adam", "deepspeed:cpu_adam", "deepspeed:async_io", "deepspeed:pin_memory")
    )
    assert "not available on this hardware" in ops["colossalai:cpu_adam_x86"]["reason"]
    done = node.opkiln("build", "--dry-run", "--json", "deepspeed:all")
    assert "skipped deepspeed:deepspeed_ccl_comm: Didn't find CCL_ROOT" in done.stderr
    assert {"cpu_adam", "fused_adam"} <= {
        json.loads(line)["name"] for line in done.stdout.splitlines()
    }
    assert "there are async_io, cpu_adagrad" in node.error("deepspeed:cpu_adan")


# A job on a node with an H100, up to where DeepSpeed's builder has called torch.
JOB = """if True:
    import json, os, sys, torch
    os.environ["DS_ACCELERATOR"] = "cuda"
    sys.modules["triton"] = None
    vars(torch.cuda).update(is_available=lambda: True, device_count=lambda: 8, get_device_capability=lambda i=0: (9, 0))
    from deepspeed.ops import op_builder
    print(getattr(op_builder, sys.argv[1])().load().__file__)"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "builder"), [("fused_adam", "FusedAdamBuilder"), ("cpu_adam", "CPUAdamBuilder")]
)
def test_a_job_with_that_gpu_hits_what_was_built_ahead_without_one(node, tmp, name, builder):
    ahead = node.build(f"deepspeed:{name}", "--gpu", "sm_90")
    compiles = node.compiles()
    give_gpus(node, tmp, "13020 9.0")
    assert node.python(JOB, builder, drop_in=True).stdout.splitlines()[-1] == ahead["path"]
    assert node.compiles() == compiles
    if name == "fused_adam":
        assert gpu_code(ahead["path"]) == ["sm_90.cubin"]


def test_a_prebuild_sends_the_request_that_a_job_with_that_gpu_sends(node, tmp):
    show = "import opkiln._native as n; ask = n.ask; n.ask = lambda *a, op_json='', **k: sys.exit(print(json.dumps([op_json, os.environ['TORCH_CUDA_ARCH_LIST']]))) if op_json else ask(*a, **k)"
    fingerprint = node.opkiln("fingerprint", "--gpu", "sm_90").stdout
    ahead = node.python(
        "import sys, opkiln._ahead as a; a.main(*sys.argv[1:])", fingerprint, "deepspeed:fused_adam"
    )
    (op,) = json.loads(ahead.stdout)["ops"]
    give_gpus(node, tmp, "13020 9.0")
    job = node.python(
        JOB.replace("    from deepspeed", f"    {show}\n    from deepspeed"),
        "FusedAdamBuilder",
        drop_in=True,
    )
    assert json.loads(job.stdout.splitlines()[-1]) == [
        op["op_json"],
        op["variables"]["TORCH_CUDA_ARCH_LIST"],
    ]


RIGHT_RESULTS = """
import os, sys, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.ops.op_builder import AsyncIOBuilder, ShareMemCommBuilder
from deepspeed.ops.op_builder.fused_adam import FusedAdamBuilder

def steps(kind, **options):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(1001))
    optimizer = kind([weight], lr=0.1, weight_decay=0.1, **options)
    for _ in range(5):
        weight.grad = torch.randn(1001)
        optimizer.step()
    return weight.detach()

for kind in (DeepSpeedCPUAdam, FusedAdam):
    torch.testing.assert_close(steps(kind), steps(torch.optim.AdamW), atol=1e-4, rtol=1e-4)

handle = AsyncIOBuilder().load().aio_handle(1 << 20, 8, False, True, 1)
data, back = torch.randn(1 << 18), torch.empty(1 << 18)
handle.sync_pwrite(data, sys.argv[1], 0)
handle.sync_pread(back, sys.argv[1], 0)
assert torch.equal(data, back)
"""
ALL_REDUCE = """
import os, torch
from deepspeed.ops.op_builder import ShareMemCommBuilder
rank = int(os.environ["RANK"])
ShareMemCommBuilder().load().initialize(2, rank)
data = torch.full((64,), rank + 1.0)
torch.ops.deepspeed.inference_all_reduce_(data)
print(data.unique().tolist())
"""


@pytest.mark.full
def test_deepspeeds_ops_give_right_results(node, tmp):
    node.python(RIGHT_RESULTS, tmp / "swap", drop_in=True)
    job = write(tmp / "job.py", ALL_REDUCE)
    env = {"LOCAL_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": tmp.stat().st_ino % 50000}
    ranks = [
        node.popen(node.program, "run", sys.executable, job, env={**env, "RANK": rank})
        for rank in range(2)
    ]
    assert [rank.communicate()[0].splitlines()[-1] for rank in ranks] == ["[3.0]"] * 2


@pytest.mark.full
def test_colossalais_cpu_adam_loads_through_its_own_loader_from_a_prebuild(node, tmp):
    code = """if True:
        import torch
        from colossalai.kernel.kernel_loader import CPUAdamLoader
        module = CPUAdamLoader().load()
        weight = torch.nn.Parameter(torch.randn(1001))
        weight.grad, ours = torch.randn(1001), weight.detach().clone()
        adam = module.CPUAdamOptimizer(0.1, 0.9, 0.999, 1e-8, 0.1, True)
        adam.step(1, 0.1, 0.9, 0.999, 1e-8, 0.1, True, ours, weight.grad, torch.zeros(1001), torch.zeros(1001), -1)
        torch.optim.AdamW([weight], lr=0.1, weight_decay=0.1).step()
        torch.testing.assert_close(ours, weight.detach(), atol=1e-4, rtol=1e-4)
        print(module.__file__)"""
    ahead = node.build("colossalai:cpu_adam_x86", "--gpu", "sm_80")
    env = {"FORCE_CUDA": 1, "TORCH_CUDA_ARCH_LIST": "8.0"}
    assert node.python(code, drop_in=True, env=env).stdout.splitlines()[-1] == ahead["path"]
    assert node.compiles() == 1
