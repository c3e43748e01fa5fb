"""Scripts that stand in front of nvcc and hipcc."""

import re
import shutil

import pytest

from tests.e2e.test_gpu_targets import gpu_code
from tests.harness import NVCC_CLANG, PIP_CUDA, VENV, Op, script, write

NVCC = PIP_CUDA / "bin/nvcc"


@pytest.fixture
def other_cuda(tmp):
    """A second toolkit, whose cuda.h gives the version 7."""
    root = tmp / "other"
    for folder in ("bin", "include"):
        (root / folder).mkdir(parents=True)
        for path in (PIP_CUDA / folder).iterdir():
            if path.name not in ("nvcc", "cuda.h"):
                (root / folder / path.name).symlink_to(path)
    for folder in ("lib", "nvvm"):
        (root / folder).symlink_to(PIP_CUDA / folder)
    shutil.copy(NVCC, root / "bin")
    write(root / "include/cuda.h", "#define CUDA_VERSION 7\n")
    return root


@pytest.fixture
def op(tmp):
    """Its value is 77 if both its GPU code and its host code saw the other toolkit."""
    body = "#include <cuda.h>\nint host();\n#define VALUE CUDA_VERSION * 10 + host()"
    op = Op(tmp / "op", body, "op.cu", sources=["op.cu", "host.cc"])
    write(op.folder / "host.cc", "#include <cuda.h>\nint host() { return CUDA_VERSION; }\n")
    return op


def system_folders(command):
    return re.findall(r"-isystem (\S+)", command)


@pytest.mark.parametrize("named_by", ["both variables", "PYTORCH_NVCC", "PATH", "CUDA_HOME"])
def test_all_sources_get_the_toolkit_behind_a_wrapper(node, op, tmp, other_cuda, named_by):
    wrapper = script(tmp / "site/bin/nvcc", f'exec {other_cuda}/bin/nvcc "$@"')
    write(tmp / "site/include/cuda.h", "#error this lies beside the wrapper\n")
    node.env.update(CUDA_HOME=None, VIRTUAL_ENV=VENV)
    env = {
        "both variables": {"PYTORCH_NVCC": wrapper, "CUDA_HOME": other_cuda},
        "PYTORCH_NVCC": {"PYTORCH_NVCC": wrapper},
        "PATH": {"PATH": f"{wrapper.parent}:{node.env['PATH']}"},
        "CUDA_HOME": {"CUDA_HOME": tmp / "site"},
    }[named_by]
    assert node.value(op, "--gpu", "sm_80", env=env) == 77
    assert node.commands(op, "--gpu", "sm_80", env=env)[0].startswith(f"{wrapper} ")


def test_cuda_home_gives_the_headers_whatever_pytorch_nvcc_names(node, op, other_cuda):
    env = {"PYTORCH_NVCC": NVCC, "CUDA_HOME": other_cuda}
    gpu, host, _ = node.commands(op, "--gpu", "sm_80", env=env)
    assert gpu.startswith(f"{NVCC} ")
    assert system_folders(gpu)[0] == system_folders(host)[0] == f"{other_cuda}/include"


@pytest.mark.parametrize("named_by", ["PYTORCH_NVCC", "PATH"])
def test_a_wrapper_of_hipcc_is_not_taken_for_rocm(node, tmp, named_by):
    wrapper = script(
        tmp / "site/bin/hipcc", 'echo "$ROCM_PATH" | grep site || exec /usr/bin/hipcc "$@"'
    )
    write(tmp / "site/include/hip/hip_version.h", "#error this lies beside the wrapper\n")
    op = Op(tmp / "op", "#include <hip/hip_version.h>\n#define VALUE 1", "op.hip")
    path = f"{wrapper.parent}:{node.env['PATH']}"
    env = {"PATH": path} if named_by == "PATH" else {"PYTORCH_NVCC": wrapper}
    assert node.value(op, "--gpu", "gfx90a", env=env) == 1


def test_the_launcher_narrows_for_a_wrapper_in_any_folder(node, tmp):
    wrapper = script(tmp / "wrappers/nvcc", f'exec {NVCC} "$@"')
    write(tmp / "k.cu", "__global__ void k() {}")
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (75, 80)]
    command = [node.program, "cc", wrapper, *targets, "-c", "k.cu"]
    node.opkiln("run", "--gpu", "sm_80", "--", *command, cwd=tmp)
    assert gpu_code(tmp / "k.o") == ["sm_80.cubin"]


@pytest.mark.parametrize("host", ["g++", NVCC_CLANG])
@pytest.mark.parametrize("named_by", ["flag", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "wrapper"])
def test_the_launcher_gives_gccs_options_to_gcc_alone(node, tmp, host, named_by):
    tell = 'case "$*" in *ggc-min-heapsize*) echo tuned for gcc >&2;; esac'
    named = script(tmp / "host/c++", f'{tell}\nexec {host} "$@"')
    write(tmp / "k.cu", "__global__ void k() {}")
    nvcc, flags, env = NVCC, [], {}
    if named_by == "flag":
        flags = ["-ccbin", "host/c++"]
    elif named_by == "wrapper":
        nvcc = script(tmp / "wrappers/nvcc", f'exec {NVCC} -ccbin {named} "$@"')
    else:
        env = {named_by: named if named_by == "NVCC_CCBIN" else f"-ccbin {named}"}
    # An include folder of this name marks a compile that is large enough to be tuned.
    done = node.opkiln("cc", nvcc, *flags, "-Icutlass", "-c", "k.cu", cwd=tmp, env=env)
    assert ("tuned for gcc" in done.stderr) == (host == "g++")


def test_an_op_gives_gccs_options_to_gcc_alone(node, tmp):
    wrapper = script(tmp / "wrappers/nvcc", f'exec {NVCC} "$@" -ccbin {NVCC_CLANG}')
    op = Op(tmp / "op", "#ifdef __clang__\n#define VALUE 1\n#endif", "op.cu")
    assert node.value(op, "--gpu", "sm_80", env={"PYTORCH_NVCC": wrapper}) == 1


def test_a_relative_host_compiler_starts_at_the_ops_folder(node, tmp):
    op = Op(tmp / "op", source="op.cu", cuda_flags=["-ccbin", "host/c++"])
    host = script(op.folder / "host/c++", 'exec g++ "$@"')
    assert f"-ccbin {host} " in node.commands(op, "--gpu", "sm_80")[0]
