"""GPU code that came through the launcher, run on a GPU."""

import shutil

import pytest

from tests.harness import run, write

MAKEFILE = """NVCC = $(CUDA_HOME)/bin/nvcc -arch=sm_{}
program: kernel.o twice.o link.o
\t$(NVCC) $^ -o $@
link.o: kernel.o twice.o
\t$(NVCC) -dlink $^ -o $@
%.o: ../%.cu
\t$(NVCC) -dc $< -o $@
"""
KERNEL = """#include <cstdio>
__device__ int twice(int);
__global__ void kernel() { printf("%d\\n", twice(21)); }
int main() { kernel<<<1, 1>>>(); return cudaDeviceSynchronize(); }
"""
DEEP_GEMM = """
import deep_gemm, torch
torch.manual_seed(0)
a, b = (torch.randn(512, 1024, device="cuda", dtype=torch.bfloat16) for _ in range(2))
d = torch.empty(512, 512, device="cuda", dtype=torch.bfloat16)
deep_gemm.bf16_gemm_nt(a, b, d)
torch.testing.assert_close(d.float(), a.float() @ b.float().T, atol=0.5, rtol=0.02)
"""


def test_a_program_with_a_device_link_runs_after_a_miss_and_after_a_hit(node, tmp, arch):
    write(tmp / "Makefile", MAKEFILE.format(arch))
    write(tmp / "kernel.cu", KERNEL)
    write(tmp / "twice.cu", "__device__ int twice(int x) { return 2 * x; }")
    for _ in range(2):
        (tmp / "build").mkdir()
        node.opkiln("run", "--compilers", "--", "make", "-f", "../Makefile", cwd=tmp / "build")
        assert run(tmp / "build/program", env=node.environment()).stdout == "42\n"
        assert (node.compiles(), node.status()["links"]) == (2, 2)
        shutil.rmtree(tmp / "build")


def test_deep_gemm_runs_a_kernel_that_another_rank_compiled(node, tmp):
    pytest.importorskip("deep_gemm")
    for rank in range(2):
        node.python(DEEP_GEMM, drop_in=True, env={"DG_JIT_CACHE_DIR": tmp / f"cache{rank}"})
        assert (node.compiles(), node.status()["hits"]) == (1, rank)
