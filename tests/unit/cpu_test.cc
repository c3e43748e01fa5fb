#include <algorithm>
#include <set>

#include "common/base/process.h"
#include "common/config/environment.h"
#include "daemon/probe/node.h"
#include "daemon/toolchain/cpu_flags.h"
#include "daemon/toolchain/cpu_models.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

Accepts Refusing(const std::string& unknown) {
  return [unknown](const Strings& flags) {
    return std::ranges::none_of(Words(unknown),
                                [&](auto& word) { return Join(flags, " ").contains(word); });
  };
}

std::string Replaced(const std::string& flags, const char* cpu, Dialect dialect = Dialect::kGnu) {
  const CpuFlags native = FlagsForCpu(Must(CpuByName(cpu)), Refusing(""));
  return Join(
      Render(ReplaceNative(Must(ParseOptions(Words(flags), dialect)), dialect, native, true)), " ");
}

TEST(Cpu, IsIdentifiedOnEachMachine) {
  EXPECT_EQ(
      IdentifyCpu("x86_64",
                  "vendor_id\t: GenuineIntel\nflags\t\t: sse4_2 avx2 adx avx512vl avx512_vnni ht\n")
          .name(),
      "cascadelake");
  EXPECT_EQ(IdentifyCpu("x86_64", "vendor_id\t: HygonGenuine\nflags\t\t: sse4_2 avx2\n").name(),
            "x86-64-v3");
  EXPECT_EQ(IdentifyCpu("aarch64",
                        "Features\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n")
                .name(),
            "neoverse-v2");
  EXPECT_EQ(
      IdentifyCpu("aarch64", "Features\t: fp asimd\nCPU implementer\t: 0xc0\nCPU part\t: 0xac3\n")
          .name(),
      "armv8-a");
  EXPECT_EQ(IdentifyCpu("ppc64le", "processor\t: 0\ncpu\t\t: POWER9, altivec supported\n").name(),
            "power9");
  EXPECT_EQ(IdentifyCpu("ppc64le", "cpu\t\t: Power11 (architected)\n").name(), "power11");
}

TEST(Cpu, OnlyInstructionSetsEnterTheFingerprint) {
  EXPECT_THAT(
      IdentifyCpu("x86_64", "flags : ht avx2 ibrs hypervisor avx\ncpu cores : 64\n").features(),
      ElementsAre("avx", "avx2"));
}

TEST(Cpu, NativeIsSpelledForTheTarget) {
  EXPECT_EQ(Replaced("-O3 -march=native", "power9"), "-mcpu=power9 -O3 -D__VSX__");
  EXPECT_EQ(Replaced("-mcpu=native", "haswell"), "-march=haswell -D__AVX256__");
  EXPECT_EQ(Replaced("-xHost", "x86-64-v2"), "-march=x86-64-v2 -D__SCALAR__");
  EXPECT_EQ(Replaced("-march=native", "neoverse-n1"),
            "-march=armv8.2-a+crc+lse+fp16+dotprod+rcpc -mtune=neoverse-n1 -D__NEON__");
  EXPECT_EQ(Replaced("-mtune=native", "znver4"), "-mtune=znver4");
}

TEST(Cpu, NativeIsFoundInsideForwardedFlags) {
  EXPECT_EQ(Replaced("-Xcompiler=-O2,-march=native", "power9", Dialect::kNvcc),
            "-Xcompiler -mcpu=power9 -Xcompiler -O2 -D__VSX__");
  EXPECT_EQ(Replaced("-Xarch_host -march=native", "haswell"),
            "-Xarch_host -march=haswell -D__AVX256__");
}

TEST(Cpu, TheUsersOwnChoicesWin) {
  EXPECT_EQ(Replaced("-march=native -march=nehalem", "znver4"), "-march=nehalem");
  EXPECT_EQ(Replaced("-mno-avx512f -march=native", "znver4"),
            "-march=znver4 -mno-avx512f -D__AVX256__");
  EXPECT_THAT(Replaced("-mcpu=native+nosve", "neoverse-v1"),
              testing::EndsWith("+nosve -mtune=neoverse-v1 -D__NEON__"));
  EXPECT_EQ(Replaced("-march=native -D__SCALAR__", "znver4"), "-march=znver4 -D__SCALAR__");
}

TEST(Cpu, AMacroThatNamesMoreThanTheTargetHasIsReplaced) {
  EXPECT_EQ(Replaced("-march=native -D__AVX512__", "haswell"), "-march=haswell -D__AVX256__");
  EXPECT_EQ(Replaced("-march=native -D__AVX512__", "power9"), "-mcpu=power9 -D__VSX__");
}

TEST(Cpu, AnOlderCompilerGetsAnOlderNameAndTheFeaturesThatItKnows) {
  const CpuFlags flags =
      FlagsForCpu(Must(CpuByName("cooperlake")), Refusing("cooperlake cascadelake bf16"));
  EXPECT_THAT(flags.arch, ElementsAre("-march=skylake-avx512", "-mavx512vnni"));
  EXPECT_THAT(FlagsForCpu(Must(CpuByName("power11")), Refusing("power11 power10")).arch,
              ElementsAre("-mcpu=power9"));
  EXPECT_FALSE(std::ranges::contains(
      FlagsForCpu(Must(CpuByName("neoverse-v1")), Refusing("sve")).features, "sve"));
}

TEST(Cpu, WhatAHypervisorHidesIsTurnedOff) {
  v1::Cpu cpu = Must(CpuByName("haswell"));
  cpu.mutable_features()->erase(std::ranges::find(*cpu.mutable_features(), "fma"));
  EXPECT_THAT(FlagsForCpu(cpu, Refusing("")).arch, ElementsAre("-march=haswell", "-mno-fma"));
}

// A name that turned on more than the table says could use what the CPU lacks.
TEST(Cpu, TheTableAgreesWithRealCompilers) {
  int compared = 0;
  for (const char* compiler : {"/usr/bin/g++", "g++", "clang++-22"}) {
    for (const CpuModel& model : CpuModels()) {
      if (model.machine != LocalCpu().machine() || model.machine != "x86_64") continue;
      const Finished macros =
          Must(RunCommand({.argv = {"/usr/bin/env", compiler, "-march=" + std::string(model.name),
                                    "-xc++", "-E", "-dM", "/dev/null"},
                           .environment = Assignments(ProcessEnvironment())}));
      if (macros.status != 0) continue;
      ++compared;
      for (const CpuFeature& feature : CpuFeatures()) {
        if (feature.machine != model.machine || feature.name == "cx16") continue;
        std::string macro = "__";
        for (const char c : feature.option)
          macro += c == '.' || c == '-' ? '_' : static_cast<char>(std::toupper(c));
        if (macros.output.contains("#define " + macro + "__ ")) {
          EXPECT_THAT(ImpliedBy(model), testing::Contains(feature.name))
              << compiler << " " << model.name;
        }
      }
    }
  }
  EXPECT_GT(compared, 20);
}

TEST(Fingerprint, BadFilesAreRefused) {
  EXPECT_THAT(ErrorOf(ParseFingerprint(R"({"format":2})")), HasSubstr("format is 2"));
  EXPECT_THAT(
      ErrorOf(ParseFingerprint(R"({"format":1,"cpu":{"machine":"aarch64","name":"znver3"}})")),
      HasSubstr("no known CPU"));
  EXPECT_EQ(Must(ParseFingerprint("\xEF\xBB\xBF{\"format\":1,\r\n\"cpu\":{\"machine\":\"ppc64le\","
                                  "\"name\":\"power9\"}}"))
                .cpu()
                .name(),
            "power9");
}

}  // namespace
}  // namespace opkiln
