"""A seeded mix of real compiler calls, run plainly and through the launcher.

Each call runs three times in one folder: plainly, as a miss and as a hit. All three must
leave the same files, print the same, and end with the same status.
"""

import os
import random

import pytest

from tests.e2e.differential import differences, observe
from tests.e2e.test_headers import INCLUDE, TORCH, without_wrapper
from tests.harness import script, wait_for, write

SEEDS = int(os.environ.get("OPKILN_TEST_SEEDS", "6"))
CALLS = 24

BODY = """#include "own.h"
#ifndef VALUE
#define VALUE 1
#endif
int value() { return VALUE + OWN + __COUNTER__; }
const char* place = __FILE__;
const char* date = __DATE__;
void scale(int* a) { for (int i = 0; i < 64; ++i) a[i] *= 3; }
"""
ENDINGS = [
    "",
    "",
    "",
    "int idle(int unused) { int also; return 0; }\n",
    '#pragma message("a note")\n#warning a warning\n',
    "int broken = undeclared;\n",
    '#include "absent.h"\n',
]
FLAGS = [
    ["-O2"],
    ["-O3"],
    ["-g"],
    ["-Wall", "-Wextra"],
    ["-Werror"],
    ["-fPIC"],
    ["-std=c++20"],
    ["-march=native"],
    ["-DVALUE=7"],
    ["-DTEXT=a b"],
    ["-fdiagnostics-color=always"],
    ["-ffunction-sections"],
    ["-frecord-gcc-switches"],
    ["-MD"],
    ["-MMD", "-MP", "-MF", "out/deps"],
    ["-MD", "-MT", "target"],
    ["-H"],
]
# Each of these writes or prints more than usual, so they are drawn less often.
RARE_FLAGS = {
    "g++": [["-fopt-info-all=notes.txt"], ["-fstack-usage"], ["-aux-info", "aux"], ["-Wa,-al"]],
    "clang++": [
        ["-fsave-optimization-record"],
        ["-fstack-usage"],
        ["--serialize-diagnostics", "d"],
    ],
}
FILES = {
    "src/own.h": "#include <stddef.h>\n#ifndef OWN\n#define OWN 1\n#endif\n",
    "src/b.cpp": "int other(int unused) { return 2; }\n",
    "more/stddef.h": "#define OWN 2\n",
    "rest": "-c 'src/a.cpp'\n",
}
# What a call makes of its source. The first is drawn half of the time.
MODES = [
    "-c src/a.cpp",
    "@rest",
    "-S src/a.cpp",
    "-E src/a.cpp",
    "-c src/a.cpp src/b.cpp",
    "-c src/a.cpp -g -gsplit-dwarf",
    "-c src/a.cpp --coverage -frandom-seed=1",
    "-c src/a.cpp -save-temps",
    "-shared -fPIC src/a.cpp src/b.cpp",
]
VARIABLES = [
    {"SITE_FLAGS": "-DVALUE=2"},
    {"SITE_FLAGS": "-DVALUE=3 -g"},
    {"CPATH": "more"},
    {"CPLUS_INCLUDE_PATH": ":more"},
    {"LANG": "C.UTF-8"},
    {"GCC_COLORS": "warning=01;32"},
    {"GCC_EXTRA_DIAGNOSTIC_OUTPUT": "fixits-v2"},
    {"CCC_OVERRIDE_OPTIONS": "#+-DOWN=5"},
    {"DEPENDENCIES_OUTPUT": "out/by-variable.d"},
    {"CC_PRINT_HEADERS": "1"},
    {"RANK": "3", "SLURM_JOB_ID": "9"},
]
WRAPPERS = [
    None,
    None,
    None,
    'exec {} $SITE_FLAGS "$@"',
    'echo building; {} "$@"; status=$?; echo done >&2; exit $status',
    'echo "$SITE_FLAGS" >>calls.log; exec {} "$@"',
]


def draw(rng, tmp):
    """Returns a source, a command and its variables."""
    name = rng.choice(["g++", "g++-16", "clang++-22"])
    wrapper = rng.randrange(len(WRAPPERS))
    compiler = without_wrapper(name)
    if WRAPPERS[wrapper]:
        compiler = [script(tmp / f"bin/{wrapper}/{name}", WRAPPERS[wrapper].format(name))]
    flags = rng.sample(FLAGS, rng.randint(0, 4))
    if rng.random() < 0.15:
        flags.append(rng.choice(RARE_FLAGS[name.partition("-")[0]]))
    env = {"SOURCE_DATE_EPOCH": "1000"}
    for variables in rng.sample(VARIABLES, rng.randint(0, 2)):
        env.update(variables)
    source = rng.choice(["", INCLUDE]) + BODY + rng.choice(ENDINGS)
    output = rng.choice([[], ["-o", "out/a b.o"]])
    words = [word for flag in flags for word in flag]
    mode = (MODES[0] if rng.random() < 0.5 else rng.choice(MODES)).split()
    return source, [*compiler, f"-isystem{tmp}/torch", *words, *mode, *output], env


def observe_call(node, folder, source, command, env, earlier_outputs):
    earlier = ("a.o", "a.d", "out/a b.o", "out/a b.d", "out/deps") if earlier_outputs else ()
    return observe(folder, {**FILES, "src/a.cpp": source}, command, node.environment(env), earlier)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, SEEDS))]
)
def test_the_launcher_does_what_the_compiler_does(node, tmp, seed):
    rng = random.Random(seed)
    write(tmp / "torch/torch/extension.h", TORCH + "const int counted = __COUNTER__;\n")
    write(tmp / "torch/torch/detail.h", "#define DETAIL 1\n")
    folder, launcher = tmp / "work", [node.program, "cc"]
    # The first call is one that a precompiled header can serve.
    usual = ["g++", f"-isystem{tmp}/torch", "-c", "src/a.cpp"]
    first = INCLUDE + BODY, usual, {"SOURCE_DATE_EPOCH": "1000"}
    for source, command, env in [first, *(draw(rng, tmp) for _ in range(CALLS))]:
        earlier_outputs = rng.random() < 0.5
        if source.startswith(INCLUDE):
            # Another source with the same flags, after which the precompiled header is made.
            observe_call(node, folder, INCLUDE, launcher + command, env, False)
            wait_for(lambda: not node.status()["background"], "the precompiled header")
        plain = observe_call(node, folder, source, command, env, earlier_outputs)
        for attempt in ("miss", "hit"):
            served = observe_call(node, folder, source, launcher + command, env, earlier_outputs)
            assert not differences(served, plain), (attempt, command, env, source)
    # Otherwise running everything plainly would pass.
    status = node.status()
    assert status["hits"] >= CALLS // 4
    assert status["compiles_with_header"] > 0
