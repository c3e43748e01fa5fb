"""Unmodified programs of torch and DeepSpeed under `opkiln run`."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.gpu.test_ops import gpu_code
from tests.harness import ROOT, free_port, run, write

KERNEL = """
    #include <torch/extension.h>
    #include <c10/cuda/CUDAException.h>
    __global__ void wave(const float* x, float* y, int n) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] = sinf(x[i]) * x[i] + 1;
    }
    torch::Tensor apply(torch::Tensor x) {
      auto y = torch::empty_like(x);
      wave<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
      C10_CUDA_KERNEL_LAUNCH_CHECK();
      return y;
    }
"""
CHECK = """
x = torch.randn(100_003, device="cuda")
torch.testing.assert_close(module.apply(x), x.sin() * x + 1)
print(module.__file__)
"""
INLINE = f"""
import torch
from torch.utils.cpp_extension import load_inline
module = load_inline("wave", "torch::Tensor apply(torch::Tensor x);", {KERNEL!r}, functions=["apply"], extra_cuda_cflags=["-O2"])
{CHECK}"""
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="waves", ext_modules=[CUDAExtension("waves", ["waves.cu"])], cmdclass={"build_ext": BuildExtension})
"""
FUSED_ADAM = """
import torch
from deepspeed.ops.adam import FusedAdam
weights = [torch.nn.Parameter(torch.linspace(-1, 1, 70_001, device="cuda")) for _ in range(2)]
optimizers = [kind([weight], lr=0.01, weight_decay=0.1) for kind, weight in zip((FusedAdam, torch.optim.AdamW), weights)]
for step in range(20):
    gradient = torch.randn_like(weights[0])
    for weight, optimizer in zip(weights, optimizers):
        weight.grad = gradient.clone()
        optimizer.step()
torch.testing.assert_close(*weights)
"""
TRAINING = """
import sys, torch, deepspeed
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 1))
zero = {"stage": 2, "offload_optimizer": {"device": sys.argv[1]}}
config = {"train_batch_size": 32, "optimizer": {"type": "AdamW", "params": {"lr": 0.01}}, "zero_optimization": zero}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
x, losses = torch.randn(32, 64, device="cuda"), []
for step in range(10):
    loss = (engine(x) - x[:, :1]).square().mean()
    engine.backward(loss)
    engine.step()
    losses.append(loss.item())
assert losses[-1] < losses[0]
print("losses", losses)
"""
needs_deepspeed = pytest.mark.skipif(
    not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed"
)


def machine_code(node, library):
    listing = run("cuobjdump", "--dump-sass", library, env=node.environment()).stdout
    return re.findall(r"/\* 0x(\w{16}) \*/", listing)


def test_ranks_share_one_build_with_the_machine_code_of_torchs_builder(node, arch):
    plain = node.popen(sys.executable, "-c", INLINE)
    ranks = [node.popen(node.program, "run", "--", sys.executable, "-c", INLINE) for _ in range(4)]
    libraries = []
    for process in (plain, *ranks):
        out, err = process.communicate()
        assert process.returncode == 0, err
        libraries.append(out.splitlines()[-1])
    assert (len(set(libraries[1:])), node.compiles()) == (1, 2)
    assert gpu_code(node, libraries[1]) == [f"sm_{arch}.cubin"]
    assert machine_code(node, libraries[1]) == machine_code(node, libraries[0]) != []


def test_a_setup_py_extension_is_compiled_once_and_runs(node, tmp):
    binding = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("apply", &apply); }'
    write(tmp / "package/waves.cu", KERNEL + binding)
    write(tmp / "package/setup.py", SETUP)
    for _ in range(2):
        build = [sys.executable, "setup.py", "build_ext", "--inplace"]
        node.opkiln("run", "--", *build, cwd=tmp / "package")
        node.python(f"import torch, waves as module{CHECK}", cwd=tmp / "package")
        assert node.compiles() == 1
        run("rm", "-r", tmp / "package/build", *(tmp / "package").glob("*.so"))


def test_torch_compile_still_works(node):
    code = "import torch; x = torch.randn(999, device='cuda'); f = lambda x: x.sin() * x"
    node.python(f"{code}; torch.testing.assert_close(torch.compile(f)(x), f(x))", drop_in=True)


@needs_deepspeed
def test_fused_adam_of_one_environment_serves_another(node, tmp):
    for name in ("first", "second"):
        site = tmp / name / "site-packages"
        shutil.copytree(
            Path(importlib.util.find_spec("deepspeed").origin).parent, site / "deepspeed"
        )
        node.python(
            FUSED_ADAM, drop_in=True, env={"PYTHONPATH": f"{site}:{node.env['PYTHONPATH']}"}
        )
        assert node.compiles() == 2, node.opkiln("why", "fused_adam").stdout


@needs_deepspeed
@pytest.mark.parametrize("offload", ["none", "cpu"])
def test_deepspeed_trains_with_the_losses_that_it_has_without_opkiln(node, tmp, offload):
    job = [sys.executable, write(tmp / "train.py", TRAINING), offload]
    env = {"MASTER_ADDR": "127.0.0.1", "RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1}
    jobs = [
        node.popen(*wrapper, *job, env={**env, "MASTER_PORT": free_port()})
        for wrapper in ([], [node.program, "run", "--"])
    ]
    losses = []
    for process in jobs:
        out, err = process.communicate()
        assert process.returncode == 0, err
        losses.append(re.search("losses.*", out)[0])
    assert losses[0] == losses[1]
    assert node.compiles() >= 2


def test_the_bundled_softmax(node):
    cases = [ROOT / "tests/e2e/kernel_cases.py", "-k", "softmax and not threads"]
    pytest_alone = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--noconftest"]
    done = run(*pytest_alone, "-p", "no:cacheprovider", *cases, env=node.environment())
    assert re.search(r"\d+ passed", done.stdout)
    assert "skipped" not in done.stdout
