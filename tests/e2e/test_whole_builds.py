"""`opkiln run --compilers`, around builds that know nothing of opkiln."""

import shutil

import pytest

from tests.e2e.differential import differences, files_in
from tests.harness import run, write

MAKEFILE = """program: main.o libpart.so
\t$(CXX) main.o -L. -lpart -Wl,-rpath,'$$ORIGIN' -o $@
libpart.so: both.o
\t/usr/bin/gcc -shared $< -o $@
both.o: part.o
\tld -r $< -o $@
part.o: CFLAGS = -fPIC -O2 -g
VPATH = ../src
"""
CMAKE = """cmake_minimum_required(VERSION 4.4)
project(p C CXX)
add_library(part SHARED part.c)
add_executable(program main.cpp)
target_link_libraries(program part)
"""
BUILDS = {
    "make": ([], ["make", "-j2", "-f", "../src/Makefile"], 3),
    "ninja": (["cmake", "-GNinja", "../src"], ["ninja"], 2),
    "cmake": (["cmake", "-GUnix Makefiles", "../src"], ["cmake", "--build", "."], 2),
}


@pytest.mark.parametrize("tool", BUILDS)
def test_a_build_gives_the_same_files_and_a_rebuild_runs_no_compiler(node, tmp, tool):
    configure, command, links = BUILDS[tool]
    write(tmp / "src/Makefile", MAKEFILE)
    write(tmp / "src/CMakeLists.txt", CMAKE)
    write(tmp / "src/main.cpp", 'extern "C" int part();\nint main() { return part(); }\n')
    source = write(tmp / "src/part.c", "int part() { return 1; }\n")
    folder = tmp / "build"
    options = {"cwd": folder, "env": node.environment()}

    def build(*prefix):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if configure:
            run(*configure, **options)
        assert run(*prefix, *command, **options).stderr == ""
        files = files_in(folder).items()
        return {name: file for name, file in files if name.endswith((".o", ".so", ".d", "program"))}

    plain = build()
    for _ in range(2):
        assert not differences(build(node.program, "run", "--compilers", "--"), plain)
        assert (node.compiles(), node.status()["links"]) == (2, links)
    source.write_text("int part() { return 2; }\n")
    build(node.program, "run", "--compilers", "--")
    assert (run(folder / "program", check=False).returncode, node.compiles()) == (2, 3)


def test_other_programs_and_plain_calls_run_as_they_would(node, tmp):
    write(tmp / "a.c", "int main() { return 0; }")
    steps = [
        "gcc -fsanitize=address a.c -o checked && ./checked",
        "gcc -E -P a.c",
        "gcc -v a.c -o verbose 2>/dev/null",
        "python3 -c \"import subprocess; subprocess.run(['cc', '-c', 'a.c'])\"",
        "echo 'echo no interpreter named' >cc && chmod +x cc && ./cc -c a.c",
        "PATH=/absent /usr/bin/env gcc a.c 2>&1 || echo $?",
    ]
    command = ["sh", "-ec", "\n".join(steps)]
    plain = run(*command, cwd=tmp, env=node.environment())
    served = node.opkiln("run", "--compilers", "--", *command, cwd=tmp)
    assert (served.stdout, served.stderr) == (plain.stdout, plain.stderr)
    status = node.status()
    assert (status["compiles"], status["links"], status["plain_by_reason"]["no-output"]) == (
        3,
        0,
        2,
    )


def test_a_call_hits_with_and_without_the_switch(node, tmp):
    write(tmp / "a.c", "int a;")
    node.opkiln("cc", "gcc", "-c", "a.c", cwd=tmp)
    node.opkiln("run", "--compilers", "--", "sh", "-c", "gcc -c a.c; opkiln cc gcc -c a.c", cwd=tmp)
    (tmp / "a.o").unlink()
    node.opkiln("run", "--compilers", "--", "gcc", "-c", "a.c", cwd=tmp)
    assert (node.compiles(), node.status()["hits"], (tmp / "a.o").exists()) == (1, 3, True), (
        node.opkiln("why", "a.c").stdout
    )
