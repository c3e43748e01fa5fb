"""Ops without torch's headers, whose kernels are launched."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.e2e.test_gpu_targets import MIXED_LIST
from tests.harness import Op, run, write

LAUNCH = """
#include <cuda_runtime.h>
template <typename Kernel>
static int Launch(Kernel kernel) {
  int* answer;
  int copy = 0;
  if (const int error = cudaMalloc(&answer, sizeof(int))) return -error;
  kernel<<<1, 1>>>(answer);
  if (const int error = cudaGetLastError()) return -error;
  if (const int error = cudaMemcpy(&copy, answer, sizeof(int), cudaMemcpyDeviceToHost)) return -error;
  return copy;
}
"""
VALUES = "import ctypes, sys; print(*(ctypes.CDLL(path).value() for path in sys.argv[1:]))"


def kernel_op(folder, code, **keys):
    """`code` defines the kernel `answer`, whose result becomes the library's value()."""
    return Op(folder, f"{LAUNCH}{code}\n#define VALUE Launch(answer)", "op.cu", **keys)


def values(node, *libraries):
    return list(map(int, node.python(VALUES, *libraries).stdout.split()))


def gpu_code(node, library):
    listing = run("cuobjdump", "--list-elf", "--list-ptx", library, env=node.environment()).stdout
    return sorted(set(re.findall(r"sm_\w+\.(?:cubin|ptx)", listing)))


def test_the_fingerprint_has_the_gpus_that_torch_sees(node, arch):
    accelerators = json.loads(node.opkiln("fingerprint").stdout)["accelerators"]
    assert f'"sm_{arch}"' in json.dumps(accelerators)
    assert accelerators["driver_cuda"].split(".")[0] >= torch.version.cuda.split(".")[0]
    node.opkiln("doctor", "scaled_masked_softmax")


@pytest.mark.parametrize(
    "env", [{}, {"TORCH_CUDA_ARCH_LIST": MIXED_LIST}, {"CUDA_VISIBLE_DEVICES": ""}], ids=str
)
def test_a_kernel_is_built_for_this_gpu_alone_and_runs(node, tmp, arch, env):
    code = "__global__ void answer(int* x) {\n#ifdef __CUDA_ARCH__\n*x = __CUDA_ARCH__;\n#endif\n}"
    library = node.build(kernel_op(tmp / "op", code), env=env)["path"]
    assert gpu_code(node, library) == [f"sm_{arch}.cubin"]
    assert values(node, library) == [int(arch) * 10]


def test_ptx_of_an_older_architecture_runs(node, tmp):
    op = kernel_op(tmp / "op", "__global__ void answer(int* x) { *x = 7; }")
    op.set(cuda_flags=["-gencode=arch=compute_75,code=compute_75"])
    assert values(node, node.build(op)["path"]) == [7]


def test_an_edited_header_changes_what_the_kernel_computes(node, tmp):
    op = kernel_op(tmp / "op", '#include "x.h"\n__global__ void answer(int* x) { *x = X; }')
    for value in (1, 2, 1):
        write(op.folder / "x.h", f"#define X {value}\n")
        assert values(node, node.build(op)["path"]) == [value]
    assert node.compiles() == 2


def test_internal_symbols_stay_apart_between_files_and_libraries(node, tmp):
    """nvcc names them after the source's path, which opkiln replaces."""
    code = (
        '#include "x.h"\nnamespace { __device__ int held = X;\n'
        "__global__ void answer(int* x) { *x = held++; } }"
    )
    libraries = []
    for value in (1, 2):
        op = kernel_op(tmp / f"op{value}", code, sources=["op.cu", "more/op.cu"])
        op.source.write_text(
            "int More();" + op.source.read_text().replace("VALUE;", "VALUE + More();")
        )
        write(op.folder / "x.h", f"#define X {value}\n")
        write(op.folder / "more/x.h", f"#define X {value * 10}\n")
        write(op.folder / "more/op.cu", f"{LAUNCH}{code}\nint More() {{ return Launch(answer); }}")
        libraries.append(node.build(op)["path"])
    assert values(node, *libraries, *libraries) == [11, 22, 13, 24]


def test_another_checkout_and_another_node_run_what_was_compiled_once(make_node, tmp):
    op = kernel_op(tmp / "op", "__global__ void answer(int* x) { *x = 7; }")
    first, second = make_node(tmp / "first"), make_node(tmp / "second")
    for node in (first, second):
        node.env["OPKILN_SHARED"] = tmp / "tier"
    first.build(op)
    first.stop()
    copy = shutil.copytree(op.folder, tmp / "elsewhere/op")
    assert [values(node, node.build(copy)["path"]) for node in (first, second)] == [[7], [7]]
    assert first.compiles() == second.compiles() == 0


@pytest.mark.parametrize("folder", ["mine", "lib/site-packages/package"])
def test_the_sanitizer_names_the_line_of_a_bad_write(node, tmp, folder):
    code = "__global__ void answer(int* x) { x[1 << 20] = 7; }"
    for place in ("first", "second"):
        op = kernel_op(tmp / place / folder, code, cuda_flags=["-lineinfo"])
        library = node.build(op)["path"]
    command = ["compute-sanitizer", "python3", "-c", VALUES, library]
    report = run(*command, env=node.environment(), check=False).stdout
    line = op.source.read_text().splitlines().index(code) + 1
    assert f"op.cu:{line}" in report, report
    assert bytes(tmp / "first") not in Path(library).read_bytes()
