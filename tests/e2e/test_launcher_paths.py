"""Launcher calls in other folders, beside the plain compiler there."""

import shutil

import pytest

from tests.harness import PIP_CUDA, run, value_of, write

WARNS = '#include "value.h"\nextern "C" int value() { int idle; return VALUE; }\n'
ASSERTS = WARNS + "#include <cassert>\nvoid f(int x) { assert(x); }\n"
# The optimizer leaves no string of this.
COUNTS = WARNS + "int length() { return sizeof(__FILE__); }\n"
FOLDERS = ["a", "a much longer name/with #more$/to move the line breaks"]


def project(folder, text):
    write(folder / "src/a.cpp", text)
    headers = "".join(f'#include "header_number_{n}.h"\n' for n in range(6))
    write(folder / "include/value.h", headers + "#define VALUE 3\n")
    for number in range(6):
        write(folder / f"include/header_number_{number}.h", "")
    (folder / "build").mkdir()


def effects(node, folder, command, launcher):
    build = folder / "build"
    done = run(*launcher, *command, cwd=build, env=node.environment({"LANG": "C.UTF-8"}))
    files = {path.name: path.read_bytes() for path in build.iterdir()}
    for name in files:
        (build / name).unlink()
    return done.stdout, done.stderr, files


@pytest.mark.parametrize("compiler", ["g++", "g++-16", "clang++-22"])
@pytest.mark.parametrize(
    ("text", "root", "flags", "hits"),
    [
        (WARNS, "{}", "", True),
        (WARNS, "{}", "-fdiagnostics-color=always -MP", True),
        (ASSERTS, "{}", "-DNDEBUG", True),
        (ASSERTS, "..", "", True),
        (COUNTS, "..", "", True),
        (COUNTS, "{}", "-g -ffile-prefix-map={}=.", True),
        (COUNTS, "{}", "-g -gz -ffile-prefix-map={}=.", True),
        (ASSERTS, "{}", "", False),
        (COUNTS, "{}", "", False),
        (COUNTS, "{}", "-g -fdebug-prefix-map={}=.", False),
        (WARNS, "..", "-g", False),
        (WARNS, "{}", "-g -gz", False),
        (WARNS, "{}", "-DHOME={}", False),
        (WARNS, "{}", "-fmessage-length=60", False),
        (WARNS, "{}", "-MT {}/a.o", False),
    ],
    ids=lambda value: {WARNS: "warns", ASSERTS: "asserts", COUNTS: "counts"}.get(value),
)
def test_each_folder_gets_what_the_compiler_gives(node, tmp, compiler, text, root, flags, hits):
    for folder in (tmp / name for name in FOLDERS):
        project(folder, text)
        words = f"-O2 -Wall -MD {flags} -I{root}/include -c {root}/src/a.cpp -o a.o".split()
        command = [compiler, *(word.format(folder) for word in words)]
        served = effects(node, folder, command, [node.program, "cc"])
        assert served == effects(node, folder, command, [])
        shutil.rmtree(folder)
    assert node.compiles() == (1 if hits else 2)


@pytest.mark.parametrize("nested", [True, False])
def test_a_prefix_map_that_leaves_a_part_of_a_root_gives_that_part(node, tmp, nested):
    for number in (2, 3):
        folder = tmp / f"project{number}"
        project(folder, '#include "place.h"\n')
        header = write(
            folder / f"env{number}/site-packages/place.h", "const char* at = __FILE__;\n"
        )
        prefix = folder if nested else tmp / "project"
        command = [
            "g++",
            f"-ffile-prefix-map={prefix}=.",
            f"-I{header.parent}",
            "-c",
            folder / "src/a.cpp",
        ]
        served = effects(node, folder, command, [node.program, "cc"])
        assert served == effects(node, folder, command, [])


def test_a_flag_that_hashes_the_path_pins_it(node, tmp):
    for folder in (tmp / "first", tmp / "second"):
        project(folder, "static int f() { return 1; }\nint g() { return f(); }\n")
        command = ["clang++-22", "-funique-internal-linkage-names", "-c", folder / "src/a.cpp"]
        served = effects(node, folder, command, [node.program, "cc"])
        assert served == effects(node, folder, command, [])


def test_a_system_folder_that_gcc_resolves_out_of_the_root_is_not_shared(node, tmp):
    for value in (1, 2):
        folder = tmp / f"checkout{value}"
        write(folder / "build/a.cpp", WARNS)
        write(folder / "include/value.h", f"#define VALUE {value}\n")
        flags = ["-fPIC", "-isystem", folder / "build/../include"]
        node.opkiln("cc", "g++", *flags, "-c", "a.cpp", cwd=folder / "build")
        run("g++", "-shared", "a.o", "-o", "a.so", cwd=folder / "build")
        assert value_of(folder / "build/a.so") == value


TEMPORARY = [
    ("pip-req-build-a1b2c3d4", "pip-req-build-e5_6g7h8"),
    ("pip-install-a1b2c3d4/thing_0123", "pip-install-e5_6g7h8/thing_4567"),
    (".tmpAb12Cd/sdists-v9/pypi/thing/1/XyZ/src", "cache/sdists-v9/pypi/thing/1/AbCd/src"),
]


@pytest.mark.parametrize(
    ("compiler", "folders"),
    [
        ("g++ -g", TEMPORARY[0]),
        ("clang++-22 -g", TEMPORARY[1]),
        (f"{PIP_CUDA}/bin/nvcc -x cu -g", TEMPORARY[2]),
        (f"{PIP_CUDA}/bin/nvcc -x cu -lineinfo -MP", TEMPORARY[1]),
        (f"{PIP_CUDA}/bin/nvcc -lineinfo", TEMPORARY[0]),
        ("hipcc --offload-arch=gfx90a -x hip -g", TEMPORARY[0]),
    ],
)
def test_a_build_tools_folder_leaves_no_trace(make_node, tmp, compiler, folders):
    node, fresh = make_node(tmp / "home"), make_node(tmp / "another-home")
    node.env["HIP_PLATFORM"] = fresh.env["HIP_PLATFORM"] = "amd"
    for folder in (tmp / name for name in folders):
        project(folder, ASSERTS + "const char* where = __FILE__;\n")
        command = [*compiler.split(), "-MMD", f"-I{folder}/include", "-I/usr/include/python3.11"]
        command += ["-c", folder / "src/a.cpp", "-o", folder / "build/a.o"]
        served = effects(node, folder, command, [node.program, "cc"])
    assert node.compiles() == 1
    assert served == effects(fresh, folder, command, [node.program, "cc"])
    assert b"source-tree/src/a.cpp" in served[2]["a.o"]
    assert bytes(tmp) not in served[2]["a.o"]
    assert served[2]["a.d"] == effects(node, folder, command, [])[2]["a.d"]


@pytest.mark.parametrize("root", ["..", "{}"])
def test_line_tables_in_a_build_tools_folder_leave_the_compilers_messages(node, tmp, root):
    for folder in (tmp / name for name in TEMPORARY[0]):
        project(
            folder,
            '#include "value.h"\n__global__ void k(int* x) { int idle; *x = VALUE; }\n'
            '#line 1 "<generated>"\n__global__ void more(int* x) { *x = 1; }\n',
        )
        words = f"-x cu -lineinfo -MD -I{root}/include -c {root}/src/a.cpp -o a.o"
        words = words.replace("{}", str(folder))
        command = [PIP_CUDA / "bin/nvcc", *words.split(), "-Xfatbin=-compress=false"]
        *printed, files = effects(node, folder, command, [node.program, "cc"])
        *plain_printed, plain_files = effects(node, folder, command, [])
        assert (printed, files["a.d"]) == (plain_printed, plain_files["a.d"])
        assert bytes(tmp) not in files["a.o"]
    assert node.compiles() == 1


@pytest.mark.parametrize("compiler", ["g++", f"{PIP_CUDA}/bin/nvcc -x cu"], ids=["g++", "nvcc"])
def test_a_dependency_file_that_gcc_wrote_through_a_symlink_is_not_moved(node, tmp, compiler):
    project(tmp / "real", WARNS)
    plain, link = (tmp / name for name in TEMPORARY[0])
    project(plain, WARNS)
    link.symlink_to("real")
    for folder in (plain, link):
        command = [*compiler.split(), "-MD", "-isystem", folder / "include"]
        command += ["-c", folder / "src/a.cpp", "-o", "a.o"]
        served = effects(node, folder, command, [node.program, "cc"])
        assert served[2]["a.d"] == effects(node, folder, command, [])[2]["a.d"]


def test_line_tables_keep_nvccs_spelling_in_the_dependency_file(node, tmp):
    for folder in (tmp / name for name in TEMPORARY[0]):
        project(folder, "")
        source = write(folder / "src/a#b c.cu", "__global__ void k() {}\n")
        command = [PIP_CUDA / "bin/nvcc", "-lineinfo", "-MMD", "-MP", "-c", source, "-o", "a.o"]
        served = effects(node, folder, command, [node.program, "cc"])
        assert served[2]["a.d"] == effects(node, folder, command, [])[2]["a.d"]
    assert node.compiles() == 1


def test_device_code_that_asks_for_its_file_gets_the_real_name_under_lineinfo(node, tmp):
    folder = tmp / TEMPORARY[0][0]
    check = "static_assert(__builtin_FILE()[0] == '.');"
    project(folder, f"#ifdef __CUDA_ARCH__\n{check}\n#endif\n")
    command = [PIP_CUDA / "bin/nvcc", "-x", "cu", "-lineinfo", "-c", "../src/a.cpp"]
    for _ in range(2):
        effects(node, folder, command, [node.program, "cc"])
    assert node.status()["hits"] == 1


def test_a_program_that_runs_during_a_build_keeps_its_path_in_the_tools_folder(node, tmp):
    for name in TEMPORARY[0]:
        source = write(tmp / name / "a.cpp", "#include <cstdio>\nint main() { puts(__FILE__); }\n")
        node.opkiln("cc", "g++", "-c", source, cwd=source.parent)
        run("g++", "a.o", cwd=source.parent)
        assert run(source.parent / "a.out").stdout == f"{source}\n"


def test_nvcc_outside_a_build_tools_folder_serves_that_folder_alone(node, tmp):
    for name in ("first", "second"):
        write(tmp / name / "k.cu", "__global__ void k() {}")
        node.opkiln("cc", PIP_CUDA / "bin/nvcc", "-c", "k.cu", cwd=tmp / name)
    assert node.compiles() == 2
