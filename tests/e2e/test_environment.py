"""Variables, standard input and limits: a command gets what its caller's own would."""

import resource

import pytest

from tests.harness import (
    NVCC_CLANG,
    PIP_CUDA,
    TOOLS,
    Op,
    answer_of,
    run,
    script,
    value_of,
    wait_for,
    write,
)

SOURCE = '#ifndef VALUE\n#define VALUE 1\n#endif\nextern "C" int value() { return VALUE; }\n'
DEFAULT = "#ifndef VALUE\n#define VALUE 1\n#endif"

COMPILED_WRAPPER = r"""#include <stdlib.h>
#include <unistd.h>
int main(int count, char** words) {
  char** all = calloc(count + 2, sizeof(char*));
  for (int i = 1; i < count; ++i) all[i] = words[i];
  all[0] = "g++";
  all[count] = getenv("SITE_FLAGS");
  return execvp(all[0], all);
}"""


def make_wrapper(kind, tmp):
    """A compiler that adds the flag in SITE_FLAGS."""
    # Python lists the folder of its script, so that one holds nothing else.
    path = write(tmp / "site/c++", "")
    if kind == "compiled":
        run("gcc", "-O2", write(tmp / "wrapper.c", COMPILED_WRAPPER), "-o", path)
        return path
    if kind == "python module":
        module = 'import os\nflags = os.environ.get("SITE_FLAGS", "").split()\n'
        run("/usr/bin/python3", "-m", "py_compile", write(tmp / "site/conf.py", module))
    conf = write(tmp / "include/site.conf", "flags=$SITE_FLAGS")
    texts = {
        "python module": "#!/usr/bin/python3 -S\nimport conf, os, sys\n"
        'os.execvp("g++", ["g++", *conf.flags, *sys.argv[1:]])',
        "script": '#!/bin/sh\nexec g++ $SITE_FLAGS "$@"',
        "sourced": f'#!/bin/sh\n. {conf}\nexec g++ $flags "$@"',
        "computed name": '#!/bin/bash\nfor name in ${!SITE_@}; do flags+=" ${!name}"; done\nexec g++ $flags "$@"',
        "python": "#!/usr/bin/python3 -S\nimport os, sys\n"
        'os.execvp("g++", ["g++", *os.environ.get("SITE_FLAGS", "").split(), *sys.argv[1:]])',
    }
    return write(path, texts[kind], 0o755)


def launched_value(node, tmp, compiler, *flags, **options):
    source = tmp / "a.cpp"
    if not source.exists():
        write(source, SOURCE)
    node.opkiln("cc", compiler, "-fPIC", *flags, "-c", source, "-o", "a.o", cwd=tmp, **options)
    run("g++", "-shared", "a.o", "-o", "a.so", cwd=tmp)
    return value_of(tmp / "a.so")


@pytest.mark.parametrize("way", ["op", "launcher"])
@pytest.mark.parametrize(
    "kind", ["script", "sourced", "computed name", "python", "python module", "compiled"]
)
def test_a_variable_that_a_wrapper_reads_counts_and_no_other_does(node, tmp, kind, way):
    compiler = node.env["CXX"] = make_wrapper(kind, tmp)
    op = Op(tmp / "op", DEFAULT)

    def build(**env):
        if way == "op":
            return node.value(op, env=env), node.compiles()
        return launched_value(node, tmp, compiler, env=env), node.compiles()

    assert build() == (1, 1)
    assert build(SITE_FLAGS="-DVALUE=2") == (2, 2)
    assert build(SITE_FLAGS="-DVALUE=3") == (3, 3)
    job = {"RANK": 5, "LOCAL_RANK": 1, "SLURM_JOB_ID": 77, "SEED": 4, "LR": 0.1, "RUN_NAME": "b"}
    assert build(SITE_FLAGS="-DVALUE=2", **job) == (2, 3)
    node.stop()
    assert build(SITE_FLAGS="-DVALUE=3", HOSTNAME="n2", TERM="dumb") == (3, 0)
    assert build() == (1, 0)


@pytest.mark.parametrize("prefix", [[], [TOOLS / "deny_ptrace"]], ids=["ptrace", "without ptrace"])
@pytest.mark.parametrize("compiler", ["g++", "g++-16", "clang++-22"])
def test_a_word_in_included_code_or_in_a_compilers_tables_is_no_variable(
    node, tmp, compiler, prefix
):
    node.prefix, node.env["CXX"] = prefix, compiler
    op = Op(tmp / "op", '#include "kernel.inc"\n#include "Lib/Core"\n#define VALUE 1')
    write(op.folder / "kernel.inc", "template <int RANK> struct Shape {};")
    write(op.folder / "Lib/Core", "enum { BATCH_SIZE };")
    node.build(op)
    names = "RANK BATCH_SIZE SIZE VERSION CONFIG OUTPUT MEMORY NAME TARGET DEVICE DEBUG MODEL LD"
    assert (
        node.build(op, env={"LD_PRELOAD": "", **dict.fromkeys(names.split(), 1)})["outcome"]
        == "hit"
    )


@pytest.mark.parametrize("name", ["LEVEL", "LOCAL_RANK"])
def test_a_variable_in_the_value_of_another_counts(node, tmp, name):
    node.env["CXX"] = script(tmp / "c++", 'eval "flags=$SITE_FLAGS"; exec g++ $flags "$@"')
    node.env["SITE_FLAGS"] = f"-DVALUE=${{{name}}}+0"
    op = Op(tmp / "op", "")
    assert [node.value(op, env={name: value}) for value in (2, 3, 2)] == [2, 3, 2]


def test_home_counts_for_a_compiled_wrapper_that_reads_it(node, tmp):
    source = write(tmp / "wrapper.c", COMPILED_WRAPPER.replace("SITE_FLAGS", "HOME"))
    run("gcc", source, "-o", tmp / "wrap.cxx")
    for value in (2, 3):
        assert (
            launched_value(node, tmp, tmp / "wrap.cxx", env={"HOME": f"-DVALUE={value}"}) == value
        )


def test_why_names_the_variable_and_not_its_value(node, tmp):
    node.env["CXX"] = make_wrapper("script", tmp)
    op = Op(tmp / "op", DEFAULT)
    for value in ("-DFLAVOUR=vanilla", "-DFLAVOUR=pistachio"):
        node.build(op, env={"SITE_FLAGS": value})
    assert "environment SITE_FLAGS changed" in " ".join(node.opkiln("why", "op").stdout.split())
    node.stop()
    assert b"pistachio" not in (node.instance / "history.db").read_bytes()


@pytest.mark.parametrize("name", ["RANK", "BUILD_TOKEN"])
def test_a_script_gets_a_rank_or_a_token_that_it_names(node, tmp, name):
    node.env["CXX"] = script(tmp / "c++", f'exec g++ -DVALUE=${name} "$@"')
    op = Op(tmp / "op", "")
    assert [node.value(op, env={name: value}) for value in (2, 3, 2)] == [2, 3, 2]
    assert node.compiles() == 2


def test_ranks_that_join_a_build_get_their_own_variables(node, tmp, gate):
    node.env["CXX"] = script(tmp / "site-c++", f'exec {gate.compiler} $SITE_FLAGS "$@"')
    op, values = Op(tmp / "op", DEFAULT), [2, 3, 2, 3, 2]
    ranks = [
        node.start_build(op, env={"SITE_FLAGS": f"-DVALUE={value}", "RANK": rank})
        for rank, value in enumerate(values)
    ]
    gate.wait()
    wait_for(lambda: [build["waiting"] for build in node.status()["builds"]] == [5], "the ranks")
    gate.open()
    assert [value_of(answer_of(rank)["path"]) for rank in ranks] == values
    assert node.compiles() == 2


def test_the_tier_keeps_builds_with_other_variables_apart(make_node, tmp):
    op, compiler = Op(tmp / "op", DEFAULT), make_wrapper("script", tmp)
    seen = []
    for number, value in enumerate([2, 3, 2, 3]):
        node = make_node(tmp / f"node{number}")
        env = {"CXX": compiler, "OPKILN_SHARED": tmp / "tier", "SITE_FLAGS": f"-DVALUE={value}"}
        answer = node.build(op, env={**env, "SLURM_JOB_ID": number})
        seen.append((value_of(answer["path"]), answer["outcome"]))
        node.stop()
    assert seen == [(2, "built"), (3, "built"), (2, "fetched"), (3, "fetched")]


def test_nvcc_gets_its_host_compiler_from_its_variable(node, tmp):
    write(tmp / "k.cu", '#ifdef __clang__\nconst char* host = "by clang";\n#endif\n')
    for env in ({}, {"NVCC_CCBIN": NVCC_CLANG}, {}):
        node.opkiln("cc", PIP_CUDA / "bin/nvcc", "-c", "k.cu", cwd=tmp, env=env)
        assert (b"by clang" in (tmp / "k.o").read_bytes()) == bool(env)
    assert node.compiles() == 2


def test_a_variable_in_an_argument_reaches_the_shell_that_expands_it(node, tmp):
    compiler = script(tmp / "c++", 'eval "exec g++ $*"')
    for value in (2, 3):
        assert launched_value(node, tmp, compiler, "-DVALUE=$LEVEL", env={"LEVEL": value}) == value


@pytest.mark.parametrize("prefix", [[], [TOOLS / "deny_ptrace"]], ids=["ptrace", "without ptrace"])
class TestStreams:
    @pytest.mark.parametrize("path", ["/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"])
    def test_a_header_on_standard_input(self, node, tmp, prefix, path):
        node.prefix = prefix
        for value in (2, 3):
            text = f"#define VALUE {value}\n"
            assert launched_value(node, tmp, "g++", "-include", path, input=text) == value

    def test_a_header_on_another_descriptor(self, node, tmp, prefix):
        node.prefix = prefix
        with write(tmp / "value.h", "#define VALUE 4\n").open() as header:
            flags = ["-include", f"/dev/fd/{header.fileno()}"]
            assert launched_value(node, tmp, "g++", *flags, pass_fds=[header.fileno()]) == 4

    @pytest.mark.parametrize(
        "reading",
        ["read flag", "[ -p /dev/stdin ] && read flag", "read flag <&3", "flag=$(cat /dev/fd/3)"],
    )
    def test_a_wrapper_that_reads_a_stream(self, node, tmp, prefix, reading):
        node.prefix = [*prefix, "sh", "-c", 'exec "$@" 3<&0', "sh"]
        compiler = script(tmp / "c++", f'{reading}; exec g++ $flag "$@"')
        for value in (2, 3):
            assert launched_value(node, tmp, compiler, input=f"-DVALUE={value}\n") == value

    def test_a_wrappers_own_pipes_and_its_standard_output_are_cached(self, node, tmp, prefix):
        node.prefix = prefix
        text = '#!/bin/bash\necho compiling\nexec g++ $(cat <(echo -DVALUE=5)) "$@"'
        compiler = write(tmp / "c++", text, 0o755)
        write(tmp / "a.cpp", SOURCE)
        for _ in range(2):
            done = node.opkiln("cc", compiler, "-c", "a.cpp", "-o", "a.o", cwd=tmp)
            assert (done.stdout, done.stderr, node.compiles()) == ("compiling\n", "", 1)

    def test_a_file_that_the_compiler_adds_to_gets_each_line_once(self, node, tmp, prefix):
        node.prefix = prefix
        write(tmp / "a.c", "void f(int* a) { for (int i = 0; i < 64; ++i) a[i] *= 3; }")
        command = ["gcc", "-O3", "-fopt-info-vec=vec.txt", "-c", "a.c"]
        run(*command, cwd=tmp)
        plain = (tmp / "vec.txt").read_text()
        assert "vectorized" in plain
        for _ in range(2):
            (tmp / "vec.txt").unlink()
            node.opkiln("cc", *command, cwd=tmp)
            assert (tmp / "vec.txt").read_text() == plain


def limited(which, soft, hard=None):
    return {"preexec_fn": lambda: resource.setrlimit(which, (soft, hard or soft))}


LOW_LIMITS = {
    "file size": limited(resource.RLIMIT_FSIZE, 1000 << 10),
    "soft file size": limited(resource.RLIMIT_FSIZE, 1000 << 10, resource.RLIM_INFINITY),
    "address space": limited(resource.RLIMIT_AS, 3 << 30),
    "processor time": limited(resource.RLIMIT_CPU, 1000),
    "stack": limited(resource.RLIMIT_STACK, 4 << 20),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("limit", LOW_LIMITS)
def test_the_limits_of_whoever_started_the_daemon_bind_no_later_job(node, tmp, limit):
    show = "ulimit -f; ulimit -v; ulimit -t; ulimit -s"
    compiler = script(tmp / "c++", f'({show}) >{tmp}/limits; exec g++ "$@"')
    node.opkiln("start", **LOW_LIMITS[limit])
    op = Op(tmp / "op", "char data[4 << 20] = {7};\n#define VALUE data[0]")
    assert node.value(op, env={"CXX": compiler}) == 7
    assert (tmp / "limits").read_text() == run("sh", "-c", show).stdout
    assert len(node.statuses()) == 1


@pytest.mark.unsanitized
def test_a_caller_with_higher_limits_does_not_end_a_limited_jobs_build(node, tmp, gate):
    rank = node.start_build(Op(tmp / "small"), **LOW_LIMITS["file size"])
    gate.wait()
    large = Op(tmp / "large", "char data[4 << 20] = {7};\n#define VALUE data[0]")
    assert node.value(large, env={"CXX": "g++"}) == 7
    gate.open()
    assert (value_of(answer_of(rank)["path"]), gate.arrivals()) == (1, 1)


@pytest.mark.unsanitized
def test_a_compiler_gets_its_callers_limits(node, tmp):
    compiler = script(tmp / "c++", 'exec g++ -DVALUE=$(ulimit -s) "$@"')
    node.opkiln("start")
    stack = limited(resource.RLIMIT_STACK, 16 << 20, resource.RLIM_INFINITY)
    assert launched_value(node, tmp, compiler, **stack) == 16384


@pytest.mark.root
@pytest.mark.parametrize("asked_by", ["flag", "wrapper", "variable", "nobody"])
def test_native_is_not_shared_with_a_cpu_that_differs_in_an_unknown_feature(
    make_node, tmp, asked_by
):
    with open("/proc/cpuinfo") as cpuinfo:
        newer = write(tmp / "cpuinfo", cpuinfo.read().replace(" sse2 ", " sse2 avx10_9 "))
    own = "-march=native" if asked_by == "wrapper" else ""
    compiler = script(tmp / "c++", f'exec g++ {own} $SITE_FLAGS "$@"')
    flags = ["-march=native"] if asked_by == "flag" else []
    compiles = []
    for number, is_newer in enumerate([False, False, True]):
        node = make_node(tmp / f"node{number}")
        node.env["OPKILN_SHARED"] = tmp / "tier"
        node.env["SITE_FLAGS"] = "-march=native" if asked_by == "variable" else ""
        if is_newer:
            bind = f'mount --bind {newer} /proc/cpuinfo && exec "$@"'
            node.prefix = ["unshare", "--mount", "sh", "-c", bind, "sh"]
        launched_value(node, tmp, compiler, *flags)
        compiles.append(node.compiles())
        node.stop()
    assert compiles == [1, 0, 0 if asked_by == "nobody" else 1]


@pytest.mark.parametrize("spelling", ["conda/include", "conda/include/"])
def test_condas_include_folder_keeps_its_place_if_the_op_names_it(node, tmp, spelling):
    write(tmp / "conda/include/value.h", "#define VALUE 1\n")
    write(tmp / "later/value.h", "#define VALUE 2\n")
    op = Op(tmp / "op", "#include <value.h>", cxx_flags=[f"-I{tmp}/{spelling}", f"-I{tmp}/later"])
    assert node.value(op, env={"CONDA_PREFIX": tmp / "conda"}) == 1
