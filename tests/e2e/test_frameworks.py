"""DeepSpeed's and ColossalAI's own GPU sources, and torch made to report ROCm."""

import json
import re
from pathlib import Path

import pytest

from tests.e2e.test_gpu_targets import MIXED_LIST, give_gpus, gpu_code
from tests.harness import run, write

pytestmark = pytest.mark.python

AS_ROCM = """
import torch
torch.version.hip, torch.version.cuda = "5.2.21153", None
"""
# Prints what DeepSpeed's builder hands to the daemon, and stops there.
SHOW_REQUEST = """
import json, os, sys
from deepspeed.ops.op_builder.fused_adam import FusedAdamBuilder
import opkiln._native as native
ask = native.ask
def show(package, method, op_json="", variables=(), **rest):
    if not op_json:
        return ask(package, method, variables=variables, **rest)
    archs = dict(v.split("=") for v in variables).get("TORCH_CUDA_ARCH_LIST", os.environ["TORCH_CUDA_ARCH_LIST"])
    print(json.dumps([json.loads(op_json)["cuda_flags"], archs, os.environ["TORCH_CUDA_ARCH_LIST"]]))
    sys.exit()
native.ask = show
FusedAdamBuilder().load()
"""


@pytest.mark.parametrize(
    ("gpu", "arch_list", "seen", "built"),
    [
        ("8.0", MIXED_LIST, "8.0+PTX", "8.0+PTX"),
        ("8.6", "Pascal;Ampere", "8.6+PTX", "8.6+PTX"),
        ("9.0", "7.5 9.0a", "9.0+PTX", "9.0a"),
        ("", "9.0+PTX;9.0a", "9.0+PTX", "9.0+PTX;9.0a"),
        ("", "8.0;9.0a", "8.0;9.0+PTX", "8.0+PTX;9.0a"),
        ("", "10.0a;10.0f+PTX", "10.0+PTX", "10.0a;10.0f+PTX"),
        ("9.0 10.0", "8.0;9.0a", "8.0+PTX;9.0", "8.0+PTX;9.0a"),
    ],
)
def test_deepspeed_sees_the_list_narrowed_and_numeric(node, tmp, gpu, arch_list, seen, built):
    give_gpus(node, tmp, f"13020 {gpu}")
    done = node.python(SHOW_REQUEST, drop_in=True, env={"TORCH_CUDA_ARCH_LIST": arch_list})
    flags, *lists = json.loads(done.stdout.splitlines()[-1])
    assert "-DBF16_AVAILABLE" in flags
    assert lists == [built, seen]


def test_suffixes_return_to_the_flags_of_an_older_deepspeed(node):
    code = """if True:
        from opkiln._adapters.deepspeed import arch_suffixes
        assert arch_suffixes.hide("9.0;9.0a+PTX") == "9.0;9.0+PTX"
        call = {"extra_cuda_cflags": ["-O3", "-gencode=arch=compute_90,code=sm_90"]}
        arch_suffixes.restore(call)
        print(*(flag.rpartition("=")[2] for flag in call["extra_cuda_cflags"]))"""
    assert node.python(code).stdout.split() == ["-O3", "sm_90", "sm_90a", "compute_90a"]


def test_deepspeeds_fused_adam_compiles_links_and_loads(node, tmp):
    give_gpus(node, tmp, "13020 9.0")
    code = """if True:
        from deepspeed.ops.op_builder.fused_adam import FusedAdamBuilder
        module = FusedAdamBuilder().load()
        assert module.multi_tensor_adam
        print(module.__file__)"""
    done = node.python(code, drop_in=True, env={"TORCH_CUDA_ARCH_LIST": "6.0 7.5 8.0 9.0a"})
    assert gpu_code(done.stdout.splitlines()[-1]) == ["sm_90a.cubin"]


COLOSSALAI = """
import sys
# Its extensions alone, since the rest of ColossalAI needs an older torch.
sys.path.append(f"{sys.prefix}/../colossalai/colossalai/kernel")
from extensions.pybind.softmax.scaled_masked_softmax_cuda import ScaledMaskedSoftmaxCudaExtension
from torch.utils.cpp_extension import load
op = ScaledMaskedSoftmaxCudaExtension()
flags = [flag for flag in op.nvcc_flags() if sys.argv[1] == "own" or not flag.startswith("-std")]
module = load(op.name, op.sources_files(), op.cxx_flags(), flags, extra_include_paths=op.include_dirs())
assert module.forward
print(module.__file__)
"""


@pytest.mark.full
def test_colossalais_softmax_builds_once_its_std_flags_are_left_out(node, tmp):
    give_gpus(node, tmp, "13020 8.0")
    node.env.update(TORCH_CUDA_ARCH_LIST="8.0", MAX_JOBS=1)
    # It asks for C++17, which this torch's headers refuse under any builder.
    for drop_in in (False, True):
        error = node.python(COLOSSALAI, "own", drop_in=drop_in, check=False).stderr
        assert "C++20 or later compatible compiler is required" in error
    env = {"TORCH_CUDA_ARCH_LIST": MIXED_LIST, "MAX_JOBS": None}
    done = node.python(COLOSSALAI, "torchs", drop_in=True, env=env)
    assert gpu_code(done.stdout.splitlines()[-1]) == ["sm_80.cubin"]


@pytest.mark.full
def test_deepspeeds_cpu_adam_loads_on_a_torch_that_reports_rocm(node):
    code = (
        AS_ROCM
        + "from deepspeed.ops.op_builder import CPUAdamBuilder\nassert CPUAdamBuilder().load(verbose=True).create_adam"
    )
    commands = [
        line for line in node.python(code, drop_in=True).stderr.splitlines() if " -c " in line
    ]
    assert len(commands) == 2
    assert all("-D__DISABLE_CUDA__" in command for command in commands)


def test_cuda_sources_and_their_headers_are_hipified_in_a_private_copy(node, tmp):
    header = write(
        tmp / "op/cuda/include/launch.cuh",
        "#include <cuda_runtime.h>\ninline int size() { return sizeof(cudaStream_t) + 1; }\n",
    )
    write(tmp / "op/cuda/local.h", "#include <cuda_runtime.h>\nusing Status = cudaError_t;\n")
    source = write(
        tmp / "op/cuda/kernel.cu",
        '#include <launch.cuh>\n#include "local.h"\n__global__ void one(int* x) { *x = 1; }\n'
        "Status start(int* x) { one<<<1, 1>>>(x); return cudaGetLastError(); }\n"
        'extern "C" int value() { return size(); }\n',
    )
    # A CUDA build of torch lacks these two.
    for name in ("c10_hip", "torch_hip"):
        run("gcc", "-shared", "-xc", "/dev/null", "-o", tmp / f"lib{name}.so")
    code = (
        AS_ROCM
        + f"""if True:
        import ctypes, opkiln
        path = opkiln.load("hipified", "{source}", extra_include_paths=["{header.parent}"],
                           extra_ldflags=["-L{tmp}", "-Wl,-rpath,{tmp}"], is_python_module=False)
        print(ctypes.CDLL(path).value(), path)"""
    )
    node.env["PYTORCH_ROCM_ARCH"] = "gfx90a"
    before = sorted((tmp / "op").rglob("*"))
    value, library = node.python(code).stdout.split()
    assert value == "9"
    assert set(re.findall(rb"amdhsa--(gfx\w+)", Path(library).read_bytes())) == {b"gfx90a"}
    assert sorted((tmp / "op").rglob("*")) == before
    run("cp", "-r", tmp / "op", tmp / "checkout")
    moved = node.python(code.replace(f"{tmp}/op/", f"{tmp}/checkout/")).stdout.split()[1]
    assert (Path(moved).read_bytes(), node.compiles()) == (Path(library).read_bytes(), 1)
    header.write_text(header.read_text().replace("+ 1", "+ 2"))
    assert node.python(code).stdout.split()[0] == "10"
