"""Each kind of compiler call does through the launcher what it does plainly, and then hits."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shlex
import shutil
import struct
import subprocess
import termios

import pytest

from tests.e2e.differential import differences, files_in, observe
from tests.harness import PIP_CUDA, run, script, value_of, wait_for, write

SOURCES = {
    "src/a.cpp": 'extern "C" int value() { int idle; return 1; }\n',
    "src/main.cpp": 'extern "C" int value();\nint main() { return value(); }\n',
    "src/broken.cpp": "int broken = undeclared;\n",
    "src/b.c": "int other(void) { return 2; }\n",
    "src/k.cu": "__device__ int f();\n__global__ void k(int* p) { int idle; *p = 1; }\n",
    "src/broken.cu": "__global__ void k() { undeclared; }\n",
    "flags": '-O2 "-DTEXT=a b"\n@more',
    "more": "-c src/a.cpp -o out/a.o",
    "objects": "a.o\nmain.o\n",
}
NVCC = f"{PIP_CUDA}/bin/nvcc -arch=sm_80"
NVCC_LINK = f"{NVCC} -L{PIP_CUDA}/lib -Xlinker --build-id=none"
HIPCC = "hipcc --offload-arch=gfx90a"
HOST_KINDS = {
    "link": "a.o main.o -o out/program",
    "link-to-a.out": "a.o main.o",
    "shared-link": "-shared a.o -Wl,-soname,liba.so.1 -o out/liba.so",
    "link-with-map": "a.o main.o -Wl,-Map=out/map -Wl,--dependency-file=out/link.d -o out/program",
    "link-with-gold": "-fuse-ld=gold a.o main.o -o out/program",
    "link-by-response-file": "@objects -o out/program",
    "failed-link": "main.o -o out/program",
    "compile-and-link": "-Wall -MD src/a.cpp src/main.cpp -o out/program",
    "several-sources": "-Wall -c src/a.cpp src/main.cpp -MMD",
    "one-of-several-fails": "-c src/a.cpp src/broken.cpp",
    "response-file": "-Wall @flags",
    "split-debug-information": "-g -gsplit-dwarf -c src/a.cpp -o out/a.o",
    "coverage-notes": "--coverage -frandom-seed=1 -c src/a.cpp -o out/a.o",
    "temporaries": "-save-temps -c src/a.cpp -o out/a.o",
    "stack-usage": "-fstack-usage -c src/a.cpp -o out/a.o",
    "assembly": "-S src/a.cpp",
    "preprocessing": "-E src/a.cpp -o out/a.ii",
    "kernel-style-dependencies": "-Wp,-MD,out/deps -c src/a.cpp -o out/a.o",
}
KINDS = {
    **{f"g++-{name}": f"g++ {rest}" for name, rest in HOST_KINDS.items()},
    **{f"clang-{name}": f"clang++-22 {rest}" for name, rest in HOST_KINDS.items()},
    "output-of-an-unknown-flag": "gcc -aux-info=out/notes -c src/b.c -o out/a.o",
    "another-default-name": "clang++-22 -emit-llvm -c src/a.cpp",
    "linker-alone": "ld -r a.o main.o -o out/both.o",
    "cubin": f"{NVCC} -cubin src/k.cu -o out/k.cubin -Xptxas -v",
    "ptx": f"{NVCC} --ptx src/k.cu -o out/k.ptx -MD",
    "fatbin": f"{NVCC} -fatbin src/k.cu -o out/k.fatbin",
    "cubin-by-default-name": f"{NVCC} -cubin src/k.cu",
    "failed-cubin": f"{NVCC} -cubin src/broken.cu -o out/k.cubin",
    "nvcc-keep": f"{NVCC} --keep --keep-dir out -c src/k.cu -o out/k.o",
    "device-link": f"{NVCC_LINK} -dlink k.o -o out/link.o",
    "nvcc-compile-and-link": f"{NVCC_LINK} -shared -Xcompiler -fPIC src/k.cu -o out/k.so",
    "hipcc-code-object": f"{HIPCC} --genco -include hip/hip_runtime.h src/k.cu -o out/k.hsaco",
}


def commands_run(node):
    return node.compiles() + node.status()["links"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, text in SOURCES.items():
        write(folder / name, text)
    run("g++", "-fPIC", "-c", "src/a.cpp", "src/main.cpp", cwd=folder)
    run(*shlex.split(NVCC), "-dc", "src/k.cu", cwd=folder, env={"PATH": "/usr/bin"})
    return {**SOURCES, **{path.name: path.read_bytes() for path in folder.glob("*.o")}}


@pytest.mark.parametrize("kind", KINDS)
def test_it_does_what_the_compiler_does_and_then_hits(node, tmp, files, kind):
    command, folder, env = shlex.split(KINDS[kind]), tmp / "work", node.environment()

    def check(**state):
        plain = observe(folder, files, command, env, **state)
        served = observe(folder, files, [node.program, "cc", *command], env, **state)
        assert not differences(served, plain), state
        return plain

    plain = check()
    assert (plain["status"] != 0) == ("fail" in kind), plain["errors"]
    ran = commands_run(node)
    outputs = [name for name in plain.keys() - files.keys() if isinstance(plain[name], tuple)]
    check(earlier=outputs or ["out/program", "out/k.cubin", "broken.o"], umask=0o007)
    assert not any(node.status()["plain_by_reason"].values()), node.opkiln("why", "a.cpp").stdout
    assert (commands_run(node) > ran) == ("fail" in kind)


def test_a_link_sees_each_change_of_its_inputs(node, tmp):
    def compile_value(name, value):
        source = write(tmp / "v.cpp", f'extern "C" int inner() {{ return {value}; }}')
        run("g++", "-fPIC", "-c", source, "-o", tmp / "v.o")
        (tmp / name).parent.mkdir(exist_ok=True)
        run("ar", "rcs", tmp / name, tmp / "v.o")

    def link():
        node.opkiln("cc", "g++", "-shared", "a.o", "@rest", "-o", "a.so", cwd=tmp)
        return value_of(tmp / "a.so"), node.status()["links"]

    def compile_outer(added):
        text = f'extern "C" int inner();\nextern "C" int value() {{ return inner() + {added}; }}'
        run("g++", "-fPIC", "-c", write(tmp / "a.cpp", text), cwd=tmp)

    write(tmp / "rest", "-Lfirst -Lsecond -lv")
    compile_outer(0)
    compile_value("second/libv.a", 1)
    assert [link(), link()] == [(1, 1), (1, 1)]
    compile_value("second/libv.a", 2)
    assert link() == (2, 2)
    compile_value("first/libv.a", 3)
    assert link() == (3, 3)
    compile_outer(10)
    assert link() == (13, 4)
    write(tmp / "rest", "-Lsecond -lv")
    assert link() == (12, 5)


def test_a_link_hits_in_another_folder_unless_its_output_holds_the_folder(node, tmp, files):
    for flags, links in (([], 1), (["-Wl,-rpath,{}/lib"], 3)):
        for name in ("first", "second"):
            folder = tmp / name
            command = ["g++", "a.o", "main.o", *(flag.format(folder) for flag in flags)]
            command += ["-o", folder / "out/program"]
            plain = observe(folder, files, command, node.environment())
            served = observe(folder, files, [node.program, "cc", *command], node.environment())
            assert not differences(served, plain)
        assert node.status()["links"] == links


def test_a_file_that_a_wrapper_writes_only_when_it_is_absent_is_not_overwritten(node, tmp):
    body = '[ -f config.h ] || echo "#define VALUE 1" >config.h\nexec g++ "$@"'
    write(tmp / "a.cpp", '#include "config.h"\nextern "C" int value() { return VALUE; }')
    command = ["cc", script(tmp / "bin/c++", body), "-shared", "a.cpp", "-o", "a.so"]
    node.opkiln(*command, cwd=tmp)
    assert (value_of(tmp / "a.so"), (tmp / "config.h").read_text()) == (1, "#define VALUE 1\n")
    write(tmp / "config.h", "#define VALUE 2\n")
    node.opkiln(*command, cwd=tmp)
    assert (value_of(tmp / "a.so"), (tmp / "config.h").read_text()) == (2, "#define VALUE 2\n")


@pytest.mark.parametrize("flags", ["-o {}//first/out/x", "-o out/x -Wl,-b,binary {}/NAME/flags"])
def test_a_path_that_cannot_move_pins_its_folder(node, tmp, files, flags):
    for name in ("first", "second"):
        command = ["g++", "-shared", "a.o", *flags.replace("NAME", name).format(tmp).split()]
        plain = observe(tmp / name, files, command, node.environment())
        served = observe(tmp / name, files, [node.program, "cc", *command], node.environment())
        assert not differences(served, plain)


def test_an_input_that_is_spelled_with_two_slashes_does_not_move(node, tmp):
    for value, name in enumerate(("first", "second")):
        write(tmp / name / "a.cpp", 'extern "C" int value() { return VALUE; }')
        write(tmp / name / "specs", "*cpp:\n+ -DVALUE=0\n")
        write(tmp / "first/specs", f"*cpp:\n+ -DVALUE={value}\n")
        node.opkiln("cc", "g++", f"-specs={tmp}//first/specs", "-c", "a.cpp", cwd=tmp / name)
        run("g++", "-shared", "a.o", "-o", "a.so", cwd=tmp / name)
        assert value_of(tmp / name / "a.so") == value


@pytest.mark.parametrize(
    "body",
    [
        'case "$*" in *"-o out/b"*) set -- -O2 "$@";; esac; exec g++ "$@"',
        'g++ "$@" || exit; for o in out/a.o out/b.o; do [ ! -f $o ] || strip $o; done',
        'g++ "$@" || exit; rmdir flags 2>/dev/null; true',
        'g++ "$@" || exit; ln out/a.o latest 2>/dev/null || ln out/b.o latest 2>/dev/null; true',
    ],
    ids=["flags by output", "strip", "rmdir", "ln"],
)
def test_a_wrapper_that_acts_on_its_output_does_so_through_the_launcher(node, tmp, files, body):
    wrapper = script(tmp / "c++", f'exec {script(tmp / "inner", body)} "$@"')
    for output, earlier in (("out/a.o", []), ("out/b.o", []), ("out/a.o", ["latest"])):
        command = [wrapper, "-c", "src/a.cpp", "-o", output]
        plain, served = (
            observe(tmp / "work", files, [*prefix, *command], node.environment(), earlier)
            for prefix in ([], [node.program, "cc"])
        )
        # Two outputs are never hard links of each other.
        assert {name: file[:2] for name, file in served.items() if name != "status"} == {
            name: file[:2] for name, file in plain.items() if name != "status"
        }


def test_a_header_that_a_wrapper_writes_is_seen_through_a_symlink(node, tmp):
    write(tmp / "made.h", "#define VALUE 1\n")
    (tmp / "config.h").symlink_to("made.h")
    write(tmp / "a.cpp", '#include "config.h"\nextern "C" int value() { return VALUE; }')
    wrapper = script(tmp / "c++", 'echo "#define VALUE 2" >made.h; exec g++ "$@"')
    node.opkiln("cc", wrapper, "-shared", "a.cpp", "-o", "a.so", cwd=tmp)
    assert value_of(tmp / "a.so") == 2


def test_clangs_precompiled_header_is_made_anew_after_a_touch(node, tmp):
    header = write(tmp / "a.hh", "#define X 1\n")
    write(tmp / "a.cpp", "int x = X;")
    for time in (1000, 2000):
        os.utime(header, (time, time))
        node.opkiln("cc", "clang++-22", "a.hh", "-o", "a.pch", cwd=tmp)
        run("clang++-22", "-include-pch", "a.pch", "-c", "a.cpp", cwd=tmp)


def test_a_call_whose_caller_is_gone_writes_nothing(node, tmp, make_gate):
    gate = make_gate()
    write(tmp / "a.cpp", "int a;")
    command = [node.program, "cc", gate.compiler, "--coverage", "-c", "a.cpp", "-o", "a.o"]
    call = node.popen(*command, cwd=tmp)
    gate.wait()
    call.kill()
    call.communicate()
    write(tmp / "a.o", "newer")
    gate.open()
    wait_for(lambda: not node.status()["builds"] and not node.compilers(), "the compile")
    assert ((tmp / "a.o").read_text(), (tmp / "a.gcno").exists()) == ("newer", False)


def on_terminal(command, columns, **options):
    """Returns what the command prints with a terminal as its input and its standard error."""
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with subprocess.Popen(command, stdin=terminal, stderr=terminal, **options):
        os.close(terminal)
        printed = b""
        with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as stream:
            while piece := stream.read(4096):
                printed += piece
    return printed


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
def test_messages_on_a_terminal_are_the_compilers_own(node, tmp, compiler):
    write(tmp / "warns.cpp", f"int f() {{ {' ' * 150} int idle; return 1; }}")
    write(tmp / "quiet.cpp", "int f() { return 1; }")
    options = {"cwd": tmp, "env": node.environment({"TERM": "xterm"})}
    for source, compiles in (("warns.cpp", 3), ("quiet.cpp", 4)):
        command = [compiler, "-Wall", "-c", source]
        for columns in (80, 80, 200):
            plain = on_terminal(command, columns, **options)
            assert (b"\x1b[" in plain) == (source == "warns.cpp")
            assert on_terminal([node.program, "cc", *command], columns, **options) == plain
        assert (
            run(node.program, "cc", *command, **options).stderr == run(*command, **options).stderr
        )
        assert node.compiles() == compiles


@pytest.mark.parametrize(
    ("reason", "command"),
    [
        ("no-output", "g++ -E a.cpp"),
        ("no-output", "g++ -c a.cpp -o /dev/null"),
        ("arguments", "g++ -c a.cpp ''"),
        ("stream", "g++ -c a.cpp -include /dev/stdin"),
        ("variable", "g++ -c a.cpp '-DX=$HOME'"),
        ("gpu-targets", f"{PIP_CUDA}/bin/nvcc --options-file native -x cu -cubin a.cpp -o a.cubin"),
        ("side-effect", "./logging-c++ -c a.cpp"),
        ("side-effect", "./folder-c++ -c a.cpp"),
        ("output", "g++ -shared a.cpp -o link"),
        ("output", "g++ -c a.cpp -o absent/a.o"),
        ("output", "g++ -shared a.cpp -o native/"),
        ("untraced", "./linking-c++ -c a.cpp"),
        ("messages", "./loud-c++ -c a.cpp"),
        ("failure", "./silent-c++ -c a.cpp"),
    ],
)
def test_a_plain_call_has_each_effect_once_and_is_counted_by_its_reason(node, tmp, reason, command):
    wrappers = {
        "logging": "echo called >>log",
        "folder": "mkdir made",
        "linking": "ln -s a.cpp made",
        "loud": "head -c 2000000 /dev/zero",
        "silent": "exit 3",
    }

    def observed(*launcher):
        shutil.rmtree(folder := tmp / "work", ignore_errors=True)
        for name, step in wrappers.items():
            script(folder / f"{name}-c++", f'case "$*" in *a.cpp*) {step};; esac\nexec g++ "$@"')
        write(folder / "a.cpp", "int a;")
        write(folder / "native", "-arch=native")
        (folder / "link").symlink_to("native")
        options = {"cwd": folder, "env": node.environment(), "input": "", "check": False}
        done = run(*launcher, *shlex.split(command), **options)
        return done.returncode, done.stdout, done.stderr, files_in(folder), os.listdir(folder)

    plain, served = observed(), observed(node.program, "cc")
    assert (*served[:4], set(served[4])) == (*plain[:4], set(plain[4]))
    assert {name: n for name, n in node.status()["plain_by_reason"].items() if n} == {reason: 1}
    assert f"1 {reason}" in node.opkiln("status").stdout
    headline, cause = node.opkiln("why", "a.cpp").stdout.splitlines()[:2]
    assert ("/a.cpp: ran plainly" in headline, cause.split()[0]) == (True, reason)


def test_calls_are_listed_under_their_builds(node, tmp):
    def compile_in(project, value):
        write(tmp / project / "src/main.cpp", f"int value = {value};")
        folder = write(tmp / project / "build/CMakeCache.txt", "").parent / "part"
        folder.mkdir(exist_ok=True)
        node.opkiln("cc", "g++", "-c", tmp / project / "src/main.cpp", cwd=folder)

    for project, value in (("one", 1), ("two", 2), ("one", 3)):
        compile_in(project, value)
    listed = node.opkiln("list", "--json", "main.cpp").stdout.splitlines()
    one, two = map(json.loads, listed)
    assert re.fullmatch(r"one-build-\w{4}/src/main.cpp", one["name"])
    assert re.fullmatch(r"two-build-\w{4}/src/main.cpp", two["name"])
    assert (one["builds"], two["builds"]) == (2, 1)
    assert f"{tmp}/one/src/main.cpp changed" in node.opkiln("why", "main.cpp").stdout
    assert node.opkiln("why", two["name"]).stdout.startswith(two["name"])
    assert node.opkiln("export", "-o", tmp / "bundle", "main.cpp").stdout.count("-build-") == 2
    node.opkiln("gc", two["name"].partition("/")[0] + "/")
    compile_in("one", 3)
    compile_in("two", 2)
    assert node.compiles() == 4
