#include "daemon/toolchain/options.h"

#include "common/base/plain_reason.h"
#include "daemon/exec/wrapper_scripts.h"
#include "daemon/toolchain/debug_info.h"
#include "daemon/toolchain/invocation.h"
#include "daemon/toolchain/nvcc_quoting.h"
#include "daemon/toolchain/tuning.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

std::string Normalized(const Strings& flags, Dialect dialect = Dialect::kGnu) {
  return Join(Render(Normalize(Must(ParseOptions(flags, dialect)), "/op")), " ");
}

TEST(Options, BlankFlagsVanishWithTheOptionThatTheyBelongTo) {
  EXPECT_EQ(Normalized({"", "-g", "  ", "-I", "", "-DX", "\t"}), "-g -DX");
}

TEST(Options, TheLastOptimisationLevelAndStandardCount) {
  EXPECT_EQ(Normalized(Words("-O3 -std=c++14 -g -std=c++17 -O0")), "-g -std=c++17 -O0");
  EXPECT_EQ(Normalized(Words("-std=c99 -std=c++20 -std=c11")), "-std=c++20 -std=c11");
  EXPECT_EQ(Normalized(Words("-O3 --std c++14 -Ofc=max --optimize 2 -std=c++17"), Dialect::kNvcc),
            "-Ofc=max --optimize 2 -std=c++17");
}

TEST(Options, AnotherToolsOptionIsNotTakenForTheCompilers) {
  EXPECT_EQ(Normalized(Words("-O2 -Xlinker -O1 -mllvm -O3")), "-O2 -Xlinker -O1 -mllvm -O3");
  EXPECT_EQ(Normalized(Words("-O2 -Xptxas -O3 -Xcompiler -O0"), Dialect::kNvcc),
            "-O2 -Xptxas -O3 -Xcompiler -O0");
}

TEST(Options, MacrosFoldersAndLibrariesKeepOrderAndRepeats) {
  const std::string flags = "-DX=1 -UX -DX=1 -I/b -I/a -I/b -lb -la -lb";
  EXPECT_EQ(Normalized(Words(flags)), flags);
}

TEST(Options, PathsBecomeAbsoluteAndKeepDotDot) {
  EXPECT_EQ(
      Normalized(Words("-Iinc -isystem ./sys -L../lib @flags.rsp libx.a -include x.h -I=/sys")),
      "-I/op/inc -isystem /op/sys -L/op/../lib @/op/flags.rsp /op/libx.a -include x.h -I=/sys");
}

TEST(Options, AnOptionWithoutItsValueIsRefused) {
  EXPECT_THAT(ErrorOf(ParseOptions(Words("-O2 -isystem"), Dialect::kGnu)),
              HasSubstr("-isystem needs a value"));
}

// Returns those of the flags that have the trait.
std::string With(Trait trait, std::string_view flags, Dialect dialect = Dialect::kGnu) {
  Options options = Must(ParseOptions(Words(flags), dialect));
  std::erase_if(options, [&](const Option& option) { return !HasOrForwards(option, trait); });
  return Join(Render(options), " ");
}

TEST(Traits, TheLongestMatchingNameDecides) {
  EXPECT_EQ(With(Trait::kUsesOutputName, "-oa.o -opt-report -fprofile-use=x -O2"),
            "-oa.o -fprofile-use=x");
  EXPECT_EQ(With(Trait::kNoPchOnGcc, "-fmessage-length=0 -fmessage-length=72 -g -g3"),
            "-fmessage-length=72 -g3");
  EXPECT_EQ(With(Trait::kDescribesVariables, "-g -g0 -g1 -gz -gno-column-info -gcolumn-info"),
            "-g -gcolumn-info");
  EXPECT_EQ(With(Trait::kRecordsCommandLine, "-gencode=arch=compute_80,code=sm_80 -g -flto=auto",
                 Dialect::kNvcc),
            "-g -flto=auto");
}

TEST(Traits, ANameWithoutAStarMatchesOnlyItself) {
  EXPECT_EQ(With(Trait::kMakesNoObject, "-E -EB -M -MD -v -vec -S @flags"), "-E -M -S @flags");
  EXPECT_EQ(Recognize("-t4", Dialect::kNvcc).meaning, Meaning::kThreads);
  EXPECT_EQ(Recognize("-time", Dialect::kNvcc).meaning, Meaning::kUnknown);
}

TEST(Traits, DependOnTheDialectAndTheCompiler) {
  EXPECT_EQ(With(Trait::kDeviceLto, "-lto -lm", Dialect::kNvcc), "-lto");
  EXPECT_EQ(Recognize("-lto", Dialect::kGnu).meaning, Meaning::kLibrary);
  const char* flags = "-H -fanalyzer -Werror=unused-macros -Xclang -a -Xclang=-b -Rpass -Wall";
  EXPECT_EQ(With(Trait::kNoPchOnGcc, flags), "-H -fanalyzer -Werror=unused-macros");
  EXPECT_EQ(With(Trait::kNoPchOnClang, flags), "-H -Xclang -a -Xclang=-b -Rpass");
}

TEST(Traits, AreSeenInHostFlagsAndNotInOtherValues) {
  EXPECT_EQ(With(Trait::kUsesOutputName, "-Xcompiler -O2,--coverage -Xptxas -keep -D -keep",
                 Dialect::kNvcc),
            "-Xcompiler -O2,--coverage");
}

TEST(DebugInfo, IsLoweredInHostFlagsToo) {
  const auto limited = [](DebugInfo most) {
    const Strings flags = Words("-G -lineinfo -Xcompiler -O2,-ggdb3 -Xcompiler=-gz");
    return Join(
        Render(LimitDebugInfo(Must(ParseOptions(flags, Dialect::kNvcc)), Dialect::kNvcc, most)),
        " ");
  };
  EXPECT_EQ(limited(DebugInfo::kLines),
            "-G -lineinfo -Xcompiler -O2 -Xcompiler=-gz -Xcompiler -g1");
  EXPECT_EQ(limited(DebugInfo::kNone), "-G -Xcompiler -O2 -Xcompiler=-gz");
}

TEST(Invocation, SeparatesTheModeAndTheOutputsFromTheOptions) {
  const Invocation call = Must(ParseInvocation(Words("/b/nvcc -dc k.cu -MD -MF=deps -o out/k.o")));
  EXPECT_EQ(Render(call.options), Words("-rdc=true -MD -MT out/k.o"));
  EXPECT_THAT((Strings{call.source, call.output, call.dependency_output}),
              ElementsAre("k.cu", "out/k.o", "deps"));
}

Invocation CallOf(const std::string& command, const std::string& response_file = "") {
  return Must(ParseInvocation(Words(command), [&](const std::string&) { return response_file; }));
}

TEST(Invocation, RunsAsGivenUnlessItCompilesOneSourceToOneOutput) {
  for (const char* rest : {"-E -o a.i", "-S", "--coverage", "-oa.o", "@flags", "-x c++", "-xc++",
                           "b.c", "b.o", "-gsplit-dwarf", "-MF d"}) {
    const std::string command = std::string("/b/cc -c a.c ") + rest;
    const Action action = PlanInvocation(CallOf(command), {.directory = "/"});
    EXPECT_TRUE(action.as_given) << rest;
    EXPECT_EQ(action.CommandLine(), command);
  }
  EXPECT_TRUE(CallOf("/b/cc -xc++-header -c a.cc").as_given);
  EXPECT_TRUE(CallOf("/b/nvcc -c k.cu -optf flags", "--keep").as_given);
  EXPECT_FALSE(CallOf("/b/nvcc -c k.cu -optf flags", "-Ia").as_given);
  EXPECT_FALSE(CallOf("/b/cc -xc++ -c a.c -xHost").as_given);
  EXPECT_EQ(PlanInvocation(CallOf("/b/nvcc k.cu --cubin -o k"), {.directory = "/"}).CommandLine(),
            "/b/nvcc -cubin k.cu -o object.cubin");
}

TEST(Invocation, IsALinkIfItHasNoSource) {
  const Invocation link =
      CallOf("/b/cc a.o @more libc.so.6 -lm -o out/x", "'b c.o' @more lib\\ d.a");
  EXPECT_THAT(link.objects, ElementsAre("a.o", "b c.o", "lib d.a"));
  EXPECT_EQ(PlanInvocation(link, {.directory = "/"}).label, "linking x");
  EXPECT_EQ(CallOf("/b/cc -unknown value a.c b.o").source, "a.c");
  EXPECT_EQ(CallOf("/b/ld -m elf_x86_64 a.o").source, "");
}

TEST(Invocation, NamesTheReasonToRunPlainly) {
  for (const auto& [rest, reason] :
       std::map<std::string, std::string>{{"--version", "no-output"},
                                          {"-dumpversion", "no-output"},
                                          {"-E a.c", "no-output"},
                                          {"-c a.c -o /dev/null", "no-output"},
                                          {"-v a.c", "no-output"},
                                          {"-c -x c -", "stream"},
                                          {"-c a.c -o", "arguments"}}) {
    EXPECT_EQ(PlainCause::Of(ErrorOf(ParseInvocation(Words("/b/cc " + rest)))).name(), reason)
        << rest;
  }
}

TEST(WrapperScripts, AreRewrittenOnlyIfTheyJustPassTheirArgumentsOn) {
  EXPECT_TRUE(
      OnlyPassesArgumentsOn("#!/bin/sh\n# Uses $1.\nX=$SITE\nexec /opt/gcc $X \\\n \"$@\"\n"));
  EXPECT_FALSE(OnlyPassesArgumentsOn("#!/usr/bin/python3\nimport sys\n"));
  for (const std::string line :
       {"gcc \"$@\"", "case $* in *dbg*) X=-g;; esac", "for word; do :; done", ". ./site.sh",
        "echo ${4}", "exec gcc $3 \"$@\""})
    EXPECT_FALSE(OnlyPassesArgumentsOn("#!/usr/bin/env bash\n" + line + "\nexec gcc \"$@\""))
        << line;
}

TEST(Tuning, AddsNoFlagThatALauncherCallWouldRecord) {
  const auto is_tuned = [](const std::string& flags) {
    const Action action = PlanInvocation(Must(ParseInvocation(Words("/b/nvcc -c k.cu " + flags))),
                                         {.tool = Action::Tool::kNvccOnGcc, .directory = "/"});
    return Tuned(action, 1, kUsefulMemory).argv.size() > action.argv.size();
  };
  EXPECT_TRUE(is_tuned("-gencode arch=compute_80,code=sm_80"));
  for (const char* flags :
       {"-g", "-Xcompiler -g", "-Xcompiler=-O2,-g", "-Xcompiler --param=ggc-min-expand=9"})
    EXPECT_FALSE(is_tuned(flags)) << flags;
}

TEST(NvccQuoting, EscapesWhatItCanAndRefusesTheRest) {
  const auto quoted = [](const Strings& flags) {
    return QuoteForNvcc(Must(ParseOptions(flags, Dialect::kNvcc)));
  };
  EXPECT_THAT(Render(Must(quoted({"-DX=$y", "-I/a $b"}))), ElementsAre(R"(-DX=\\$y)", "-I/a $b"));
  EXPECT_THAT(ErrorOf(quoted({"-Xcompiler", "-O2;true"})),
              HasSubstr("would let a shell interpret"));
  EXPECT_THAT(ErrorOf(quoted({"-I/a`b`"})), HasSubstr("would let a shell interpret"));
}

}  // namespace
}  // namespace opkiln
