"""`opkiln cc`, by hand and under the build systems that call it."""

import shutil
import sys
import zipfile

import pytest

from tests.e2e.test_gpu_targets import AMPERE_ONLY, gpu_code
from tests.e2e.test_headers import INCLUDE, TORCH
from tests.harness import PIP_CUDA, SITE, VENV, run, script, value_of, wait_for, write

NVCC = PIP_CUDA / "bin/nvcc"
WARNS = '#include "value.h"\nextern "C" int value() { int idle; return VALUE; }\n'


def files_of(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mode) for path in folder.iterdir()}


@pytest.mark.parametrize("compiler", ["g++", "g++-16", "clang++-22"])
@pytest.mark.parametrize(
    "outputs",
    [["-o", "out/a b.o", "-MD"], ["-MMD", "-MP", "-MF", "out/deps", "-MT", "t", "-o", "out/x.o"]],
)
def test_it_writes_what_the_compiler_would_and_then_hits(node, tmp, compiler, outputs):
    write(tmp / "src/a.cpp", WARNS)
    header = write(tmp / "src/value.h", "#define VALUE 1\n")
    command = [compiler, "-Wall", "-O2", "-g", "-c", "src/a.cpp", *outputs]

    def build(*launcher):
        shutil.rmtree(tmp / "out", ignore_errors=True)
        (tmp / "out").mkdir()
        done = run(*launcher, *command, cwd=tmp, env=node.environment({"LANG": "C.UTF-8"}))
        return done.stdout, done.stderr, files_of(tmp / "out")

    plain = build()
    assert "idle" in plain[1]
    assert build(node.program, "cc") == plain
    node.stop()
    assert build(node.program, "cc") == plain
    assert (node.compiles(), node.status()["hits"]) == (0, 1)
    header.write_text("#define VALUE 2\n")
    assert build(node.program, "cc") == build() != plain


@pytest.mark.parametrize(
    ("args", "made"),
    [
        (["-shared", "a.cpp", "-o", "a.so"], {"a.so"}),
        (["-c", "a.cpp", "b.cpp"], {"a.o", "b.o"}),
        (["-c", "a.cpp", "--coverage"], {"a.o", "a.gcno"}),
        (["-c", "a.cpp", "-fstack-usage"], {"a.o", "a.su"}),
        (["-c", "a.cpp", "-Wa,-al=listing"], {"a.o", "listing"}),
        (["-c", "@flags"], {"a.o"}),
    ],
)
def test_a_call_that_cannot_be_cached_runs_plainly(node, tmp, args, made):
    inputs = {
        write(tmp / "work" / name, text).name
        for name, text in [("a.cpp", "int a() { return 1; }"), ("b.cpp", ""), ("flags", "a.cpp")]
    }
    for _ in range(2):
        assert node.opkiln("cc", "g++", *args, cwd=tmp / "work").stderr == ""
        assert set(files_of(tmp / "work")) - inputs == made
        for name in made:
            (tmp / "work" / name).unlink()


def test_an_error_is_shown_once_and_a_broken_home_stops_nothing(node, tmp):
    write(tmp / "a.cpp", "int a = undeclared;")
    done = node.opkiln("cc", "g++", "-c", "a.cpp", cwd=tmp, check=False)
    assert (done.returncode, done.stderr.count("error:"), (tmp / "a.o").exists()) == (1, 1, False)
    write(tmp / "a.cpp", "int a;")
    node.opkiln("cc", "g++", "-c", "a.cpp", cwd=tmp, env={"OPKILN_HOME": "/proc/nowhere"})
    assert (tmp / "a.o").exists()
    assert node.opkiln("cc", "no-such-compiler", "-c", "a.cpp", check=False).returncode == 127


def test_it_keeps_a_source_and_a_temporary_path_in_a_macro(node, tmp):
    source = write(tmp / "a.cpp", "const char* data = DATA;")
    for name in ("pip-build-env-aaaa", "pip-build-env-bbbb"):
        command = ["cc", "g++", f"-I{tmp}/{name}/include", f'-DDATA="{tmp}/{name}/x"', "-c", source]
        node.opkiln(*command, cwd=tmp)
        assert name.encode() in (tmp / "a.o").read_bytes()
    assert "same as output" in node.opkiln(*command, "-o", "a.cpp", cwd=tmp, check=False).stderr
    assert source.read_text().startswith("const")


def test_a_compiler_that_goes_through_the_launcher_serves_an_op(node, op, tmp):
    node.env["CXX"] = script(tmp / "c++", f'exec {node.program} cc g++ "$@"')
    assert node.value(op) == 1
    assert node.build(op)["outcome"] == "hit"


def test_it_shares_precompiled_headers_and_lists_their_files_as_dependencies(node, tmp):
    write(tmp / "torch/torch/extension.h", TORCH)
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")

    def build(name, *launcher):
        source = write(tmp / f"{name}.cpp", INCLUDE + "int f() { return scaled(1); }")
        run(
            *launcher,
            "g++",
            f"-I{tmp}/torch",
            f"-DTORCH_EXTENSION_NAME={name}",
            "-MD",
            "-c",
            source,
            cwd=tmp,
            env=node.environment(),
        )
        return (tmp / f"{name}.o").read_bytes(), (tmp / f"{name}.d").read_text()

    build("first", node.program, "cc")
    wait_for(lambda: node.status()["headers"] and not node.status()["background"], "the header")
    assert build("second", node.program, "cc") == build("second")
    assert node.status()["compiles_with_header"] == 1


def test_cmake_builds_cxx_and_cuda_through_it(node, tmp):
    write(tmp / "src/a.cpp", WARNS)
    header = write(tmp / "src/value.h", "#define VALUE 1\n")
    write(tmp / "src/k.cu", "__global__ void k() {}")
    write(
        tmp / "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 4.4)\nproject(p CXX CUDA)\nadd_library(a SHARED a.cpp)\nadd_library(k OBJECT k.cu)\n",
    )
    options = [
        f"-DCMAKE_{language}_COMPILER_LAUNCHER={node.program};cc" for language in ("CXX", "CUDA")
    ]
    options += [
        f"-DCMAKE_CUDA_COMPILER={NVCC}",
        "-DCMAKE_CUDA_ARCHITECTURES=80",
        f"-DCMAKE_CUDA_FLAGS=-L{PIP_CUDA}/lib",
    ]
    run(
        "cmake", "-S", tmp / "src", "-B", tmp / "build", "-GNinja", *options, env=node.environment()
    )

    def build(*args):
        run("cmake", "--build", tmp / "build", *args, env=node.environment())
        return value_of(tmp / "build/liba.so"), node.compiles()

    assert build() == (1, 2)
    assert build("--clean-first") == (1, 2)
    header.write_text("#define VALUE 2\n")
    assert build() == (2, 3)


GENCODES = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (75, 80, 90)]


def test_gpu_targets_are_narrowed_only_on_request(node, tmp):
    write(tmp / "k.cu", "__global__ void k() {}")
    command = [node.program, "cc", NVCC, *GENCODES, "-c", "k.cu", "-o", "k.o"]
    run(*command, cwd=tmp, env=node.environment())
    assert gpu_code(tmp / "k.o") == ["sm_75.cubin", "sm_80.cubin", "sm_90.cubin"]
    assert node.opkiln("run", "--gpu", "sm_80", "--", *command, cwd=tmp).stderr == ""
    assert gpu_code(tmp / "k.o") == ["sm_80.cubin"]


def test_a_failure_for_some_architectures_names_them_and_the_list_that_works(node, tmp):
    write(tmp / "k.cu", AMPERE_ONLY)
    done = node.opkiln(
        "cc",
        NVCC,
        *GENCODES,
        "-gencode=arch=compute_90,code=compute_90",
        "-c",
        "k.cu",
        cwd=tmp,
        check=False,
    )
    assert done.returncode != 0
    assert "__reduce_add_sync" in done.stderr
    assert (
        'fails for sm_75 only. It compiles with TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX"' in done.stderr
    )


SETUP = """import sys
sys.path.append("{site}")
import setuptools, helper
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
extension = CUDAExtension("thing", ["a.cpp", "k.cu"], include_dirs=[helper.__path__[0]], libraries=[], extra_link_args=["-L{links}"])
setuptools.setup(name="thing", version="1", py_modules=[], ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""


@pytest.mark.python
@pytest.mark.parametrize("isolated", [False, True])
def test_a_setup_py_builds_through_it_and_hits_once_its_build_folder_is_gone(node, tmp, isolated):
    # Under isolation, this package's header lies in a folder of a new name each time, as torch's do.
    with zipfile.ZipFile(write(tmp / "wheels/helper-1-py3-none-any.whl", ""), "w") as wheel:
        wheel.writestr("helper/__init__.py", "")
        wheel.writestr("helper/value.h", "#define VALUE 7\nconst char* place = __FILE__;\n")
        wheel.writestr(
            "helper-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1\n"
        )
        wheel.writestr(
            "helper-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("helper-1.dist-info/RECORD", "")
    if not isolated:
        zipfile.ZipFile(wheel.filename).extractall(tmp / "site")
        node.env["PYTHONPATH"] = tmp / "site"
    project = write(tmp / "thing/setup.py", SETUP.format(site=SITE, links=tmp / "links")).parent
    write(
        project / "pyproject.toml",
        '[build-system]\nrequires = ["helper"]\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    )
    write(
        project / "backend.py",
        f"import sys\nsys.path.append('{SITE}')\nimport _distutils_hack\n_distutils_hack.add_shim()\nfrom setuptools.build_meta import *\n",
    )
    write(project / "a.cpp", WARNS)
    write(project / "k.cu", "__global__ void k() {}")
    (tmp / "links").mkdir()
    (tmp / "links/libcudart.so").symlink_to(next((PIP_CUDA / "lib").glob("libcudart.so.*")))
    pip = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-index",
        "--no-cache-dir",
        "-f",
        tmp / "wheels",
        "-w",
        tmp / "out",
        project,
    ]
    for hits in (0, 3):
        shutil.rmtree(project / "build", ignore_errors=True)
        node.opkiln(
            "run", "--gpu", "sm_80", "--", *pip, *([] if isolated else ["--no-build-isolation"])
        )
        assert (node.compiles(), node.status()["links"], node.status()["hits"]) == (2, 1, hits)
        assert gpu_code(next(project.glob("build/lib*/thing*.so"))) == ["sm_80.cubin"]


@pytest.mark.full
def test_a_flashinfer_kernel_builds_through_it_on_the_nodes_own_disk(node, tmp):
    code = """if True:
        from flashinfer.jit.quantization import gen_quantization_module
        module = gen_quantization_module()
        module.write_ninja()
        import subprocess
        objects = [line.split()[1].rstrip(":") for line in open(module.ninja_path) if line.startswith("build ") and "compile" in line]
        subprocess.run(["ninja", "-C", module.ninja_path.parent, *objects], check=True)
        print(len(objects), module.ninja_path.parent)"""
    env = {"PYTHONPATH": VENV.parent / "flashinfer", "FLASHINFER_CUDA_ARCH_LIST": "8.0"}
    for round_number in range(2):
        count, folder = node.python(code, drop_in=True, env=env).stdout.splitlines()[-1].split()
        assert folder.startswith(str(node.home))
        assert (node.compiles(), node.status()["hits"]) == (int(count), round_number * int(count))
        shutil.rmtree(folder)


def linked_value(tmp, name):
    run("g++", "-shared", name, "-o", "a.so", cwd=tmp)
    return value_of(tmp / "a.so")


@pytest.mark.parametrize("values", [(1, 2, 3), (1, 1, 3)])
def test_overlapping_calls_in_two_of_pips_environments_get_their_own_headers(
    node, tmp, gate, values
):
    write(tmp / "a.cpp", WARNS)

    def start(name, value):
        header = write(tmp / f"pip-build-env-{name * 2}/value.h", f"#define VALUE {value}\n")
        command = [gate.compiler, "-fPIC", f"-I{header.parent}", "-c", "a.cpp"]
        return node.popen(node.program, "cc", *command, "-o", header.with_name("a.o"), cwd=tmp)

    calls = [start("aaaa", values[0])]
    gate.wait()
    calls.append(start("bbbb", values[1]))
    wait_for(lambda: len(node.status()["builds"]) == 2, "the second call")
    gate.open()
    for call in calls:
        call.communicate()
    # A result that was joined must not vouch for a third folder by the second one's files.
    for name, value in (("bbbb", values[1]), ("cccc", values[2])):
        start(name, value).communicate()
    objects = sorted(tmp.glob("pip-build-env-*/a.o"))
    assert tuple(linked_value(tmp, path) for path in objects) == values
    assert node.compiles() == len(set(values))


def test_a_fetched_object_is_checked_against_each_of_pips_environments(make_node, tmp):
    write(tmp / "a.cpp", WARNS)
    first, second = make_node(tmp / "first"), make_node(tmp / "second")
    for node, name, value in ((first, "aaaa", 1), (second, "bbbb", 1), (second, "cccc", 2)):
        header = write(tmp / f"pip-build-env-{name * 2}/value.h", f"#define VALUE {value}\n")
        command = ["g++", "-fPIC", f"-I{header.parent}", "-c", "a.cpp"]
        node.opkiln("cc", *command, cwd=tmp, env={"OPKILN_SHARED": tmp / "tier"})
        assert linked_value(tmp, "a.o") == value
        assert node.compiles() == (name != "bbbb")
        node.stop()


def test_an_output_that_is_a_link_is_treated_as_the_compiler_does(node, tmp):
    write(tmp / "a.cpp", "int a;")
    kept = write(tmp / "kept", "not an object")
    (tmp / "a.o").symlink_to(kept)
    node.opkiln("cc", "g++", "-c", "a.cpp", cwd=tmp)
    assert (kept.read_bytes(), (tmp / "a.o").is_symlink()) == (b"not an object", False)
