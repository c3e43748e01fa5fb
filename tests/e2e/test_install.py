"""Each way to install it, outside the checkout."""

import json
import shutil
import sys
import zipfile

import pytest

from tests.e2e.test_torch import light_source
from tests.harness import BUILD, NOBODY, ROOT, SITE, STAGE, VENV, Op, run, write

pytestmark = pytest.mark.python


def run_the_main_job(node, tmp, programs, python, prefix=()):
    """Four ranks of a user who is not root, with torch's load() unmodified."""
    # That user may not be allowed into the folder of the tests' Python.
    (tmp / "site").mkdir()
    write(
        tmp / "job.py",
        f"""import sys; sys.path.append("{tmp}/site")
from torch.utils.cpp_extension import load
print(load("light", "{light_source(tmp)}").value)
""",
    )
    (tmp / "user").mkdir()
    shutil.chown(tmp / "user", 65534)
    env = {"PATH": f"{programs}:/usr/bin", "HOME": tmp / "user", "OPKILN_HOME": tmp / "user/home"}
    mounts = f"mount --bind {SITE} {tmp}/site; "
    job = f"for rank in 0 1 2 3; do opkiln run -- {python} {tmp}/job.py & done; wait; opkiln status --json; opkiln stop"
    done = run(
        "unshare",
        "-m",
        "sh",
        "-ec",
        mounts + "".join(prefix) + 'exec "$@"',
        "-",
        *NOBODY,
        "sh",
        "-c",
        job,
        env={k: str(v) for k, v in env.items()},
        cwd=tmp,
    )
    *values, status = done.stdout.splitlines()
    assert (values, json.loads(status)["compiles"]) == (["1"] * 4, 1), done.stderr


def install_with_pip(tmp, what):
    run("/usr/bin/python3", "-m", "venv", tmp / "venv")
    run(tmp / "venv/bin/pip", "install", "--quiet", what)
    assert run(tmp / "venv/bin/opkilnd", "--version").stdout.startswith("opkilnd 0.")
    return tmp / "venv/bin"


@pytest.mark.root
@pytest.mark.full
def test_from_a_git_url(node, tmp):
    programs = install_with_pip(tmp, f"git+file://{ROOT}")
    run_the_main_job(node, tmp, programs, programs / "python")


@pytest.mark.root
@pytest.mark.full
def test_the_wheel_needs_no_library_of_the_systems_but_the_c_one(node, tmp):
    (wheel,) = (ROOT / "dist").glob("*.whl")
    assert wheel.stat().st_size < 60e6
    assert "cp39-abi3-manylinux_2_28" in wheel.name
    assert not any(
        b"Requires-Dist" in zipfile.ZipFile(wheel).read(name)
        for name in zipfile.ZipFile(wheel).namelist()
        if name.endswith("METADATA")
    )
    audit = " ".join(run(VENV.parent / "release/bin/auditwheel", "show", wheel).stdout.split())
    assert any(f'platform tag: "manylinux_2_{minor}_' in audit for minor in range(17, 29)), audit
    programs = install_with_pip(tmp, wheel)
    hidden = "for f in /usr/lib/*/libgrpc*.so.* /usr/lib/*/librocksdb.so.* /usr/lib/*/libprotobuf.so.* /usr/lib/*/libnghttp2.so.*; do mount --bind /dev/null $f; done; "
    run_the_main_job(node, tmp, programs, programs / "python", [hidden])


@pytest.mark.full
def test_the_wheel_and_a_source_build_take_turns_on_one_index(node, tmp):
    """They link releases of RocksDB that are years apart."""
    (wheel,) = (ROOT / "dist").glob("*.whl")
    programs = [install_with_pip(tmp, wheel) / "opkiln", STAGE / "bin/opkiln"]
    ops = [Op(tmp / f"op{value}", f"#define VALUE {value}") for value in range(4)]
    for turn in range(len(ops)):
        node.program = programs[turn % 2]
        assert [node.build(op)["outcome"] for op in ops[: turn + 1]] == ["hit"] * turn + ["built"]
        node.stop()
    assert [path.name for path in node.instance.glob("index*")] == ["index"]


@pytest.mark.root
def test_the_deb_has_the_programs_the_units_and_the_manual(node, tmp):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp / "deb")
    (package,) = (tmp / "deb").glob("*.deb")
    assert "libgrpc" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, tmp / "root")
    usr = tmp / "root/usr"
    for name in (
        "lib/systemd/system/opkiln@.socket",
        "lib/systemd/user/opkiln.service",
        "share/opkiln/slurm/prolog",
    ):
        assert (usr / name).exists()
    run(
        "mandoc",
        "-Tlint",
        "-Werror",
        usr / "share/man/man1/opkiln.1",
        usr / "share/man/man8/opkilnd.8",
    )
    complete = f". {usr}/share/bash-completion/completions/opkiln; COMP_WORDS=(opkiln status --wa); COMP_CWORD=2; _opkiln; echo $COMPREPLY"
    assert run("bash", "-c", complete).stdout == "--watch\n"
    run_the_main_job(node, tmp, usr / "bin", "/usr/bin/python3")


def test_a_program_links_the_installed_client_library(node, op, tmp):
    run("cmake", "--install", BUILD, "--prefix", tmp / "prefix")
    write(
        tmp / "user/CMakeLists.txt",
        "cmake_minimum_required(VERSION 4.4)\nproject(user CXX)\nfind_package(opkiln REQUIRED)\n"
        "add_executable(user main.cc)\ntarget_link_libraries(user opkiln::client)\n",
    )
    write(
        tmp / "user/main.cc",
        """#include <cstdio>
#include "client/rpc/client.h"
int main(int, char** argv) {
  const auto client = opkiln::Client::Create(opkiln::Package(OPKILN_PACKAGE_FOLDER), opkiln::ProcessEnvironment());
  std::puts(client->Ask("Build", {.op_file = argv[1]})->outcome.c_str());
}""",
    )
    run(
        "cmake",
        "-S",
        tmp / "user",
        "-B",
        tmp / "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={tmp}/prefix",
    )
    run("cmake", "--build", tmp / "build")
    assert run(tmp / "build/user", op, env=node.environment()).stdout == "built\n"


def test_the_demo_shows_eight_ranks_and_one_compile(node):
    env = node.environment({"PATH": f"{STAGE}/bin:/usr/bin"})
    shown = run(sys.executable, ROOT / "examples/demo.py", env=env).stdout
    assert shown.count("takes 7 to 6.90") == 2
    assert "1 compiles, 1 links" in shown
