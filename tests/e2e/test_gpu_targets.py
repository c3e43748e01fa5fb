"""Real nvcc and hipcc, for GPUs that are named or that a stand-in NVML reports."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.harness import PIP_CUDA, TOOLS, VENV, Op, answer_of, run, script, write

MIXED_LIST = "5.2 6.0 6.1 7.0 7.5 8.0 8.6 9.0+PTX"
HALF = """
#include <cuda_fp16.h>
__global__ void subtract(__half* x) { x[0] = __hsub(x[0], x[1]); }
#define VALUE 1
"""
AMPERE_ONLY = """
__global__ void add(unsigned* x) { x[0] = __reduce_add_sync(~0u, x[1]); }
#define VALUE 1
"""


def gpu_code(library):
    listing = run(PIP_CUDA / "bin/cuobjdump", "--list-elf", "--list-ptx", library).stdout
    return sorted(set(re.findall(r"sm_\w+\.(?:cubin|ptx)", listing)))


def give_gpus(node, tmp, gpus):
    shutil.copytree(TOOLS / "nvml", tmp / "driver", dirs_exist_ok=True)
    write(tmp / "driver/gpus", gpus)
    node.env["LD_LIBRARY_PATH"] = tmp / "driver"


@pytest.fixture
def op(tmp):
    return Op(tmp / "op", HALF, "op.cu")


@pytest.mark.parametrize("kernel", [HALF, AMPERE_ONLY], ids=["half", "ampere only"])
def test_a_mixed_list_builds_for_the_gpu_alone(node, op, kernel):
    op.set_body(kernel)
    done = node.opkiln("build", op, "--gpu", "sm_80", env={"TORCH_CUDA_ARCH_LIST": MIXED_LIST})
    assert gpu_code(done.stdout.strip()) == ["sm_80.cubin"]
    assert "dropped sm_52, sm_60, sm_61, sm_70" in done.stderr
    assert "dropped sm_75, sm_86, sm_90, compute_90" in done.stderr


def test_the_whole_list_on_request_down_to_the_ops_minimum(node, op):
    op.set_body(AMPERE_ONLY)
    node.env.update(TORCH_CUDA_ARCH_LIST="7.5 8.0 9.0a 12.0+PTX", OPKILN_KEEP_ARCH_LIST=1)
    assert "__reduce_add_sync" in node.error(op, "--gpu", "sm_80").split("Full log")[0]
    op.set(min_cuda_arch="8.0")
    code = gpu_code(node.build(op, "--gpu", "sm_80")["path"])
    assert code == ["sm_120.cubin", "sm_120.ptx", "sm_80.cubin", "sm_90a.cubin"]


def test_explicit_flags_are_narrowed_and_native_reaches_the_host_compiler(node, op):
    gencode = [
        "-gencode",
        "arch=compute_70,code=sm_70",
        "-gencode=arch=compute_80,code=[sm_80,sm_86]",
    ]
    op.set(cuda_flags=[*gencode, "-Xcompiler", "-O2,-march=native", ""])
    op.set_body(HALF + "#if !defined(__AVX2__) || !defined(__AVX256__)\n#error\n#endif")
    assert gpu_code(node.build(op, "--gpu", "sm_89", "--cpu", "haswell")["path"]) == ["sm_86.cubin"]


def test_ranks_share_a_build_for_the_nodes_gpus_and_a_hit_starts_nothing(node, op, tmp):
    give_gpus(node, tmp, "13000 8.0 9.0")
    ranks = [node.start_build(op, env={"CUDA_VISIBLE_DEVICES": device}) for device in (0, 1)]
    (library,) = {answer_of(rank)["path"] for rank in ranks}
    assert (gpu_code(library), node.compiles()) == (["sm_80.cubin", "sm_90.cubin"], 1)
    started = node.commands_started()
    (tmp / "driver/gpus").unlink()  # A second probe would find no GPU.
    assert node.build(op)["outcome"] == "hit"
    assert node.commands_started() == started


def test_other_gpus_rebuild_gpu_ops_alone(node, op, tmp):
    cpu_op = Op(tmp / "cpu")
    give_gpus(node, tmp, "13000 8.0")
    first = [node.build(each) for each in (op, cpu_op)]
    node.stop()
    give_gpus(node, tmp, "13010 8.0 8.0")
    assert node.build(op) == {**first[0], "outcome": "hit"}
    node.stop()
    give_gpus(node, tmp, "13000 9.0")
    assert gpu_code(node.build(op)["path"]) == ["sm_90.cubin"]
    assert node.build(cpu_op) == {**first[1], "outcome": "hit"}


def test_the_request_carries_the_gpus_that_the_daemon_may_not_see(node, op, tmp):
    give_gpus(node, tmp, "13000 denied denied")
    assert "name one with --gpu" in node.error(op).lower()
    # Now the client may see one, and the daemon knows only what it saw before.
    give_gpus(node, tmp, "13000 denied 8.6")
    assert gpu_code(node.build(op)["path"]) == ["sm_86.cubin"]


def test_a_login_node_builds_for_a_compute_node(node, make_node, op, tmp):
    compute = make_node(tmp / "compute")
    give_gpus(compute, tmp, "13000 10.0")
    target = write(tmp / "node.json", compute.opkiln("fingerprint").stdout)
    assert json.loads(target.read_text())["accelerators"]["driver_cuda"] == "13.0"
    assert gpu_code(node.build(op, "--target", target)["path"]) == ["sm_100.cubin"]


def test_hipcc_builds_for_amd_on_a_machine_that_also_has_nvcc(node, tmp):
    kernel = "#include <hip/hip_runtime.h>\n__global__ void one(int* x) { *x = 1; }\n"
    op = Op(tmp / "op", kernel + "#ifdef __DISABLE_CUDA__\n#define VALUE 1\n#endif", "op.cu")
    op.set(hip_flags=["-march=native"])
    node.env.update(PATH=f"{PIP_CUDA}/bin:{node.env['PATH']}", PYTORCH_ROCM_ARCH="gfx908;gfx90a")
    library = Path(node.build(op, "--gpu", "gfx90a")["path"])
    assert set(re.findall(rb"amdhsa--(gfx\w+)", library.read_bytes())) == {b"gfx90a"}
    assert "cannot build for gfx1299" in node.error(op, "--gpu", "gfx1299")


def test_nvcc_gets_the_cxx_compiler_unless_another_is_named(node, op):
    def host(**env):
        command = shlex.split(node.commands(op, "--gpu", "sm_80", env=env)[0])
        assert command.count("-ccbin") == 1
        return command[command.index("-ccbin") + 1]

    assert host(CXX="ccache g++-11") == "/usr/bin/g++-11"
    assert host(CXX="g++-11", CC="gcc") == "/usr/bin/gcc"
    assert host(NVCC_PREPEND_FLAGS="-ccbin g++-11") == "/usr/bin/g++-11"
    op.set(cuda_flags=["-ccbin=g++-11"])
    assert host(CC="gcc") == "/usr/bin/g++-11"


def test_pip_and_conda_layouts_are_found(node, op, tmp):
    conda = tmp / "conda"
    write(conda / "include/answer.h", 'extern "C" int answer();')
    source = write(tmp / "answer.c", "int answer(void) { return 42; }")
    (conda / "lib").mkdir()
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libanswer.so.3",
        source,
        "-o",
        conda / "lib/libanswer.so.3",
    )
    op.set_body("#include <answer.h>\n#define VALUE answer()")
    op.set(libraries=["answer", "cublas"])
    node.env.update(CUDA_HOME=None, VIRTUAL_ENV=VENV, CONDA_PREFIX=conda)
    assert node.value(op, "--gpu", "sm_80") == 42
    compile_command, link_command = node.commands(op, "--gpu", "sm_80")
    assert compile_command.startswith(str(PIP_CUDA / "bin/nvcc"))
    assert f"{PIP_CUDA}/lib/libcublas.so.13" in link_command


@pytest.mark.parametrize(
    ("args", "keys", "env", "message"),
    [
        ([], {}, {}, r"no NVIDIA GPU, and no target was named. Name one with --gpu sm_80"),
        ([], {"backend": "rocm"}, {}, r"no AMD GPU.*--gpu gfx90a"),
        (["--gpu", "sm_70"], {}, {}, r"\(sm_70\) is too old for CUDA 13.\d.*older toolkit"),
        (["--gpu", "sm_150"], {}, {}, r"\(sm_150\) is too new for CUDA 13.\d.*newer toolkit"),
        (
            ["--gpu", "sm_75"],
            {"min_cuda_arch": "8.0"},
            {},
            r"too old for this op, whose min_cuda_arch is 8.0",
        ),
        (["--gpu", "gfx90a"], {"backend": "cuda"}, {}, r"cannot build for gfx90a"),
        (["--gpu", "sm_80"], {"cuda_flags": ["-rdc=true"]}, {}, r"needs a device link"),
        (["--gpu", "a100"], {}, {}, r"'a100' is no GPU architecture"),
        (["--gpu", "sm_80"], {"backend": "cpu"}, {}, r"op.cu is GPU code"),
        (["--gpu", "sm_80"], {}, {"TORCH_CUDA_ARCH_LIST": "8"}, r"TORCH_CUDA_ARCH_LIST has '8'"),
        (
            ["--gpu", "sm_80"],
            {},
            {"CUDA_HOME": "/none"},
            r"CUDA_HOME is /none, and there is no /none/bin/nvcc",
        ),
        (
            ["--gpu", "sm_80"],
            {},
            {"CXX": "g++ -U__GNUC__ -D__GNUC__=99"},
            r"rejects the host compiler.*unsupported GNU version",
        ),
    ],
)
def test_errors_come_before_compiling_and_doctor_finds_the_same(node, op, args, keys, env, message):
    op.set(**keys)
    assert re.search(message, node.error(op, *args, env=env))
    assert node.compiles() == 0
    doctor = node.opkiln("doctor", op, *args, env={**env, "PATH": "/usr/bin"}, check=False)
    assert doctor.returncode == 1
    assert re.search(message, doctor.stdout + doctor.stderr)


def test_a_driver_older_than_the_toolkit(node, op, tmp):
    give_gpus(node, tmp, "12040 8.0")
    assert "the driver runs CUDA up to 12.4" in node.error(op)


def test_a_toolkit_of_another_major_version_than_torchs(node, op, tmp):
    script(tmp / "cuda12/bin/nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'")
    op.set(torch=True)
    error = node.error(op, "--gpu", "sm_80", env={"CUDA_HOME": tmp / "cuda12"})
    assert re.search(
        r"is CUDA 12.4, and the torch in \S+ was built with CUDA 13.*Set CUDA_HOME", error
    )
    # One that merely comes first on PATH gives way to one that fits.
    env = {"CUDA_HOME": None, "PATH": f"{tmp}/cuda12/bin:{node.env['PATH']}"}
    assert node.commands(op, "--gpu", "sm_80", env=env)[0].startswith(str(PIP_CUDA))


def test_doctor_prints_a_table(node, op, tmp):
    give_gpus(node, tmp, "13000 8.0 8.0")
    rows = {
        line.split()[0]: line.split(None, 2)[1:]
        for line in node.opkiln("doctor", op).stdout.splitlines()
    }
    assert rows["GPUs"] == ["ok", "2 x Stand-in 8.0 (sm_80), driver 580.1"]
    assert rows["op"] == ["ok", "op can be built: 1 source, for sm_80"]
    assert {rows[name][0] for name in ("home", "CPU", "compiler", "torch", "CUDA", "ROCm")} == {
        "ok"
    }


def test_host_code_needs_no_nvcc_and_openmp_and_the_ops_own_libraries_load(node, tmp):
    (tmp / "runtime").mkdir()
    for name in ("include", "lib"):
        (tmp / "runtime" / name).symlink_to(PIP_CUDA / name)
    body = '#include <cuda_runtime_api.h>\n#include <omp.h>\nextern "C" int own();\n#define VALUE own() + !omp_get_max_threads()'
    op = Op(
        tmp / "op",
        body,
        backend="cuda",
        cxx_flags=["-fopenmp"],
        link_flags=["-Llib"],
        libraries=["own"],
    )
    source = write(op.folder / "lib/own.c", "int own(void) { return 3; }")
    run("gcc", "-shared", source, "-o", op.folder / "lib/libown.so")
    assert node.value(op, env={"CUDA_HOME": tmp / "runtime"}) == 3


def test_pytorch_nvcc_may_have_a_cache_before_it_and_flags_after(node, op):
    env = {"PYTORCH_NVCC": f"ccache {PIP_CUDA}/bin/nvcc -DNAMED", "CUDA_HOME": None}
    command = node.commands(op, "--gpu", "sm_80", env=env)[0].split()
    assert command[0] == f"{PIP_CUDA}/bin/nvcc"
    assert "-DNAMED" in command


@pytest.mark.parametrize("home", ["a,home", "a$home"])
def test_a_home_in_which_nvcc_cannot_work_is_named_and_spares_the_launcher(
    make_node, op, tmp, home
):
    node = make_node(tmp / home)
    assert "set OPKILN_HOME to a path without" in node.error(op, "--gpu", "sm_80")
    node.opkiln("cc", PIP_CUDA / "bin/nvcc", "-arch=sm_80", "-c", op.source, cwd=tmp)
    assert "sm_80.cubin" in gpu_code(tmp / "op.o")
