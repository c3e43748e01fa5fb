"""Precompiled headers. Most stories use a small header under torch's name, to run quickly."""

import functools
import json
import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.harness import SITE, VENV, Op, processes, run, script, value_of, wait_for, write

TORCH = """#pragma once
#include <vector>
#include <torch/detail.h>
#ifndef SCALE
#define SCALE 1
#endif
template <typename T> T scaled(T x) { return std::vector<T>(3, x).back() * SCALE * DETAIL; }
"""
INCLUDE = "#include <torch/extension.h>\n"
# clang may be set up to use conda's libstdc++, with which debug information rules a header out.
WITH_DEBIANS_LIBSTDCXX = {"CLANG_NO_DEFAULT_CONFIG": 1}


@pytest.fixture(params=["g++", "g++-16", "clang++-22"])
def torch_op(request, node, tmp):
    node.env["CXX"] = request.param
    write(tmp / "torch/torch/extension.h", TORCH)
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")

    def make(name, body=INCLUDE, flags=(), **keys):
        flags = ["-O2", "-isystem", str(tmp / "torch"), f"-DTORCH_EXTENSION_NAME={name}", *flags]
        return Op(tmp / name, body + "#define VALUE scaled(7)", name=name, cxx_flags=flags, **keys)

    return make


def warm(node, *ops, **options):
    return [
        json.loads(line)
        for line in node.opkiln("warm", "--json", *ops, **options).stdout.splitlines()
    ]


@functools.cache
def without_wrapper(compiler):
    """GCC 16 may be installed behind a script, through which the launcher uses no header."""
    if compiler != "g++-16":
        return [compiler]
    program = VENV / "bin" / compiler
    driver = re.search("COLLECT_GCC=(.*)", run(program, "-v").stderr)[1]
    return [driver, f"--sysroot={run(program, '-print-sysroot').stdout.strip() or '/'}"]


def uses(node):
    return node.status()["compiles_with_header"]


def is_plain(node, op, tmp):
    """Whether the library is, byte for byte, what its commands give when run by hand."""
    folder = tmp / "by-hand"
    folder.mkdir(exist_ok=True)
    for command in node.commands(op):
        run(*shlex.split(command), cwd=folder, env={"PATH": "/usr/bin"})
    library = Path(node.build(op)["path"])
    return library.read_bytes() == (folder / library.name).read_bytes()


def test_one_header_serves_ops_with_other_names_and_folders(node, torch_op, tmp):
    assert warm(node, torch_op("first")) == [{"name": "first", "headers": 1, "outcome": "built"}]
    write(tmp / "second/include/mine.h", "#ifndef MINE_H\n#define MINE_H\n" + INCLUDE + "#endif\n")
    second = torch_op("second", "// A licence.\n#include <mine.h>\n", include_dirs=["include"])
    assert node.value(second) == 7
    assert (node.status()["headers"], uses(node)) == (1, 1)
    assert is_plain(node, second, tmp)


def test_a_define_ahead_of_the_include_gets_a_header_of_its_own(node, torch_op, tmp):
    warm(node, torch_op("first"))
    op = torch_op("scaled", "#define SCALE 3\n" + INCLUDE)
    assert (node.value(op), uses(node)) == (21, 0)
    warm(node)
    op.set_body("#define SCALE 3\n" + INCLUDE + "#define VALUE scaled(8)")
    assert (node.value(op), uses(node)) == (24, 1)
    assert is_plain(node, op, tmp)


def test_an_unguarded_header_ahead_of_torch_is_read_once_and_its_warnings_show(node, torch_op, tmp):
    write(
        tmp / "op/types.h", "struct Pair { int a, b; };\ninline int f() { int idle; return 1; }\n"
    )
    op = torch_op("op", '#include "types.h"\n' + INCLUDE, flags=["-Wall"])
    warm(node, op)
    warnings = node.opkiln("build", op).stderr
    assert "idle" in warnings
    assert "#import" not in warnings
    assert (node.value(op), uses(node)) == (7, 1)
    assert is_plain(node, op, tmp)


@pytest.mark.parametrize("change", ["shadow", "name", "code"])
def test_what_could_change_the_meaning_is_compiled_plainly(node, torch_op, tmp, change):
    header = tmp / "torch/torch/extension.h"
    header.write_text(
        "#ifdef TORCH_EXTENSION_NAME\n#define SCALE 5\n#endif\n" + TORCH
        if change == "name"
        else TORCH
    )
    warm(node, torch_op("first"))
    write(tmp / "op/include/torch/detail.h", "#define DETAIL 5\n")
    op = {
        "shadow": lambda: torch_op("op", include_dirs=["include"]),
        "name": lambda: torch_op("op"),
        "code": lambda: torch_op("op", "const int five = 5;\n#define SCALE five\n" + INCLUDE),
    }[change]()
    assert (node.value(op), uses(node)) == (35, 0)


@pytest.mark.parametrize(
    ("ahead", "after", "value"),
    [
        ("#pragma pack(1)", "struct S { char c; int i; };\n#define V sizeof(S)", 5),
        (
            "#pragma pack(push, 2)",
            "struct S { char c; int i; };\n#pragma pack(pop)\n#define V sizeof(S)",
            6,
        ),
        (
            '#define V 1\n#pragma push_macro("V")\n#undef V\n#define V 2',
            '#pragma pop_macro("V")',
            1,
        ),
    ],
)
def test_a_pragma_ahead_of_torch_keeps_its_effect(node, torch_op, tmp, ahead, after, value):
    write(tmp / "op/ahead.h", f"#include <vector>\n{ahead}\n")
    op = torch_op("op", f'#include "ahead.h"\n{INCLUDE}{after}\n#define scaled(x) V\n')
    node.opkiln("warm", op, check=False)
    assert node.value(op) == value


def test_an_edited_torch_header_reaches_the_library_and_a_touch_costs_nothing(node, torch_op, tmp):
    op = torch_op("op")
    warm(node, op)
    os.utime(tmp / "torch/torch/detail.h", (1, 1))
    assert (node.value(op), uses(node)) == (7, 1)
    write(tmp / "torch/torch/detail.h", "#define DETAIL 2\n")
    assert (node.value(op), uses(node)) == (14, 1)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:4096], lambda data: data[:-4096] + bytes(4096), lambda data: b""]
)
def test_a_damaged_header_is_not_used_and_is_made_again(node, torch_op, damage):
    op = torch_op("op")
    warm(node, op)
    (header,) = node.instance.glob("obj/*/*.gch")
    header.chmod(0o600)
    header.write_bytes(damage(header.read_bytes())[:-1] + b"x")
    assert (node.value(op), uses(node)) == (7, 0)
    warm(node)
    assert (node.value(torch_op("next")), uses(node)) == (7, 1)


def test_a_compile_error_is_the_plain_compilers(node, torch_op):
    warm(node, torch_op("first"))
    error = node.error(torch_op("op", INCLUDE + "int x = undeclared;\n"))
    assert "op.cc:2:9: error" in error
    assert "opkiln_prefix" not in error


def test_a_common_header_follows_a_build_at_idle_priority_and_counts_in_the_store(
    node, torch_op, tmp
):
    policy = tmp / "policy"
    # Through /proc, where nothing counts as an input or an output.
    note = f'case "$*" in *c++-header*-c*) chrt -p $$ > /proc/self/root{policy};; esac'
    node.env["CXX"] = script(tmp / "c++", f'{note}\nexec {node.env["CXX"]} "$@"')
    node.build(torch_op("first"))
    wait_for(lambda: node.status()["headers"] and not node.status()["background"], "the header")
    assert "SCHED_IDLE" in policy.read_text()


def test_headers_can_be_turned_off_and_need_room_in_the_store(node, torch_op, make_node, tmp):
    op = torch_op("op")
    warm(node, op)
    assert node.status()["store_bytes"] > next(node.instance.glob("obj/*/*.gch")).stat().st_size
    assert (node.value(op, env={"OPKILN_PRECOMPILE": 0}), uses(node)) == (7, 0)
    small = make_node(tmp / "small")
    small.env["OPKILN_MAX_SIZE"] = "500M"
    assert warm(small, op)[0]["headers"] == 0


def test_a_header_is_made_first_when_the_queued_files_repay_it(node, torch_op, tmp):
    sources = [
        str(write(tmp / f"op/part{i}.cc", INCLUDE + f"int f{i}() {{ return scaled({i}); }}"))
        for i in range(7)
    ]
    op = torch_op("op", sources=["op.cc", *sources])
    assert (node.value(op, env={"MAX_JOBS": 1}), uses(node)) == (7, 8)


@pytest.mark.parametrize(
    ("level", "sections"),
    [("asked", {"info", "line", "loclists"}), ("lines", {"info", "line"}), ("none", set())],
)
def test_the_debug_info_setting_lowers_what_was_asked(node, tmp, level, sections):
    op = Op(
        tmp / "op",
        "#include <string>\n#define VALUE std::to_string(rand()).size()",
        cxx_flags=["-O2", "-g"],
    )
    env = {"OPKILN_DEBUG_INFO": level}
    table = run("readelf", "-SW", node.build(op, env=env)["path"]).stdout
    assert {name for name in ("info", "line", "loclists") if f".debug_{name} " in table} == sections
    op.set(cxx_flags=[])
    assert ".debug_" not in run("readelf", "-SW", node.build(op, env=env)["path"]).stdout


def test_a_large_library_counts_by_its_symbols(node, tmp):
    def make_library(body):
        source = write(tmp / "big.c", "const char pad[9 << 20] = {1};\n" + body)
        run("gcc", "-shared", "-fPIC", source, "-o", tmp / "libbig.so")

    make_library("int big() { return 1; }")
    op = Op(
        tmp / "op",
        'extern "C" int big();\n#define VALUE big()',
        libraries=["big"],
        link_flags=[f"-L{tmp}", f"-Wl,-rpath,{tmp},-z,defs"],
    )
    assert value_of(node.build(op)["path"]) == 1
    make_library("int bag() { return 1; }")
    assert "undefined reference" in node.error(op)


def test_a_compiler_runs_on_all_the_jobs_cores_and_goes_first_when_memory_ends(node, op, gate):
    rank = node.popen("taskset", "-c", "0", node.program, "build", op)
    gate.wait()
    pid = next(
        pid
        for pid, command, _ in processes()
        if str(gate.compiler) in command and pid in node.compilers()
    )
    assert os.sched_getaffinity(pid) == os.sched_getaffinity(0)
    assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"
    gate.open()
    assert rank.wait() == 0


TWICE = (
    INCLUDE
    + """torch::Tensor twice(torch::Tensor x) { TORCH_CHECK(x.dim() == 1); return x + x; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
)


@pytest.mark.python
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("g++-16", []),
        pytest.param("g++", [], marks=pytest.mark.full),
        pytest.param("g++", ["-O3", "-g"], marks=pytest.mark.full),
        pytest.param("clang++-22", ["-O2", "-g"], marks=pytest.mark.full),
    ],
)
def test_real_torch_gives_the_machine_code_of_torchs_own_builder(node, tmp, compiler, flags):
    node.env.update(WITH_DEBIANS_LIBSTDCXX, CXX=compiler, TORCH_EXTENSIONS_DIR=tmp / "torchs")
    source = write(tmp / "twice.cpp", TWICE)
    code = f"from torch.utils.cpp_extension import load; print(load('twice', '{source}', {flags}).__file__)"
    # Without -g, opkiln puts its roots' names into messages, which moves the data behind them.
    roots = {SITE: "site-packages", sysconfig.get_path("include"): "python-include", tmp: "op"}
    maps = [f"-ffile-prefix-map={folder}={name}" for folder, name in roots.items()]
    # opkiln passes this flag too. It changes the file names in libstdc++'s assertions, which g++ 16
    # turns on without -O.
    maps.append("-fno-canonical-system-headers")
    peer = node.popen(sys.executable, "-c", code.replace("[]", str(maps)))
    if flags:
        node.python(code.replace("'twice'", "'earlier'"), drop_in=True)
    assert warm(node)[0]["headers"] == 1
    ours = node.python(code, drop_in=True).stdout.strip()
    assert uses(node) == 1
    for number, library in enumerate((ours, peer.communicate()[0].strip())):
        run(
            "objcopy",
            "-O",
            "binary",
            "-j",
            ".text",
            "-j",
            ".rodata",
            library,
            tmp / f"{number}.bin",
        )
    assert (tmp / "0.bin").stat().st_size > 10000
    assert (tmp / "0.bin").read_bytes() == (tmp / "1.bin").read_bytes()


@pytest.fixture
def memory_group(node):
    """A cgroup below this process's own, with 4 GB."""
    groups = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    v1 = "memory" in groups
    parent = Path("/sys/fs/cgroup" + ("/memory" + groups["memory"] if v1 else groups[""]))
    group = parent / f"opkiln-test-{os.getpid()}"
    group.mkdir()
    (group / ("memory.limit_in_bytes" if v1 else "memory.max")).write_text(str(4 * 10**9))
    yield group, "memory.oom_control" if v1 else "memory.events"
    node.stop()
    wait_for(lambda: not (group / "cgroup.procs").read_text(), "the group to empty")
    group.rmdir()


@pytest.mark.full
@pytest.mark.root
def test_twelve_torch_files_build_within_four_gigabytes(node, tmp, memory_group):
    group, events = memory_group
    assert (SITE / "torch").exists()
    parts = [
        str(
            write(
                tmp / f"part{i}.cpp",
                INCLUDE + f"torch::Tensor f{i}(torch::Tensor x) {{ return x * {i}; }}",
            )
        )
        for i in range(11)
    ]
    code = f"""if True:
        open("{group}/cgroup.procs", "w").write("0")
        import torch, opkiln
        print(opkiln.load("twelve", {[*parts, str(write(tmp / "twice.cpp", TWICE))]}).twice(torch.ones(1)).item())"""
    assert node.python(code).stdout == "2.0\n"
    assert "oom_kill 0\n" in (group / events).read_text()
    assert node.compiles() == 12
