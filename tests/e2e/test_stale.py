"""Build, change one thing, build again: for each compiler, and each way of tracing it."""

import mmap
import os
import shutil

import pytest

from tests.harness import PIP_CUDA, TOOLS, Op, run, script, write

TOOLCHAINS = {
    "g++": ("op.cc", [], {}),
    "g++-16": ("op.cc", [], {"CXX": "g++-16"}),
    "clang": ("op.cc", [], {"CXX": "clang++-22"}),
    "nvcc": ("op.cu", ["--gpu", "sm_80"], {}),
    "hipcc": ("op.hip", ["--gpu", "gfx90a"], {}),
}


class Story:
    def __init__(self, node, tmp, toolchain):
        self.node, self.toolchain = node, toolchain
        source, self.args, env = TOOLCHAINS[toolchain]
        node.env.update(env)
        self.op = Op(tmp / "op", '#include "value.h"', source, include_dirs=["first", "second"])
        self.folder = self.op.folder
        self.header = self.op.header("second/value.h", 1)

    def flags(self, *flags):
        self.op.set(cxx_flags=flags, cuda_flags=flags, hip_flags=flags)

    def expect(self, value, compiles=1, **options):
        """Builds, and then asks again, which must be a hit."""
        before = self.node.compiles() if self.node.statuses() else 0
        assert self.node.value(self.op, *self.args, **options) == value
        assert self.node.build(self.op, *self.args, **options)["outcome"] == "hit"
        assert self.node.compiles() - before == compiles


@pytest.fixture(
    params=[
        *TOOLCHAINS,
        "g++-16 without ptrace",
        *(
            pytest.param(f"{name} without ptrace", marks=pytest.mark.full)
            for name in ("g++", "clang", "nvcc", "hipcc")
        ),
    ]
)
def story(request, node, tmp):
    toolchain, _, denied = request.param.partition(" ")
    if denied:
        node.prefix = [TOOLS / "deny_ptrace"]
    return Story(node, tmp, toolchain)


@pytest.fixture
def plain(node, tmp):
    return Story(node, tmp, "g++")


def rewrite_keeping_times(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_contents_change_through_any_name_whatever_the_times_say(story, tmp):
    story.expect(1)
    rewrite_keeping_times(story.header, "#define VALUE 2\n")
    story.expect(2)
    os.link(story.header, tmp / "other name")
    rewrite_keeping_times(tmp / "other name", "#define VALUE 3\n")
    story.expect(3)
    with story.header.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[14:15] = b"4"
    story.expect(4)
    story.node.stop()
    rewrite_keeping_times(story.header, "#define VALUE 5\n")
    story.expect(5)
    story.op.set_body("#define VALUE 6")
    story.expect(6)


def test_a_header_appears_earlier_on_the_path(story):
    story.expect(1)
    story.op.header("first/value.h", 2)
    story.expect(2)
    beside = story.op.header("value.h", 3)
    story.expect(3)
    beside.unlink()
    story.expect(2, compiles=0)


def test_a_file_appears_and_vanishes_under_has_include(story):
    story.op.set_body(
        "#if __has_include(<x/flag.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
    )
    story.expect(1)
    write(story.folder / "second/x/flag.h", "")
    story.expect(2)
    shutil.rmtree(story.folder / "second/x")
    story.expect(1, compiles=0)


def test_a_part_of_a_system_path_comes_to_mean_something_else(story):
    for version in (1, 2, 3):
        story.op.header(f"v{version}/include/system.h", version)
    current = story.folder / "a-long-name-for-the-current-one"
    current.symlink_to("v1")
    story.flags("-isystem", str(current / "include"))
    story.op.set_body("#include <system.h>")
    story.expect(1)
    current.unlink()
    current.symlink_to("v2")
    story.expect(2)
    (story.folder / "v2").rename(story.folder / "old")
    (story.folder / "v3").rename(story.folder / "v2")
    story.expect(3)


def test_flags_variables_and_response_files(story):
    story.op.set_body(
        "#if __has_include(<extra.h>)\n#include <extra.h>\n#else\n#define VALUE N\n#endif"
    )
    story.flags("-DN=1")
    story.expect(1)
    story.flags("-DN=2")
    story.expect(2)
    response = write(story.folder / "flags.rsp", "-DN=3\n")
    story.flags(*(["-optf", "flags.rsp"] if story.toolchain == "nvcc" else ["@flags.rsp"]))
    story.expect(3)
    response.write_text("-DN=4\n")
    story.expect(4)
    story.op.header("elsewhere/extra.h", 5)
    story.expect(5, env={"CPATH": story.folder / "elsewhere"})


def test_incbin(story):
    asm = r'asm(".section .rodata\nblob: .incbin \"blob.bin\"\n.text");'
    host = f"#if !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)\n{asm}\n#endif"
    story.op.set_body(
        f'{host}\nextern "C" __attribute__((visibility("hidden"))) char blob;\n#define VALUE blob'
    )
    write(story.folder / "blob.bin", "\1")
    story.expect(1)
    write(story.folder / "blob.bin", "\2")
    story.expect(2)


def test_the_real_compiler_behind_a_wrapper(story, tmp):
    real = {"clang": "clang++-22", "nvcc": PIP_CUDA / "bin/nvcc"}.get(
        story.toolchain, story.toolchain
    )
    inner = tmp / "inner"
    outer = script(tmp / "outer", f'exec {inner} "$@"')
    story.node.env["CXX" if story.args == [] else "PYTORCH_NVCC"] = outer
    story.op.set(link_flags=[f"-L{PIP_CUDA}/lib", f"-Wl,-rpath,{PIP_CUDA}/lib"])
    if story.toolchain == "nvcc":
        story.node.env["PYTORCH_NVCC"] = script(tmp / "cuda/bin/nvcc", f'exec {inner} "$@"')
        (tmp / "cuda/lib").symlink_to(PIP_CUDA / "lib")
    if story.toolchain == "hipcc":
        script(outer, f'unset ROCM_PATH; exec {inner} "$@"')
    story.op.set_body("")
    for value in (1, 2):
        script(inner, f'exec {real} -DVALUE={value} "$@"')
        story.expect(value)


@pytest.mark.parametrize(
    ("toolchain", "variable"),
    [
        ("nvcc", "NVCC_APPEND_FLAGS"),
        ("nvcc", "NVCC_PREPEND_FLAGS"),
        ("hipcc", "HIPCC_COMPILE_FLAGS_APPEND"),
    ],
)
def test_variables_that_add_flags(node, tmp, toolchain, variable):
    story = Story(node, tmp, toolchain)
    story.op.set_body("")
    for value in (1, 2):
        story.expect(value, env={variable: f"-DVALUE={value}"})


def test_a_header_that_only_one_gpu_pass_reads(node, tmp):
    story = Story(node, tmp, "nvcc")
    story.args += ["--gpu", "sm_90"]
    story.op.set_body(
        '#if __CUDA_ARCH__ == 800\n#include "value.h"\n#else\n#define VALUE 1\n#endif'
    )
    story.expect(1)
    story.header.write_text("#error changed")
    assert "#error changed" in node.error(story.op, *story.args)


def test_link_inputs(story):
    def archive(folder, value):
        source = write(story.folder / folder / "part.c", f"int part(void) {{ return {value}; }}")
        run("gcc", "-fPIC", "-c", source, "-o", source.with_suffix(".o"))
        run("ar", "rcs", source.parent / "libpart.a", source.with_suffix(".o"))

    story.op.set_body('extern "C" int part();\n#define VALUE part()')
    story.op.set(link_flags=["-Learly", "-Llate"], libraries=["part"])
    archive("late", 1)
    story.expect(1)
    archive("late", 2)
    story.expect(2, compiles=0)
    archive("early", 3)
    story.expect(3, compiles=0)
    archive("other", 4)
    write(story.folder / "early/libpart.so", f"INPUT({story.folder}/other/libpart.a)")
    story.expect(4, compiles=0)


def test_what_changes_nothing_compiles_nothing(story, tmp):
    def job(number):
        (tmp / f"job{number}").mkdir()
        shutil.rmtree(tmp / f"job{number - 1}", ignore_errors=True)
        path = f"{tmp}/job{number}:{story.node.env['PATH']}"
        return {
            "SLURM_JOB_ID": number,
            "RANK": number,
            "PATH": path,
            "LD_LIBRARY_PATH": tmp / f"job{number}",
        }

    story.expect(1, env=job(1))
    story.expect(1, compiles=0, env=job(2))
    story.header.touch()
    story.expect(1, compiles=0)
    shutil.copytree(story.folder, tmp / "copy")
    shutil.rmtree(story.folder)
    shutil.copytree(tmp / "copy", story.folder)
    story.expect(1, compiles=0)
    story.node.stop()
    story.expect(1, compiles=0)


def test_an_assembler_that_comes_first_on_one_requesters_path(plain, tmp):
    plain.op.set_body(
        'static int get() { int x; asm("movl $N, %0" : "=r"(x)); return x; }\n#define VALUE get()'
    )
    for value in (1, 2):
        script(tmp / f"bin{value}" / "as", f'exec /usr/bin/as --defsym N={value} "$@"')
    for value, compiles in ((1, 1), (2, 1), (1, 0)):
        plain.expect(value, compiles, env={"PATH": f"{tmp}/bin{value}:/usr/bin"})


def test_a_specs_file_and_a_cc1plus_of_the_sites_own(plain, tmp):
    plain.op.set_body("#ifndef VALUE\n#define VALUE 1\n#endif")
    plain.node.env.update(LIBRARY_PATH=tmp / "site", COMPILER_PATH=tmp / "tools")
    (tmp / "site").mkdir()
    plain.expect(1)
    specs = write(
        tmp / "site/specs",
        run("g++", "-dumpspecs").stdout.replace("*cc1plus:\n", "*cc1plus:\n-DVALUE=2"),
    )
    plain.expect(2)
    specs.unlink()
    real = run("g++", "-print-prog-name=cc1plus").stdout.strip()
    script(tmp / "tools/cc1plus", f'exec {real} -DVALUE=3 "$@"')
    plain.expect(3)


def test_a_library_that_the_compiler_itself_loads(plain, tmp):
    plain.expect(1)
    (tmp / "lib").mkdir()
    shutil.copy(run("g++", "-print-file-name=libmpfr.so.6").stdout.strip(), tmp / "lib")
    plain.expect(1, compiles=1, env={"LD_LIBRARY_PATH": tmp / "lib"})


def test_time_macros_keep_the_time_of_the_compile_unless_it_is_pinned(plain):
    plain.op.set_body("#define VALUE (__DATE__[10] - '0')")
    plain.expect(0, env={"SOURCE_DATE_EPOCH": 0})
    plain.expect(1, env={"SOURCE_DATE_EPOCH": 400 * 86400})


@pytest.mark.parametrize("watches", [0, 20])
def test_too_few_watches(plain, watches):
    plain.node.env["OPKILN_MAX_WATCHES"] = watches
    plain.expect(1)
    rewrite_keeping_times(plain.header, "#define VALUE 2\n")
    plain.expect(2)
    plain.op.header("first/value.h", 3)
    plain.expect(3)
    assert plain.node.status()["unwatched_checks"] > 0


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
def test_the_times_and_links_of_equal_headers_decide_what_pragma_once_skips(plain, tmp, compiler):
    plain.node.env["CXX"] = compiler
    plain.op.set_body('const int VALUE = 0\n#include "include/cuda/a.h"\n#include "b.h"\n;')
    first, second = (
        write(plain.folder / "include/cuda/a.h", "#pragma once\n+1\n"),
        plain.folder / "b.h",
    )
    os.link(first, second)
    plain.expect(1)
    second.unlink()
    shutil.copy2(first, second)
    plain.expect(1 if compiler == "g++" else 2)
    os.utime(second, (2000, 2000))
    plain.expect(2)
    assert f"links of the equal headers {second}" in plain.node.opkiln("why", "op").stdout
    # Another checkout hits if its twins relate in the same way.
    plain.op = shutil.copytree(plain.folder, tmp / "copy")
    os.utime(tmp / "copy/b.h", (3000, 3000))
    plain.expect(2, compiles=0)
