"""The state that compilers do and do not restore from a precompiled header.

Each case runs through the launcher, and its object, dependency file, diagnostics and exit status must
be those of the plain compiler. Each also says which compilers must still use the header.
"""

import hashlib
import os
import sysconfig
from dataclasses import dataclass, field

import pytest

from tests.e2e.test_headers import INCLUDE, TWICE, WITH_DEBIANS_LIBSTDCXX, uses, without_wrapper
from tests.harness import SITE, SYSTEM_PATH, Op, run, write

GCC, CLANG, BOTH, NONE = {"g++"}, {"clang"}, {"g++", "clang"}, set()


@dataclass
class Case:
    served: set
    torch: str = ""  # The text of torch/extension.h.
    source: str = ""  # What follows the include.
    flags: str = ""
    ahead: str = INCLUDE
    # Beside torch's folder, unless the name starts with src/.
    files: dict = field(default_factory=dict)
    touch: str = ""  # This file gets another time after the header is made.


def region(kind, code, option="-Wsign-compare"):
    pragma = "#pragma GCC diagnostic"
    return f'{pragma} push\n{pragma} {kind} "{option}"\n{code}\n{pragma} pop\n'


PUSHED = '#define V 1\n#pragma push_macro("V")\n#undef V\n#define V 2\n'
POP = '#pragma pop_macro("V")\n'
NAMES_ITS_FILE = "template <class T> const char* file(T) { return __builtin_FILE(); }\n"
LESS = "template <class T> bool less(T a, unsigned b) { return a < b; }"
USE_LESS = "bool f(int a) { return less(a, 1); }\n"
OLD = "[[deprecated]] int old();\n"
IDLE = "inline void idle() { int unused; }\n"
CODE = """template <class T> T sum(T x) { static T n; for (T i = 0; i < x; ++i) n += i; return n; }
struct Base { virtual const char* name() { return __FILE__; } };
namespace space { int outside(); }
using space::outside;
"""
USE_CODE = "int f(int x) { return sum(x) + *Base().name() + outside(); }"

PREPROCESSOR = {
    "counter": Case(BOTH, "const int a = __COUNTER__;", "int b = __COUNTER__;"),
    "include level": Case(GCC, "int a = __INCLUDE_LEVEL__;", "int b = __INCLUDE_LEVEL__;"),
    "include level below an own header": Case(
        NONE, "int a = __INCLUDE_LEVEL__;", ahead='#include "own.h"\n', files={"src/own.h": INCLUDE}
    ),
    "base file in the header": Case(NONE, "const char* a = __BASE_FILE__;"),
    "base file in the source": Case(BOTH, "#define B __BASE_FILE__", "const char* a = B;"),
    "timestamp": Case(BOTH, "const char* a = __TIMESTAMP__;", "const char* b = __TIMESTAMP__;"),
    "timestamp after a touch": Case(
        NONE, "const char* a = __TIMESTAMP__;", touch="torch/extension.h"
    ),
    "undefined flag": Case(CLANG, "#undef N", "#ifdef N\nint a;\n#endif\nint b;", "-DN"),
    "redefined flag": Case(BOTH, "#undef N\n#define N 2", "int a = N;", "-DN=1"),
    "defined despite -U": Case(BOTH, "#define N", "#ifdef N\nint a;\n#endif\nint b;", "-UN"),
    "undefined op name": Case(
        NONE, "#undef TORCH_EXTENSION_NAME", "#ifdef TORCH_EXTENSION_NAME\nint a;\n#endif\nint b;"
    ),
    "once after a touch": Case(
        BOTH,
        "#include <once.h>\n#undef V\n#define V 2",
        "#include <once.h>\nint a = V;",
        files={"once.h": "#pragma once\n#undef V\n#define V 1\n"},
        touch="once.h",
    ),
    "import": Case(
        BOTH, "#import <o.h>", "#include <o.h>", "-Wno-deprecated", files={"o.h": "int a;"}
    ),
    "push_macro": Case(GCC, PUSHED, POP + "int a = V;"),
    "push_macro popped in a system header": Case(
        GCC,
        PUSHED,
        "#include <pop.h>\nint a = V;",
        files={"pop.h": "#pragma GCC system_header\n" + POP},
    ),
    "push_macro popped in the header": Case(BOTH, PUSHED + POP, "int a = V;", "-w"),
    "poison": Case(NONE, "#pragma GCC poison bad", "int bad;"),
    "name with a dot": Case(
        GCC, '#include "./o.h"', "auto a = file(1);", files={"torch/o.h": NAMES_ITS_FILE}
    ),
    "second inclusion": Case(BOTH, "#include <assert.h>", "#include <assert.h>\nint a;"),
    "second name": Case(
        GCC,
        '#include "../o.h"',
        "#include <o.h>\nauto a = file(1);",
        files={"o.h": f"#ifndef O\n#define O\n{NAMES_ITS_FILE}#endif\n#define P\n"},
    ),
}

CODE_GENERATION = {
    "weak": Case(NONE, "#pragma weak w", 'extern "C" int w(); int a = w();'),
    "redefine_extname": Case(
        NONE, "#pragma redefine_extname o n", 'extern "C" int o(); int a = o();'
    ),
    "contraction": Case(
        NONE, "#pragma STDC FP_CONTRACT OFF", "float f(float a) { return a * a + a; }", "-O2 -mfma"
    ),
    "_Pragma": Case(NONE, '_Pragma("pack(1)")', "struct S { char c; int i; }; int a = sizeof(S);"),
    "pack region": Case(
        BOTH,
        "#pragma pack(push, 1)\ntemplate <class T> struct S { char c; T i; };\n#pragma pack(pop)",
        "int a = sizeof(S<int>);",
    ),
    "visibility region": Case(
        BOTH, f"#pragma GCC visibility push(hidden)\n{CODE}#pragma GCC visibility pop", USE_CODE
    ),
    "optimize region": Case(
        BOTH,
        f'#pragma GCC push_options\n#pragma GCC optimize("O3")\n{CODE}#pragma GCC pop_options',
        USE_CODE,
        "-O1",
    ),
    "ident": Case(BOTH, '#ident "torch"', "int a;"),
    "asm": Case(BOTH, 'asm("first: .long 1");', 'asm("second: .long 2");'),
    "initializers": Case(BOTH, "int e(int); int a = e(1); static int b = e(2);", "int c = e(3);"),
    "initializers in a namespace": Case(
        GCC, "int e(int); namespace n { int a = e(1); } int b = e(n::a);"
    ),
    "initializers that an optimizer drops": Case(
        GCC,
        "static int n; static int next() { return ++n; }\n"
        "namespace inner { static int a = next(); } static int b = next();",
        "int f() { return b; }",
        "-O2",
    ),
    "initializer of a variable that only the source uses": Case(
        GCC, "int e(); int x = e(); static int a = x; int y = ++x;", "int f() { return a; }"
    ),
    "alias": Case(GCC, 'extern "C" int r() { return 1; } int a() __attribute__((alias("r")));'),
    **{
        flags: Case(served, CODE, USE_CODE, flags)
        for flags, served in {
            "-O2 -fPIC": BOTH,
            "-g": GCC,
            "-O2 -g": NONE,
            "-O2 -g1 -ffile-prefix-map=/var=/x": BOTH,
            "-fsanitize=address,undefined": BOTH,
        }.items()
    },
}

OWN = {"ahead": '// A licence.\n#include "own.h"\n'}
NESTED = {"a.h": "\n#include <b.h>\n#include <c.h>\n", "b.h": OLD, "c.h": LESS}

DIAGNOSTICS = {
    "the source's own": Case(BOTH, CODE, IDLE, "-Wall"),
    "a note in the header": Case(BOTH, "#include <a.h>", "int a = old();", files=NESTED),
    **{
        f"chains through an own header {flags}": Case(
            GCC if flags else BOTH,
            "#include <a.h>",
            USE_LESS + "int a = old();",
            "-Wsign-compare -Wall " + flags,
            files={**NESTED, "src/own.h": f"#pragma once\n\n{INCLUDE}{IDLE}"},
            **OWN,
        )
        for flags in ("", "-fdiagnostics-color=always")
    },
    "a macro ahead of the include": Case(
        NONE,
        "template <class T> T f(T a) { return a + BIG; }",
        "int a = f(1);",
        "-Wall",
        ahead="#define BIG (T(1) << 40)\n" + INCLUDE,
    ),
    "a macro that the header redefines": Case(
        NONE, "#undef P\n#define P 2", "int a;", ahead="#define P 1\n" + INCLUDE
    ),
    "ignored": Case(BOTH, region("ignored", LESS), USE_LESS, "-Wsign-compare"),
    "ignored under -Werror": Case(
        BOTH, region("ignored", LESS), USE_LESS, "-Wsign-compare -Werror"
    ),
    "ignored, and an error from -Werror": Case(
        NONE, region("ignored", LESS), USE_LESS + IDLE, "-Wall -Werror"
    ),
    "ignored among others": Case(
        GCC,
        "#include <quiet.h>\n#include <loud.h>\n" + OLD,
        USE_LESS + "bool g(int a) { return loud(a, old()); }\nstatic void unused() {}",
        "-Wall -Wsign-compare -fdiagnostics-color=always",
        files={"quiet.h": region("ignored", LESS), "loud.h": LESS.replace("less", "loud")},
    ),
    "ignored around a macro's use": Case(
        BOTH,
        "#define LESS(a, b) (a < b)\n" + region("ignored", LESS.replace("a < b", "LESS(a, b)")),
        USE_LESS,
        "-Wsign-compare",
    ),
    "ignored around a macro's definition": Case(
        BOTH,
        "int a;\n" + region("ignored", "#define LESS(a, b) (a < b)"),
        "bool f(unsigned b) { return LESS(a, b); }",
        "-Wsign-compare",
    ),
    # g++ 16 keeps the pragma in a precompiled header, and g++ 12 does not.
    "ignored for an unused function": Case(
        CLANG | {"g++-16"},
        region("ignored", "static void unused() {}", "-Wunused-function"),
        "",
        "-Wall",
    ),
    "warning region": Case(CLANG, region("warning", LESS), USE_LESS),
    "error region": Case(NONE, region("error", LESS), USE_LESS),
    "#warning": Case(BOTH, '#warning "old"\n#pragma message "older"', "int a;", "-Wno-such-thing"),
    "warnings in the header and the source": Case(NONE, IDLE, '#warning "later"', "-Wall"),
    "unused function": Case(BOTH, "static void unused() {}\nstatic int idle;", "int a;", "-Wall"),
    "unused private field": Case(GCC, "class C { int p; public: C() {} };", "", "-Wall"),
    "unused private field of a class that the source completes": Case(
        GCC, "class C { int p; public: C(); };", "C::C() {}", "-Wall"
    ),
    "unused macro": Case(
        CLANG, "", "int a = P;", "-Wunused-macros", ahead="#define P 1\n" + INCLUDE
    ),
    "deprecated macro": Case(GCC, "#define M 1\n#pragma clang deprecated(M)", "int a = M;"),
    "mismatched tags": Case(CLANG, "struct S;", "class S {};", "-Wmismatched-tags"),
    "system header": Case(BOTH, "#pragma GCC system_header\n" + LESS, USE_LESS, "-Wsign-compare"),
    "own header in a system folder": Case(
        NONE,
        "",
        USE_LESS,
        "-Wsign-compare -I{tmp}/src -isystem {tmp}/src",
        ahead="#include <own.h>\n" + INCLUDE,
        files={"src/own.h": LESS},
    ),
    "a warning about a flag": Case(BOTH, CODE, USE_CODE, "-Wstrict-prototypes -Wl,-z,now"),
    "-H": Case(NONE, CODE, USE_CODE, "-H"),
}

OF_ONE_COMPILER = {
    "-fopt-info": ("g++", Case(GCC, CODE, USE_CODE, "-O2 -fopt-info")),
    "-frecord-gcc-switches": ("g++", Case(GCC, CODE, USE_CODE, "-frecord-gcc-switches")),
    "-Rpass": ("clang++-22", Case(NONE, CODE, USE_CODE, "-O2 -Rpass=inline")),
    "colours and no warning": ("clang++-22", Case(CLANG, CODE, USE_CODE, "-fcolor-diagnostics")),
}


def marks_of(compiler):
    return [pytest.mark.full] if compiler in ("g++-11", "g++") else []


def each(cases, *compilers):
    return [
        pytest.param(compiler, case, id=f"{name.strip()}-{compiler}", marks=marks_of(compiler))
        for name, case in cases.items()
        for compiler in compilers
    ]


def lay_out(tmp, case):
    files = {"torch/extension.h": f"#pragma once\n{case.torch}\n", **case.files}
    for name, text in files.items():
        write(tmp / ("" if name.startswith("src/") else "include") / name, text)


def compare(node, tmp, command, ahead, rest, after_header=lambda: None):
    """Has the launcher make the header of `ahead`, and compares it with the plain compiler."""

    write(tmp / "src/first.cpp", ahead)
    write(tmp / "src/op.cpp", ahead + rest)

    def build(name, *launcher):
        source = tmp / f"src/{name}.cpp"
        words = [*launcher, *command, f"-DTORCH_EXTENSION_NAME={name}", "-MD", "-c", source]
        words += ["-o", f"{name}.o"]
        done = run(*words, cwd=tmp, env=node.environment(), check=False)
        outputs = [tmp / f"{name}.o", tmp / f"{name}.d"] if done.returncode == 0 else []
        written = [hashlib.sha256(path.read_bytes()).hexdigest() for path in outputs]
        for path in outputs:
            path.unlink()
        return done.returncode, done.stdout + done.stderr, written

    build("first", node.program, "cc")
    # With no header to make, this would make the installed torch's.
    node.opkiln("warm", env={"PATH": SYSTEM_PATH}, check=False)
    after_header()
    ours = build("op", node.program, "cc")
    assert ours == build("op")
    return ours[1]


@pytest.mark.parametrize(
    ("compiler", "case"),
    [
        *each({**PREPROCESSOR, **CODE_GENERATION}, "g++", "g++-16", "clang++-22"),
        # g++ 12 shortens include chains, and g++ 11 does not.
        *each(DIAGNOSTICS, "g++-11", "g++", "g++-16", "clang++-22"),
        *(pytest.param(*row, id=name) for name, row in OF_ONE_COMPILER.items()),
    ],
)
def test_a_header_changes_nothing_that_the_compiler_writes(node, tmp, compiler, case):
    lay_out(tmp, case)
    command = [
        *without_wrapper(compiler),
        f"-I{tmp}/include",
        *case.flags.format(tmp=tmp).split(),
    ]

    def touch():
        if case.touch:
            os.utime(tmp / "include" / case.touch, (1, 1))

    compare(node, tmp, command, case.ahead, case.source + "\n", touch)
    assert uses(node) == any(compiler.startswith(name) for name in case.served)


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
def test_an_op_keeps_its_header_with_debug_information_and_a_deprecated_call(node, tmp, compiler):
    node.env["CXX"] = compiler
    lay_out(tmp, Case(BOTH, "const int a = __COUNTER__;\n[[deprecated]] inline void old() {}"))
    body = INCLUDE + "void f() { old(); }\n#define VALUE __COUNTER__"
    op = Op(tmp / "op", body, cxx_flags=["-O2", "-g", "-isystem", str(tmp / "include")])
    node.opkiln("warm", op)
    warnings = node.opkiln("build", op).stderr
    assert "deprecated" in warnings
    assert "opkiln_prefix" not in warnings
    assert (node.value(op), uses(node)) == (1, 1)


@pytest.mark.full
@pytest.mark.parametrize(
    "command", ["g++ -O2 -g1 -Wall", "g++ -g -Wall", "clang++-22 -O2 -g1 -Wall"]
)
def test_real_torch_keeps_its_header_under_the_flags_of_a_setup_py(node, tmp, command):
    node.env.update(WITH_DEBIANS_LIBSTDCXX)
    torch = SITE / "torch/include"
    folders = [torch, torch / "torch/csrc/api/include", sysconfig.get_path("include")]
    words = [*command.split(), "-std=c++20", "-fPIC", *(f"-I{folder}" for folder in folders)]
    rest = TWICE.removeprefix(INCLUDE) + (
        "bool on_gpu(torch::Tensor x) { return x.type().is_cuda(); }\n"
        'TORCH_LIBRARY_IMPL(op, CPU, m) { m.impl("twice", &twice); }\n'
    )
    assert "deprecated" in compare(node, tmp, words, INCLUDE, rest)
    assert uses(node) == 1
