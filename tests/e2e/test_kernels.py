"""The bundled ops: here beside torch, under qemu beside a reference, and through both GPU compilers."""

import re
import sys
from pathlib import Path

import pytest

from tests.e2e.test_gpu_targets import MIXED_LIST, gpu_code
from tests.harness import ROOT, run, write

KERNELS = ROOT / "kernels"


@pytest.mark.root
@pytest.mark.python
def test_the_python_ops(node, mount, tmp):
    source = (KERNELS / "scaled_masked_softmax/softmax.cu").read_text()
    emulated = write(
        tmp / "softmax.cc", re.sub(r"(\w+)<<<(.*)>>>", r"OnThreads(\1, \2)", source, flags=re.S)
    )
    write(tmp / "cuda_fp16.h", "")
    folders = [
        f"-I{folder}"
        for folder in (tmp, KERNELS / "scaled_masked_softmax", ROOT / "tests/tools/gpu_on_threads")
    ]
    run(
        "g++",
        "-std=c++20",
        "-O1",
        "-shared",
        "-fPIC",
        "-fsanitize=alignment",
        "-fsanitize-undefined-trap-on-error",
        *folders,
        emulated,
        "-o",
        tmp / "softmax.so",
    )
    env = {
        "SOFTMAX_ON_THREADS": tmp / "softmax.so",
        "SMALL_DISK": mount(tmp / "small", "-t", "tmpfs", "-o", "size=1M", "none"),
    }
    cases = Path(__file__).with_name("kernel_cases.py")
    done = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp}/cases",
        cases,
        env=node.environment(env),
    )
    assert re.search(r"\d+ passed", done.stdout)


REFERENCE = r"""
#include <cmath>
#include <cstdio>
#include <vector>
#include "adam.h"
int main() {
  const int size = 40003;
  std::vector<float> p(size), g(size), m(size), v(size);
  std::vector<double> q(size), mean(size), variance(size);
  // One step takes 1.0 to 0.5, in bfloat16 and in float16.
  uint16_t narrow[2][5] = {{0x3F80, 0x3F80, 0x3F80, 0x3F80, 0x3F80}, {0x3C00, 0x3C00, 0x3C00, 0x3C00, 0x3C00}};
  float state[4][5] = {};
  const AdamGroup groups[] = {{0.01, 0.9, 0.999, 1e-8, 0.1, 1, 0}, {0.5, 0.9, 0.999, 1e-8, 0, 1, 0}};
  for (int type : {0, 1}) {
    const AdamTensor tensor{narrow[type], narrow[type], state[type], state[type + 2], nullptr, 5, type + 1, 1, 1};
    AdamStep(&tensor, 1, groups, 1);
  }
  for (int step = 1; step <= 100; ++step) {
    for (int i = 0; i < size; ++i) {
      g[i] = float((i * 7919 + step * 104729) % 2001 - 1000) / 500;
      mean[i] = 0.9 * mean[i] + 0.1 * g[i];
      variance[i] = 0.999 * variance[i] + 0.001 * g[i] * g[i];
    }
    const double first = 1 - std::pow(0.9, step), second = 1 - std::pow(0.999, step);
    for (int i = 0; i < size; ++i) q[i] = q[i] * 0.999 - 0.01 * mean[i] / first / (std::sqrt(variance[i] / second) + 1e-8);
    const AdamTensor tensor{p.data(), g.data(), m.data(), v.data(), nullptr, size, kAdamFp32, step, 0};
    AdamStep(&tensor, 1, groups, 2);
  }
  int wrong = 0;
  for (int i = 0; i < size; ++i) wrong += !(std::fabs(p[i] - q[i]) < 1e-5);
  std::printf("%d lanes, %d wrong, %x %x\n", AdamLanes(), wrong, narrow[0][0], narrow[1][4]);
}
"""


@pytest.mark.parametrize(
    ("cpu", "triple", "qemu"),
    [("neoverse-n1", "aarch64", "aarch64"), ("power9", "powerpc64le", "ppc64le")],
)
def test_adam_matches_a_reference_and_async_io_builds_on_other_machines(
    node, tmp, cpu, triple, qemu
):
    compiler = f"{triple}-linux-gnu-g++"
    library = node.build("cpu_adam", "--cpu", cpu)["path"]
    run(
        compiler,
        "-O2",
        f"-I{KERNELS}/cpu_adam",
        write(tmp / "main.cc", REFERENCE),
        library,
        "-o",
        tmp / "main",
    )
    assert (
        run(f"qemu-{qemu}", "-L", f"/usr/{triple}-linux-gnu", tmp / "main").stdout
        == "4 lanes, 0 wrong, 3f00 3800\n"
    )

    # libaio's header serves every machine, and an empty library stands in for that machine's.
    write(tmp / "sysroot/include/libaio.h", Path("/usr/include/libaio.h").read_text())
    run(compiler, "-shared", "-xc", "/dev/null", "-o", write(tmp / "sysroot/lib/libaio.so", ""))
    flags = f"-I{tmp}/sysroot/include -B{tmp}/sysroot/lib"
    built = node.build("async_io", "--cpu", cpu, env={"CXX": f"{compiler} {flags}"})["path"]
    assert "AioSubmit" in run("readelf", "--dyn-syms", built).stdout


def test_softmax_builds_with_nvcc_and_hipcc_and_knows_its_lowest_architecture(node):
    built = node.build(
        "scaled_masked_softmax", "--gpu", "sm_80", env={"TORCH_CUDA_ARCH_LIST": MIXED_LIST}
    )
    assert gpu_code(built["path"]) == ["sm_80.cubin"]
    assert (
        b"amdhsa--gfx90a"
        in Path(node.build("scaled_masked_softmax", "--gpu", "gfx90a")["path"]).read_bytes()
    )
    assert "5.3" in node.error("scaled_masked_softmax", "--gpu", "sm_50")
