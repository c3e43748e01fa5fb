"""Ops that hit in other checkouts and environments, and those that must not."""

import ctypes
import shutil
from pathlib import Path

import pytest

from tests.e2e.test_headers import INCLUDE, TORCH, uses, warm
from tests.harness import PIP_CUDA, Op, answer_of, run, script, value_of, wait_for, write

COMPILERS = ["g++", "g++-16", "clang++-22"]


def copy(op, folder):
    shutil.copytree(op.folder, folder, symlinks=True)
    return folder / "op.toml"


def contents(answer):
    return Path(answer["path"]).read_bytes()


def why(node, name="op"):
    return " ".join(node.opkiln("why", name).stdout.split())


@pytest.mark.parametrize(
    ("source", "keys", "env"),
    [
        ("op.cc", {}, {"CXX": "g++"}),
        ("op.cc", {}, {"CXX": "g++-16"}),
        ("op.cc", {}, {"CXX": "clang++-22"}),
        ("op.cu", {}, {"TORCH_CUDA_ARCH_LIST": "8.0"}),
        ("op.cu", {"backend": "rocm"}, {"PYTORCH_ROCM_ARCH": "gfx90a"}),
    ],
)
def test_a_second_checkout_gets_the_bytes_of_a_fresh_build_there(make_node, tmp, source, keys, env):
    body = '#include <cassert>\n#include "../include/value.h"\nvoid f(int x) { assert(x); }\n'
    if source == "op.cu":
        body += (
            "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n"
            "namespace { __global__ void k(int* p) { assert(p); } }\n"
            "void launch(int* p) { k<<<1, 1>>>(p); }\n"
        )
    op = Op(tmp / "first", body, f"src/{source}", sources=[f"src/{source}"], **keys)
    op.header("include/value.h", 4)
    node, fresh = make_node(tmp / "home"), make_node(tmp / "another-home")
    node.build(op, env=env)
    second = copy(op, tmp / "a/deeper/second")
    shutil.rmtree(op.folder)
    hit = node.build(second, env=env)
    assert (hit["outcome"], node.compiles(), value_of(hit["path"])) == ("hit", 1, 4)
    assert contents(hit) == contents(fresh.build(second, env=env))
    assert f"op/src/{source}".encode() in contents(hit)
    assert bytes(tmp) not in contents(hit)


def test_a_checkout_behind_a_symlink_hits_both_ways(node, tmp):
    op = Op(tmp / "real/first", '#include "value.h"')
    op.header("value.h", 1)
    (tmp / "link").symlink_to("real")
    node.build(tmp / "link/first/op.toml")
    node.build(copy(op, tmp / "plain"))
    op.header("value.h", 2)
    node.build(copy(op, tmp / "plain2"))
    assert node.value(tmp / "link/first/op.toml") == 2
    assert node.compiles() == 2


def test_a_header_that_shadows_another_in_the_second_checkout_is_a_miss(node, tmp):
    op = Op(tmp / "first", "#include <value.h>", include_dirs=["early", "late"])
    (op.folder / "early").mkdir()
    op.header("late/value.h", 1)
    assert node.value(op) == 1
    second = copy(op, tmp / "second")
    write(tmp / "second/early/value.h", "#define VALUE 2\n")
    assert node.value(second) == 2
    assert f"{tmp}/second/early/value.h appeared" in why(node)


READS = '#include <cstdio>\nint first(const char* p) {{ return fgetc(fopen(p, "r")); }}\n#define VALUE first({})'


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("header", "path", "flag", "named"),
    [
        ("", '__FILE__ ".txt"', "", "op.cc uses __FILE__"),
        ("#define HERE __FILE__", 'HERE ".txt"', "", "here.h uses __FILE__"),
        ("", 'HERE ".txt"', "-DHERE=__FILE__", "a flag uses __FILE__"),
        (
            "#include <string>\ninline std::string here(const char* p = __builtin_FILE()) { return p; }",
            '(here() + ".txt").c_str()',
            "",
            "here.h uses __FILE__",
        ),
        ("", "DATA", '-DDATA="FOLDER/op.cc.txt"', "the flag -DDATA names it"),
    ],
)
def test_code_that_sees_its_path_keeps_it(node, tmp, compiler, header, path, flag, named):
    node.env["CXX"] = compiler
    for name in ("a", "b"):
        flags = ["-O2", flag.replace("FOLDER", str(tmp / name))]
        op = Op(tmp / name, '#include "here.h"\n' + READS.format(path), cxx_flags=flags)
        write(op.folder / "here.h", header + "\n")
        write(op.folder / "op.cc.txt", name)
        assert node.value(op) == ord(name)
    assert node.compiles() == 2
    assert f"the build in {tmp}/a serves no other folder" in why(node)
    assert named in why(node)


def test_a_wrong_guess_about_the_macro_costs_one_compile_once(node, tmp):
    # The #include of a macro hides the header from the guess.
    op = Op(tmp / "op", '#define NAME "here.h"\n#include NAME\n' + READS.format("HERE"))
    write(op.folder / "here.h", "#define HERE __FILE__\n")
    assert (node.value(op), node.compiles()) == (ord("#"), 2)
    op.source.write_text(" " + op.source.read_text())
    assert (node.value(op), node.compiles()) == (ord(" "), 3)
    op.set_body("#define VALUE 5")
    node.build(op)
    assert node.build(copy(op, tmp / "second"))["outcome"] == "hit"


def test_a_source_that_includes_itself_builds(node, tmp):
    op = Op(tmp / "op")
    write(
        op.source,
        '#ifndef VALUE\n#define VALUE 3\n#include __FILE__\n#else\nextern "C" int value() { return VALUE; }\n#endif\n',
    )
    assert node.value(op) == 3


@pytest.mark.parametrize("way", ["absolute", "parent", "symlink", "wrapper", "home", "response"])
def test_a_way_into_the_first_checkout_that_does_not_move_is_checked_there(node, tmp, way):
    first = tmp / "work/first"
    operand = {"absolute": f'"{first}/inc/value.h"', "parent": "<first/inc/value.h>"}
    op = Op(first, f"#include {operand.get(way, '<value.h>')}")
    header = op.header("inc/value.h", 1)
    if way == "symlink":
        (first / "linked").symlink_to(first / "inc")
        op.set(include_dirs=["linked"])
    elif way == "response":
        write(first / "flags", f"-I{first}/inc")
        op.set(cxx_flags=["@flags"])
    elif way != "absolute":
        folder = {"parent": first.parent, "wrapper": first / "inc", "home": "$HOME/work/first/inc"}
        node.env["CXX"] = script(tmp / "bin/c++", f'exec g++ -I{folder[way]} "$@"')
    assert node.value(op) == 1
    second = copy(op, tmp / "work/second")
    write(header, "#define VALUE 2\n")
    assert node.value(second) == 2


@pytest.mark.parametrize("compiler", COMPILERS)
def test_gdb_finds_the_sources_of_each_checkout(node, tmp, compiler):
    for name in ("first", "second"):
        op = Op(tmp / name, cxx_flags=["-g"])
        library = node.build(op, env={"CXX": compiler})["path"]
        shown = run("gdb", "-batch", "-ex", "list value", "-ex", "info source", library, cwd="/")
        assert "return VALUE" in shown.stdout
        assert f"Located in {op.source}" in shown.stdout
        shutil.rmtree(op.folder)
    assert "a debugger needs" in why(node)


def test_warnings_of_a_build_that_another_checkout_joins_name_its_own_files(node, tmp, gate):
    ops = [Op(tmp / name, "#error broken") for name in ("first", "second")]
    ranks = [node.start_build(ops[0])]
    gate.wait()
    ranks.append(node.start_build(ops[1]))
    wait_for(lambda: len(node.status()["builds"]) == 2, "the second build")
    gate.open()
    errors = [rank.communicate()[1] for rank in ranks]
    assert node.compiles() == 1
    assert f"{ops[1].source}:1" in errors[1]
    assert str(ops[0].folder) not in errors[1]


def test_checkouts_with_other_sources_do_not_wait_for_each_other(node, tmp, gate):
    ranks = [node.start_build(Op(tmp / f"op{n}", f"#define VALUE {n}")) for n in (1, 2)]
    gate.wait(2)
    gate.open()
    assert [value_of(answer_of(rank)["path"]) for rank in ranks] == [1, 2]


def test_a_checkout_stops_waiting_for_another_whose_compile_does_not_end(node, tmp, gate):
    ranks = [node.start_build(Op(tmp / "first"))]
    gate.wait()
    ranks.append(node.start_build(Op(tmp / "second")))
    gate.wait(2)
    gate.open()
    assert [value_of(answer_of(rank)["path"]) for rank in ranks] == [1, 1]


def installed_op(prefix, value=1, flags=()):
    """An op in site-packages, which links against a library of that environment."""
    site = prefix / "lib/python3.11/site-packages"
    write(site / "base/base.c", "int base() { return VALUE; }\n")
    run(
        *("gcc", "-shared", "-fPIC", "-DVALUE=1", "-Wl,-soname,libbase.so", "base.c"),
        *("-o", "libbase.so"),
        cwd=site / "base",
    )
    body = '#include <cassert>\n#include "value.h"\nextern "C" int base();\nvoid f(int x) { assert(x); }'
    op = Op(site / "package", body, cxx_flags=list(flags), link_flags=["-L../base", "-lbase"])
    op.header("value.h", f"(base() * {value})")
    return op


@pytest.mark.parametrize("flags", [["-O2"], ["-g"]])
def test_a_library_finds_the_libraries_of_the_environment_that_loads_it(make_node, tmp, flags):
    node, fresh = make_node(tmp / "home"), make_node(tmp / "another-home")
    node.build(installed_op(tmp / "first", flags=flags))
    second = installed_op(tmp / "a second one", flags=flags)
    hit = node.build(second)
    assert (hit["outcome"], node.status()["links"]) == ("hit", 1)
    assert f"{second.folder}/../base/libbase.so" in run("ldd", hit["path"]).stdout
    assert b"site-packages/package/op.cc" in contents(hit)
    assert b"first" not in contents(hit)
    assert contents(hit) == contents(fresh.build(second))
    node.stop()
    assert node.build(second)["path"] == hit["path"]


LINES = """
#include "lib/twice.h"
__global__ void k(int* x) { int idle; *x = twice(*x); }
#define VALUE 1
"""


def line_info_op(folder, source):
    op = Op(folder, LINES, source, cuda_flags=["-lineinfo"], include_dirs=["."])
    write(folder / "lib/twice.h", "__device__ inline int twice(int x) { return x * 2; }\n")
    return op


@pytest.mark.parametrize("source", ["op.cu", "my sources/it's.cu"])
def test_line_tables_of_an_installed_op_name_no_environment(make_node, tmp, source):
    node, fresh = make_node(tmp / "home"), make_node(tmp / "another-home")
    node.env["TORCH_CUDA_ARCH_LIST"] = fresh.env["TORCH_CUDA_ARCH_LIST"] = "8.0+PTX"
    ops = [line_info_op(tmp / name / "site-packages/thing", source) for name in ("a.1", "b/c")]
    assert f"{ops[0].source}(3): warning" in node.opkiln("build", ops[0]).stderr
    hit = node.build(ops[1])
    assert (hit["outcome"], value_of(hit["path"])) == ("hit", 1)
    assert contents(hit) == contents(fresh.build(ops[1]))
    ptx = run(PIP_CUDA / "bin/cuobjdump", "--dump-ptx", hit["path"]).stdout
    assert f'"/opkiln-root/site-packages/thing/{source}"' in ptx
    assert str(tmp) not in ptx
    ops[1].set_body("#ifdef __CUDA_ARCH__\nint broken = ;\n#endif\n#define VALUE 1")
    error = node.error(ops[1])
    assert f"{ops[1].source}(2): error" in error
    assert "opkiln-root" not in error


@pytest.mark.parametrize(("folder", "home"), [("mine", "home"), ("site-packages/x", "a home")])
def test_line_tables_that_keep_their_paths_serve_one_folder(make_node, tmp, folder, home):
    node = make_node(tmp / home)
    for name in ("first", "second"):
        op = line_info_op(tmp / name / folder, "op.cu")
        library = node.build(op, env={"TORCH_CUDA_ARCH_LIST": "8.0+PTX"})["path"]
        assert f'"{op.source}"' in run(PIP_CUDA / "bin/cuobjdump", "--dump-ptx", library).stdout
    assert "-lineinfo records its paths" in why(node)


@pytest.mark.parametrize(("line", "compiles"), [('# 1. say "hi"', 1), ('# 1 "marker.h"', 4)])
def test_line_tables_leave_a_raw_string_as_it_is(node, tmp, line, compiles):
    text = (
        f'constexpr char text[] = R"(\n{line}\n)";\nstatic_assert(sizeof(text) == {len(line) + 3});'
    )
    for name in ("first", "second"):
        op = line_info_op(tmp / name / "site-packages/x", "op.cu")
        op.set_body(text + LINES)
        node.build(op, "--gpu", "sm_80")
    assert node.compiles() == compiles


def test_a_pinned_cuda_op_has_the_same_bytes_in_each_build(make_node, tmp):
    op = line_info_op(tmp / "mine", "op.cu")
    built = [make_node(tmp / home).build(op, "--gpu", "sm_80") for home in ("one", "other")]
    assert contents(built[0]) == contents(built[1])


def test_a_conda_environment_is_served_unless_its_headers_matter(node, tmp):
    body = "#if __has_include(<extra.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
    op = Op(tmp / "op", body)
    write(tmp / "plain/include/other.h", "")
    write(tmp / "rich/include/extra.h", "")
    assert node.value(op) == 1
    assert (node.value(op, env={"CONDA_PREFIX": tmp / "plain"}), node.compiles()) == (1, 1)
    assert node.value(op, env={"CONDA_PREFIX": tmp / "rich"}) == 2


@pytest.mark.parametrize("route", ["node", "tier", "bundle"])
def test_fifty_checkouts_that_differ_all_stay(make_node, tmp, route):
    node = make_node(tmp / "home")
    tier = {"OPKILN_SHARED": tmp / "tier"} if route == "tier" else {}
    ops = [Op(tmp / f"checkout{n}", '#include "value.h"') for n in range(50)]
    for number, op in enumerate(ops):
        op.header("value.h", number)
        node.build(op, env=tier)
    if route == "bundle":
        node.opkiln("export", "-o", tmp / "bundle", "op")
    node.stop()
    if route != "node":
        node = make_node(tmp / "second-home")
    if route == "bundle":
        node.opkiln("import", tmp / "bundle")
    for number, op in enumerate(ops):
        moved = op.folder.rename(tmp / f"moved{number}")
        assert node.value(moved / "op.toml", env=tier) == number
    assert node.compiles() == 0
    if route == "tier":
        # Each fetch lists its bucket and gets a manifest and a library, whatever else is there.
        assert node.status()["tiers"][0]["requests"] <= 50 * 4


@pytest.mark.parametrize("flag", ["-g", "-flto", "-fexec-charset=UTF-8"])
def test_a_pinned_op_serves_its_folder_on_a_node_with_another_home(make_node, tmp, flag):
    op = Op(tmp / "op", cxx_flags=[flag])
    for name, outcome in (("first", "built"), ("second", "fetched")):
        node = make_node(tmp / name)
        assert node.build(op, env={"OPKILN_SHARED": tmp / "tier"})["outcome"] == outcome
        node.stop()


def test_forgetting_an_op_leaves_another_with_the_same_commands(node, tmp):
    ops = [Op(tmp / name, f"#define VALUE {len(name)}", name=name) for name in ("a", "bb")]
    for op in ops:
        node.build(op)
    node.opkiln("gc", "a")
    ops[1].set(link_flags=["-s"])
    assert [node.value(op) for op in ops] == [1, 2]
    assert node.compiles() == 3


def test_the_roots_setting_makes_a_checkouts_own_compiler_move_with_it(node, tmp):
    for roots, compiles in ((False, 2), (True, 3)):
        for name in ("first", "second"):
            compiler = script(tmp / name / "tools/c++", 'exec g++ "$@"')
            env = {"CXX": compiler, "OPKILN_ROOTS": tmp / name if roots else None}
            node.build(Op(tmp / name / "op"), env=env)
        assert node.compiles() == compiles


def torch_environment(prefix, header=TORCH):
    include = prefix / "lib/python3.11/site-packages/torch/include"
    write(include / "torch/extension.h", header)
    write(
        include / "torch/detail.h",
        "#define DETAIL 1\ninline const char* at() { return __FILE__; }\n",
    )

    def make(name, body="", flags=()):
        flags = ["-O2", "-isystem", str(include), *flags]
        body = f'{INCLUDE}{body}\nextern "C" const char* place() {{ return at(); }}\n#define VALUE scaled(7)'
        return Op(prefix.parent / name, body, name=name, cxx_flags=flags)

    return make


def test_two_environments_share_a_precompiled_header(make_node, tmp):
    node, fresh = make_node(tmp / "home"), make_node(tmp / "another-home")
    warm(node, torch_environment(tmp / "first")("one"))
    shutil.rmtree(tmp / "first")
    op = torch_environment(tmp / "second")("two")
    built = node.build(op)
    assert (node.status()["headers"], uses(node)) == (1, 1)
    assert contents(built) == contents(fresh.build(op, env={"OPKILN_PRECOMPILE": 0}))
    place = ctypes.CDLL(built["path"]).place
    place.restype = ctypes.c_char_p
    assert place() == b"site-packages/torch/include/torch/detail.h"
    assert node.build(torch_environment(tmp / "third")("two"))["outcome"] == "hit"

    # An op that keeps its own paths uses the same header.
    node.build(torch_environment(tmp / "third")("three", "const char* own = __FILE__;"))
    assert (node.status()["headers"], uses(node)) == (1, 2)


def test_a_warning_through_another_environments_header_names_this_one(node, tmp):
    header = TORCH + "[[deprecated]] int dated();\n"
    warm(node, torch_environment(tmp / "first", header)("one"))
    op = torch_environment(tmp / "second", header)("two", "int f() { return dated(); }")
    warnings = node.opkiln("build", op).stderr
    assert f"{tmp}/second/lib" in warnings
    assert f"{tmp}/first" not in warnings


def test_a_probe_of_a_compiler_in_site_packages_serves_another_environment(node, op, tmp):
    for name in ("first", "second"):
        compiler = script(tmp / name / "site-packages/tool/c++", 'exec g++ "$@"')
        node.build(op, env={"CXX": compiler})
    assert node.commands_started() == 3
