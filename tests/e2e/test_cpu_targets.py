"""`native` on this machine and for others."""

import json

import pytest

from tests.harness import Op, run, write

SIMD = """
#if defined(__AVX512__) && defined(__AVX512F__)
#define VALUE 512
#elif defined(__AVX256__) && defined(__AVX2__) && !defined(__AVX512F__)
#define VALUE 256
#elif defined(__SVE__) && defined(__ARM_FEATURE_SVE)
#define VALUE 3
#elif defined(__NEON__) && defined(__ARM_FEATURE_DOTPROD) && !defined(__ARM_FEATURE_SVE)
#define VALUE 2
#elif defined(__VSX__) && defined(_ARCH_PWR9) && !defined(_ARCH_PWR10)
#define VALUE 9
#elif defined(__SCALAR__) && !defined(__AVX2__)
#define VALUE 1
#endif
"""


@pytest.fixture
def op(tmp):
    return Op(tmp / "op", SIMD, cxx_flags=["-O3", "-march=native"])


@pytest.mark.parametrize("compiler", ["g++", "g++-11", "g++-16", "clang++-22"])
def test_the_macro_and_the_flags_agree_on_this_cpu(node, op, compiler):
    node.env["CXX"] = compiler
    features = json.loads(node.opkiln("fingerprint").stdout)["cpu"]["features"]
    assert node.value(op) == (512 if "avx512f" in features else 256 if "avx2" in features else 1)
    assert "native" not in node.commands(op)[0].replace(str(op.source), "")


def test_a_compiler_older_than_the_cpu_steps_down(node, op):
    command = node.commands(op, "--cpu", "znver5", env={"CXX": "g++-11"})[0].split()
    assert {"-march=znver3", "-mavx512f", "-mavx512bf16", "-D__AVX512__"} <= set(command)
    assert node.compiles() == 0


@pytest.mark.parametrize(
    ("cpu", "triple", "emulator", "value", "compiler"),
    [
        ("power9", "powerpc64le-linux-gnu", ["qemu-ppc64le", "-cpu", "power9"], 9, None),
        ("neoverse-n1", "aarch64-linux-gnu", ["qemu-aarch64", "-cpu", "neoverse-n1"], 2, None),
        ("neoverse-v2", "aarch64-linux-gnu", ["qemu-aarch64", "-cpu", "max"], 3, None),
        ("neoverse-v1", "aarch64-linux-gnu", ["qemu-aarch64", "-cpu", "max"], 3, "clang++-22"),
        ("haswell", "x86_64-linux-gnu", ["qemu-x86_64", "-cpu", "Haswell"], 256, None),
    ],
)
def test_a_build_for_another_cpu_runs_there(node, op, tmp, cpu, triple, emulator, value, compiler):
    loop = "float data[999]; static int sum() { for (int i = 0; i < 999; ++i) data[i] += i; return data[0]; }"
    op.set_body(SIMD.replace("VALUE", "SIMD") + loop + "\n#define VALUE (SIMD + sum())")
    library = node.build(op, "--cpu", cpu, env={"CXX": compiler})["path"]
    main = write(
        tmp / "main.cc",
        '#include <cstdio>\nextern "C" int value();\nint main() { printf("%d", value()); }',
    )
    run(f"{triple}-g++", main, library, "-o", tmp / "main")
    assert run(*emulator, "-L", f"/usr/{triple}", tmp / "main").stdout == str(value)


def test_a_saved_fingerprint_builds_what_that_node_would(node, op, tmp):
    here = write(tmp / "here.json", node.opkiln("fingerprint").stdout)
    assert node.build(op, "--target", here)["outcome"] == "built"
    assert node.build(op)["outcome"] == "hit"
    other = write(tmp / "other.json", node.opkiln("fingerprint", "--cpu", "x86-64-v2").stdout)
    assert node.value(op, "--target", other) == 1


def test_targets_that_cannot_be_built_for(node, op, tmp):
    assert "unknown CPU 'power99'. Name one of" in node.error(op, "--cpu", "power99")
    error = node.error(op, "--cpu", "power9", env={"CXX": "g++"})
    assert "builds for x86_64, and the target is ppc64le" in error
    assert "g++-powerpc64le-linux-gnu" in error
    assert "opkiln fingerprint > FILE" in node.error(op, "--target", write(tmp / "bad.json", "{"))

    old = {**json.loads(node.opkiln("fingerprint").stdout), "libc": "2.17"}
    op.set_body('#include <dlfcn.h>\n#define VALUE !dlopen("x", 1)')
    error = node.error(op, "--target", write(tmp / "old.json", json.dumps(old)))
    assert "needs glibc 2.34, and the target has 2.17" in error


def test_native_in_cxx_is_replaced_too(node, op):
    op.set(cxx_flags=[])
    assert node.value(op, "--cpu", "x86-64-v2", env={"CXX": "g++ -march=native"}) == 1
