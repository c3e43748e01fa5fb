"""Libraries that write a source into a folder of their own, and start a compiler on it."""

import os
import re
import shlex
import shutil
import uuid
from pathlib import Path

import pytest

from tests.harness import PIP_CUDA, VENV, run, script, value_of, write

NVCC = PIP_CUDA / "bin/nvcc"
EXTRA = VENV.parent
# An unnamed namespace makes nvcc put a hash of the source's path into the cubin.
KERNEL = """#include <library/kernel.cuh>
namespace {{ __device__ int state; }}
__global__ void kernel(int* p) {{ *p = check(state++) + {}; }}
"""
LIBRARY = "#include <cstdio>\n__device__ inline int check(int x) { printf(__FILE__); return x; }\n"
BF16_GEMM = """
#include <deep_gemm/impls/sm90_bf16_gemm.cuh>

using namespace deep_gemm;

static void __instantiate_kernel() {
    auto ptr = reinterpret_cast<void*>(&sm90_bf16_gemm_impl<
        cute::UMMA::Major::K, cute::UMMA::Major::K, 0, 4096, 7168, 1, 128, 128, 64, 128, 128, 128,
        4, 128, 256, 1, false, 132, GemmType::Normal, false, cutlass::bfloat16_t>);
};
"""
DEEP_GEMM_FLAGS = (
    "--gpu-architecture=sm_90a -O3 --compiler-options=-O3 --ptxas-options=--register-usage-level=10"
    " -std=c++20 --compiler-options=-fPIC --compiler-options=-fconcepts --expt-relaxed-constexpr"
    " --expt-extended-lambda --diag-suppress=39,161,174,177,186,940"
    " --compiler-options=-Wno-deprecated-declarations,-Wno-abi"
)


def deep_gemm_command(nvcc, cache, source, include):
    """Writes the source as DeepGEMM does. Returns the cubin's path and DeepGEMM's shell command."""
    folder = cache / "tmp" / "-".join([str(os.getpid()), *(os.urandom(4).hex() for _ in range(3))])
    cubin = write(folder / "kernel.cu", source).with_suffix(".cubin")
    call = f"{nvcc} {folder}/kernel.cu --cubin --output-file {cubin} {DEEP_GEMM_FLAGS}"
    return cubin, f"cd {folder} && {call} --include-path {include} 2>&1"


def code_and_data_of(cubin):
    """nvcc puts its process id into the internal names of a source that exports nothing."""
    names = re.findall(r"] (\.(?:text|nv)\S*)", run("readelf", "-SW", cubin).stdout)
    assert any(name.startswith(".text") for name in names)
    return run("readelf", *(f"--hex-dump={name}" for name in names), cubin).stdout


def nvcc_of(node, tmp, module, prefix, **env):
    """Returns what the hook puts into a library's variable. The library itself needs a GPU."""
    write(tmp / "stand-ins" / module.replace(".", "/") / "__init__.py", "")
    code = f"import os, {module}; print(os.environ['{prefix}_JIT_NVCC_COMPILER'])"
    env["PYTHONPATH"] = tmp / "stand-ins"
    return node.python(code, drop_in=True, env=env).stdout.strip()


@pytest.mark.parametrize("kernel", ["small", pytest.param("bf16-gemm", marks=pytest.mark.full)])
def test_eight_ranks_of_deep_gemm_share_one_compile_with_a_second_node(make_node, tmp, kernel):
    source, include = BF16_GEMM, EXTRA / "deep-gemm/deep_gemm/include"
    if kernel == "small":
        source, include = KERNEL.format(1), tmp / "include"
        write(include / "library/kernel.cuh", LIBRARY)
    contents_of = Path.read_bytes if kernel == "small" else code_and_data_of
    served = []
    for name, compiles in (("first", 1), ("second", 0)):
        node = make_node(tmp / name)
        node.env["OPKILN_SHARED"] = tmp / "tier"
        nvcc = nvcc_of(node, tmp, "deep_gemm", "DG")
        calls = dict(deep_gemm_command(nvcc, tmp / "cache", source, include) for _ in range(8))
        for rank in [node.popen("sh", "-c", command) for command in calls.values()]:
            assert (rank.communicate()[0], rank.returncode) == ("", 0)
        assert node.compiles() == compiles
        served += map(contents_of, calls)
        if compiles:
            built = node.opkiln("log", "generated/kernel.cu").stdout
            (cubin,) = (cubin for cubin in calls if str(cubin.parent) in built)
            run("sh", "-c", calls[cubin].replace(nvcc, str(NVCC)), env=node.environment())
            plain = contents_of(cubin)
        node.stop()
    assert set(served) == {plain}


def test_generated_sources_are_told_apart_by_their_contents_and_headers(node, tmp):
    header = write(tmp / "include/library/kernel.cuh", LIBRARY)

    def cubin_of(source):
        cubin, command = deep_gemm_command(
            f"{node.program} cc {NVCC}", tmp, source, tmp / "include"
        )
        run("sh", "-c", command, env=node.environment())
        return cubin.read_bytes().replace(bytes(cubin.parent), b"FOLDER"), node.compiles()

    first, second = cubin_of(KERNEL.format(1)), cubin_of(KERNEL.format(2))
    assert first[0] != second[0]
    assert cubin_of(KERNEL.format(1)) == (first[0], 2)
    header.write_text(LIBRARY.replace("return x", "return 2 * x"))
    assert cubin_of(KERNEL.format(1))[1] == 3
    for compiles in (4, 5):
        cubin, count = cubin_of(KERNEL.format("printf(__FILE__)"))
        assert (b"FOLDER/kernel.cu" in cubin, count) == (True, compiles)


@pytest.mark.parametrize(
    ("flags", "text", "is_shared"),
    [
        ([], "#include <cassert>\nint f(int x) { assert(x); return x; }", True),
        (["-g"], "", False),
        ([], "const char* place = __FILE__;", False),
    ],
)
def test_a_generated_library_hits_unless_it_needs_its_folder(node, tmp, flags, text, is_shared):
    for name in ("tmpabcd_123", f".staging-{uuid.uuid4().hex}", "tmp.AbCdEfGh12"):
        source = write(tmp / name / "a.cpp", f'{text}\nextern "C" int value() {{ return 7; }}')
        source.parent.chmod(0o700)
        library = source.with_suffix(".so")
        node.opkiln("cc", "g++", *flags, "-shared", "-fPIC", source, "-o", library, cwd=tmp)
        assert value_of(library) == 7
        assert (bytes(source.parent) in library.read_bytes()) != is_shared
    assert node.compiles() == (1 if is_shared else 3)


@pytest.mark.parametrize(
    ("name", "mode", "flags"), [("tmp_results", 0o755, []), ("tmp.AbCdEfGh12", 0o700, ["-g"])]
)
def test_a_folder_keeps_its_name_if_a_person_made_it_or_a_debugger_needs_it(
    node, tmp, name, mode, flags
):
    source = write(tmp / name / "a.cpp", "#include <cassert>\nvoid f(int x) { assert(x); }")
    source.parent.chmod(mode)
    node.opkiln("cc", "g++", *flags, "-S", source, cwd=tmp)
    assert f'"{source}"' in (tmp / "a.s").read_text()


@pytest.mark.parametrize(
    ("module", "prefix"), [("vllm.third_party.deep_gemm", "DG"), ("deep_ep", "EP")]
)
def test_a_library_keeps_the_nvcc_that_its_user_chose(node, tmp, module, prefix):
    chosen = script(tmp / "own/nvcc", "echo chosen")
    for variable in (f"{prefix}_JIT_NVCC_COMPILER", "DJ_JIT_NVCC_COMPILER"):
        nvcc = nvcc_of(node, tmp, module, prefix, **{variable: chosen})
        assert nvcc.startswith(str(node.home))
        assert run(nvcc, "--version", env=node.environment()).stdout == "chosen\n"


TVM_FFI = '''
import sys, tvm_ffi.cpp
if sys.argv[1] == "cpu":
    source = """
        int64_t add_one(int64_t x) { TVM_FFI_ICHECK(x > 0); return x + 1; }
    """
    print(tvm_ffi.cpp.load_inline("one", cpp_sources=source, functions="add_one").add_one(41))
else:
    source = """
        __global__ void kernel(int* p) { *p = 42; }
        void launch() { kernel<<<1, 1>>>(nullptr); }
    """
    flags = ["-L" + sys.argv[2]]
    path = tvm_ffi.cpp.build_inline("two", cuda_sources=source, functions="launch", extra_ldflags=flags)
    print(42 if b"sm_80" in open(path, "rb").read() else 0)
'''


def cudart_folder(tmp):
    """pip's toolkit lacks the name that -lcudart looks for."""
    (tmp / "links").mkdir()
    (tmp / "links/libcudart.so").symlink_to(next((PIP_CUDA / "lib").glob("libcudart.so.*")))
    return tmp / "links"


@pytest.mark.python
@pytest.mark.parametrize("form", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_tvm_ffi_builds_through_the_launcher(node, tmp, form):
    env = {"TVM_FFI_CUDA_ARCH_LIST": "8.0", "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1"}
    links = cudart_folder(tmp)
    for _ in range(2):
        assert node.python(TVM_FFI, form, links, drop_in=True, env=env).stdout == "42\n"
        assert (node.compiles(), node.status()["links"]) == (1, 1)
        shutil.rmtree(tmp / ".cache/tvm-ffi")


TILELANG = """
import hashlib, tilelang, tilelang.language as T

@T.prim_func
def matmul(A: T.Tensor((256, 256), "float16"), B: T.Tensor((256, 256), "float16"),
           C: T.Tensor((256, 256), "float16")):
    with T.Kernel(2, 2, threads=128) as (bx, by):
        a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
        c = T.alloc_fragment((128, 128), "float")
        T.clear(c)
        for k in T.Pipelined(8, num_stages=2):
            T.copy(A[by * 128, k * 32], a)
            T.copy(B[k * 32, bx * 128], b)
            T.gemm(a, b, c)
        T.copy(c, C[by * 128, bx * 128])

kernel = tilelang.compile(matmul, target={"kind": "cuda", "arch": "sm_80"})
assert "mma" in kernel.get_kernel_source()
"""


@pytest.mark.full
def test_tilelang_compiles_a_kernel_once(node, tmp):
    job = write(tmp / "job.py", TILELANG)
    env = {"PYTHONPATH": EXTRA / "tilelang", "TILELANG_DISABLE_CACHE": "1"}
    for name in ("first", "second"):
        (tmp / name).mkdir()
        node.opkiln("run", "--", "python", job, env=env, cwd=tmp / name)
        (listed,) = node.opkiln("list", "--json", "tvm_kernels.cu").stdout.splitlines()
        assert '"builds":1' in listed
    assert '"outcome":"hit"' in listed


SGLANG = """
import torch
torch.cuda.get_device_capability = lambda *_: (9, 0)
from sglang.kernels.jit.utils import load_jit
module = load_jit("add_constant", "1", cuda_files=["elementwise/add_constant.cuh"],
                  cuda_wrappers=[("add_constant", "add_constant<1>")])
assert module.add_constant
"""


@pytest.mark.full
def test_sglang_compiles_and_links_a_kernel_once(node, tmp):
    site = tmp / "site-packages"
    site.symlink_to(EXTRA / "sglang")
    env = {
        "PYTHONPATH": f"{site}:{EXTRA / 'sglang-needs'}",
        "LIBRARY_PATH": cudart_folder(tmp),
        "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    }
    for _ in range(2):
        node.python(SGLANG, drop_in=True, env={**env, "SGLANG_JIT_FORCE_RECOMPILE": "1"})
        assert (node.compiles(), node.status()["links"]) == (1, 1)
    assert node.status()["hits"] == 2
    # Its own cache has the same keys without opkiln.
    node.python(SGLANG, env={**env, "SGLANG_CRASH_ON_JIT_COMPILE": "1"})


@pytest.mark.python
def test_aiters_builder_gets_the_launcher_in_its_ninja_file(node, tmp):
    """aiter is on no package index. Its builder is a copy of torch's, and writes its file alike."""
    body = "def _maybe_write(filename, new_content):\n    open(filename, 'w').write(new_content)\n"
    write(tmp / "site/aiter/jit/utils/cpp_extension.py", body)
    write(tmp / "k.hip", "#include <hip/hip_runtime.h>\n__global__ void k() {}\n")
    text = (
        "ninja_required_version = 1.3\ncxx = c++\nnvcc = /usr/bin/hipcc\n"
        "rule hip\n  command = $nvcc --offload-arch=gfx90a -fPIC -c $in -o $out\n"
        "rule link\n  command = $cxx @$out.rsp -shared -o $out\n"
        "  rspfile = $out.rsp\n  rspfile_content = $in\n"
        "build k.o: hip k.hip\nbuild k.so: link k.o\n"
    )
    code = (
        "import sys, aiter.jit.utils.cpp_extension as e; e._maybe_write('build.ninja', sys.argv[1])"
    )
    node.python(code, text, drop_in=True, env={"PYTHONPATH": tmp / "site"}, cwd=tmp)
    for _ in range(2):
        run("sh", "-c", "ninja -t clean && ninja", cwd=tmp, env=node.environment())
        assert (node.compiles(), node.status()["links"]) == (1, 1)


@pytest.mark.full
def test_flashinfer_finds_its_cubins_where_it_would_without_opkiln(node, tmp):
    code = "from flashinfer.jit import env; print(env.FLASHINFER_CUBIN_DIR, env.FLASHINFER_JIT_DIR)"
    env = {"PYTHONPATH": EXTRA / "flashinfer", "FLASHINFER_CUDA_ARCH_LIST": "8.0"}
    for more in (
        {},
        {"FLASHINFER_CUBIN_DIR": tmp / "own"},
        {"FLASHINFER_WORKSPACE_BASE": tmp / "w"},
    ):
        plain, served = (
            shlex.split(node.python(code, drop_in=drop_in, env=env | more).stdout)[-2:]
            for drop_in in (False, True)
        )
        assert served[0] == plain[0]
        assert Path(served[1]).is_relative_to(more.get("FLASHINFER_WORKSPACE_BASE", node.home))
