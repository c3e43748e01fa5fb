"""Each mistake gets one message, with its cause and its remedy."""

import json
import re
from pathlib import Path

import pytest

from tests.harness import Op, answer_of, run, script, value_of, wait_for, write


@pytest.mark.parametrize(
    ("keys", "env", "message"),
    [
        ({"sources": ["gone.cc"]}, {}, r"the source \S+/op/gone.cc does not exist"),
        ({"cflags": []}, {}, r"op.toml:3: unknown key 'cflags'; did you mean 'cxx_flags'"),
        ({"name": "my-op"}, {}, r"'my-op' is not an identifier"),
        ({}, {"CXX": "g++-99"}, r"CXX names the compiler 'g\+\+-99'.* on PATH"),
        ({}, {"CXX": "false"}, r"does not work as a C\+\+ compiler"),
        ({}, {"PATH": "/nowhere"}, r"found no C\+\+ compiler.*set CXX"),
        ({"torch": True}, {"PATH": "/usr/bin"}, r"No module named 'torch'.*first on PATH"),
        ({}, {"OPKILN_MAX_SIZE": "lots"}, r"OPKILN_MAX_SIZE: 'lots' is not a size"),
    ],
)
def test_one_clear_message(node, op, keys, env, message):
    op.set(**keys)
    error = node.error(op, env=env)
    assert re.search(message, error)
    assert error.count("\n") == 1


def test_a_missing_op_file_and_a_wrong_command(node, tmp):
    assert f"there is no file {tmp}/op.toml" in node.error(tmp)
    done = node.opkiln("biuld", check=False)
    assert (done.returncode, done.stderr) == (
        2,
        "opkiln: there is no command 'biuld' (did you mean build?); see `opkiln --help`\n",
    )


def test_a_compile_error_reaches_every_rank_and_is_not_remembered(node, op, gate):
    op.set_body("#warning first\n#define VALUE undeclared_name")
    ranks = [node.start_build(op) for _ in range(4)]
    gate.wait()
    wait_for(lambda: node.status()["builds"][0]["waiting"] == 4, "all ranks")
    gate.open()
    for rank in ranks:
        lines = [line for line in rank.communicate()[1].splitlines() if "opkiln: op: " not in line]
        assert rank.returncode == 1
        assert re.match(
            r"opkiln: \S+op.cc:2:\d+: error: 'undeclared_name' was not declared", lines[0]
        )
        assert "#warning first" in Path(lines[1].removeprefix("Full log: ")).read_text()
        assert any("#define VALUE undeclared_name" in line for line in lines)
    assert node.compiles() == 1
    node.error(op)
    assert node.compiles() == 2


def test_other_ops_are_built_when_one_fails(node, tmp):
    good, bad = Op(tmp / "good"), Op(tmp / "bad", "#error no")
    done = node.opkiln("build", "--json", bad, good, check=False)
    assert done.returncode == 1
    assert value_of(json.loads(done.stdout)["path"]) == 1


@pytest.mark.parametrize("compiler", ["g++", "g++-16", "clang++-22"])
def test_a_missing_header_names_the_places_and_the_package(node, op, compiler):
    op.set_body("#include <cudnn_missing.h>")
    op.set(include_dirs=["inc"])
    error = node.error(op, env={"CXX": compiler})
    assert "Cannot find the header cudnn_missing.h. Install cudnn (conda)" in error
    assert f"Searched:\n  {op.folder}/inc\n" in error
    assert "\n  /usr/include\n" in error


def test_a_missing_library_is_reported_before_compiling(node, op):
    op.set(libraries=["cufile"], link_flags=["-Llib"])
    error = node.error(op)
    assert "cannot find the library libcufile (-lcufile). Install libcufile-dev (conda)" in error
    assert f"Searched:\n  {op.folder}/lib\n" in error
    assert node.compiles() == 0


def test_a_compilers_output_is_text_and_bounded(node, op, tmp):
    noise = r"printf 'error: \033[2J\377\n'; head -c 50000000 /dev/zero | tr '\0' x; exit 1"
    compiler = script(tmp / "c++", f'case " $* " in *" -c "*) {noise};; esac; exec g++ "$@"')
    error = node.error(op, env={"CXX": compiler})
    # On a slow machine, lines of progress come first.
    progress = r"\A(opkiln: op: (probing|compiling) .* \(\d+ s\)\n)*"
    assert re.sub(progress, "", error).startswith("opkiln: error: \\x1b[2J\n")
    assert len(error) < 40_000
    assert next(node.instance.glob("logs/*")).stat().st_size < 1_100_000


def test_an_oversized_op_file_is_refused(node, op):
    write(Path(str(op)), "# " + "x" * (2 << 20))
    assert "larger than the limit" in node.error(op)


@pytest.mark.parametrize(
    ("source", "gpu"),
    [("op.cc", []), ("op.cu", ["--gpu", "sm_80"]), ("op.hip", ["--gpu", "gfx90a"])],
)
def test_odd_paths_and_saved_forms_build_like_clean_ones(node, tmp, source, gpu):
    flags = ["-DTEXT=$(touch${IFS}ran)"]
    body = (
        '#include "h.h"\n#define S(x) #x\n#define T(x) S(x)\nstatic_assert(T(TEXT)[0] == 36, "");'
    )
    op = Op(tmp / "my óp #1, $HOME", body, "é $x " + source, include_dirs=["in c"])
    op.set(cxx_flags=flags, cuda_flags=flags, hip_flags=flags)
    op.header("in c/h.h", 5)
    clean = node.build(op, *gpu)
    assert value_of(clean["path"]) == 5
    file = Path(str(op))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert answer_of(node.start_build(".", *gpu, cwd=op.folder)) == {**clean, "outcome": "hit"}
    op.header("in c/h.h", 6)
    assert node.value(op, *gpu) == 6
    assert not list(tmp.rglob("ran"))


@pytest.mark.parametrize("warnings_after", [0, 900])
def test_an_error_among_megabytes_of_warnings_is_shown_and_logged(node, op, tmp, warnings_after):
    warning = f"#warning {'x' * 1000}\n"
    op.set_body(warning * 900 + "#error the real problem\n" + warning * warnings_after)
    error = node.error(op)
    assert "the real problem" in error.partition("Full log")[0]
    assert "the real problem" in error.partition("Output of")[2]
    assert "the real problem" in next(node.instance.glob("logs/*.log")).read_text()
    assert "the real problem" in node.opkiln("log", "op").stdout
    command = ["g++", "-c", op.source]
    plain = run(*command, cwd=tmp, env=node.environment(), check=False).stderr
    assert len(plain) > 1 << 20
    assert (node.opkiln("cc", *command, cwd=tmp, check=False).stderr == plain) is True
