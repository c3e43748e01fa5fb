#include "daemon/pch/prefix.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/pch/compiler_log.h"
#include "daemon/pch/header_flags.h"
#include "daemon/pch/header_state.h"
#include "daemon/pch/precompile.h"
#include "daemon/pch/preprocessed.h"
#include "daemon/pch/private_fields.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

std::string PrefixOf(std::string_view source,
                     const std::map<std::string, std::string>& files = {}) {
  const auto prefix = FindPrefix(source, "/op", {"/op/include"}, [&](const std::string& path) {
    return files.contains(path) ? std::optional(files.at(path)) : std::nullopt;
  });
  return prefix ? prefix->text : "none";
}

TEST(Prefix, CommentsAndTheWayAFileWasSavedMakeNoDifference) {
  EXPECT_EQ(PrefixOf("\xEF\xBB\xBF/* a\r\n#define X */\r\n# include \\\r\n \"torch/extension.h\" "
                     "// b\r\n#include <map>"),
            "#include <torch/extension.h>\n");
}

TEST(Prefix, FollowsTheOpsHeadersAndLeavesTheirGuardsOut) {
  EXPECT_EQ(
      PrefixOf("#include \"a.h\"\n", {{"/op/a.h",
                                       "#ifndef A\n#define A\n#define N 1\n#include <b.h>\n#if "
                                       "N\n#include <torch/extension.h>\n"},
                                      {"/op/include/b.h", "#include <map>\nint b;"}}),
      "#define N 1\n#import \"/op/include/b.h\"\n#if N\n#include <torch/extension.h>\n#endif\n");
}

TEST(Prefix, CodeAheadOfTorchAndEndlessInclusionGiveNone) {
  EXPECT_EQ(PrefixOf("using namespace std;\n#include <torch/extension.h>\n"), "none");
  EXPECT_EQ(PrefixOf("#pragma pack(1)\n#include <torch/extension.h>\n"), "none");
  EXPECT_EQ(PrefixOf("#include \"a.h\"", {{"/op/a.h", "#include \"a.h\"\n#include \"a.h\"\n"}}),
            "none");
}

constexpr Action::Tool kGcc = Action::Tool::kGcc;
constexpr Action::Tool kClang = Action::Tool::kClang;

bool IsLost(const std::string& code, Action::Tool tool, const std::string& file = "/t.h",
            const std::string& flag = "-O2") {
  const std::string text = "# 1 \"" + file + "\" 1\n" + code + "\n";
  return LostState(Expansion::Of(text), HeaderAction(tool, {"c++", flag}, "")).has_value();
}

TEST(HeaderState, LibstdcxxsDoubledSlashMattersOnlyWhereTheObjectNamesFiles) {
  const std::string file = "/gcc/include/c++//x86_64-conda-linux-gnu/bits/gthr.h";
  EXPECT_FALSE(IsLost("int a;", Action::Tool::kClang, file));
  for (const char* flag : {"-g", "-g1", "-gline-directives-only", "-fsanitize=undefined"})
    EXPECT_TRUE(IsLost("int a;", Action::Tool::kClang, file, flag)) << flag;
}

TEST(HeaderState, OnlyPragmasThatEndAreRestored) {
  const auto region = [](const std::string& kind) {
    return "#pragma GCC diagnostic push\n#pragma GCC diagnostic " + kind +
           " \"-Wa\"\n#pragma GCC diagnostic pop\n#pragma omp simd";
  };
  for (const Action::Tool tool : {kGcc, kClang}) {
    EXPECT_FALSE(IsLost(region("ignored"), tool));
    EXPECT_EQ(IsLost(region("error"), tool), tool == kGcc);
    EXPECT_EQ(IsLost(region("ignored_attributes"), tool), tool == kGcc);
    EXPECT_EQ(IsLost("int a;", tool, "/a/./t.h"), tool == kClang);
    for (const char* pragma :
         {"GCC visibility push(hidden)", "GCC optimize(3)", "GCC diagnostic error \"-Wa\"",
          "STDC FP_CONTRACT OFF", "pack (pop)"}) {
      EXPECT_TRUE(IsLost(std::string("int a;\n#pragma ") + pragma, tool)) << pragma;
    }
  }
}

bool Proves(const std::string& plain, const std::string& header, const std::string& forced) {
  return MeansTheSame(Expansion::Of(plain), Expansion::Of(header), Expansion::AfterHeader(forced));
}

TEST(Preprocessed, CodeItsPlaceAndMacrosAllCount) {
  const std::string header = "# 1 \"t.h\" 1\n#define A 1\nint t;\n";
  const std::string rest = "# 2 \"a.cc\"\nint a;\n";
  EXPECT_TRUE(Proves(header + rest, header,
                     "# 1 \"opkiln_prefix.h\" 1\n" + header +
                         "# 2 \"opkiln_prefix.h\" 2\n# 1 \"a.cc\" 2\n" + rest));
  EXPECT_FALSE(Proves(header + rest, header, "# 3 \"a.cc\"\nint a;\n"));
  EXPECT_FALSE(Proves(header + rest, "# 1 \"t.h\" 1\n#define A 2\nint t;\n", rest));
  EXPECT_FALSE(Proves(header + rest, "# 1 \"t.h\" 1 3\n#define A 1\nint t;\n", rest));
  EXPECT_FALSE(Proves("", "", ""));
}

TEST(PrivateFields, OnlyAMemberOrAFriendCompletesAClass) {
  const std::string header =
      "class __attribute__((a)) C { int p; friend void pal(C); friend class D; };\n";
  const auto may_lose = [&](const std::string& rest, const char* flag = "-Wall") {
    return MayLoseUnusedField({.argv = {flag}}, Expansion::Of(header + rest),
                              Expansion::Of(header));
  };
  for (const char* rest :
       {"C::C() {}", "namespace n { void C::f() {} }", "void pal(C) {}", "class D {};",
        "int C::operator()() {}", "extern \"C++\" { char c = '{'; C::~C() {} }"}) {
    EXPECT_TRUE(may_lose(rest)) << rest;
    EXPECT_FALSE(may_lose(rest, "-Wno-unused")) << rest;
  }
  for (const char* rest : {"C f(C::T t) { pal(C::make()); }", "auto c = C::make();",
                           "void Mine::f() {}", "D d;", "static C::T t;"}) {
    EXPECT_FALSE(may_lose(rest)) << rest;
  }
}

TEST(HeaderFlags, EachCompilerHasItsOwnLimits) {
  const auto options = [](std::string_view flags) {
    Strings words;
    Append(words, Split(flags, " "));
    return ParseOptions(words, Dialect::kGnu).value_or(Options());
  };
  EXPECT_TRUE(AllowHeader(options("-O2 -g -Wall -DP -fmessage-length=0 -pthread"), kGcc));
  EXPECT_FALSE(AllowHeader(options("-Werror=unused-macros"), kGcc));
  EXPECT_TRUE(AllowHeader(options("-Werror=unused-macros -Qunused-arguments"), kClang));
  EXPECT_TRUE(HeaderChangesDebugInfo(options("-g -O2"), kGcc));
  EXPECT_FALSE(HeaderChangesDebugInfo(options("-O2 -g -O0"), kGcc));
  EXPECT_TRUE(HeaderChangesDebugInfo(options("-g0 -gdwarf-4"), kClang));
  EXPECT_FALSE(HeaderChangesDebugInfo(options("-g -O2 -g0 -gz"), kClang));
}

TEST(CompilerLog, KeepsEveryByte) {
  const std::string text =
      "cc1plus: warning: a flag\nIn file included from \033[01m\033[Kb.h:2\033[m\033[K,\n"
      "                 from a.cc:1:\nt.h: In instantiation of 'f':\na.cc:3:4:   required from "
      "here\n\033[01mt.h:12345:6:\033[m warning: w\n12345 | a:1: b\n\n1 warning generated.";
  const CompilerLog log = ParseLog(text);
  EXPECT_EQ(Render(log), text);
  EXPECT_EQ(LocatedMessages(log), Strings{"t.h:12345:6: warning: w"});
  EXPECT_EQ(ChainOf(log.at(1)), (std::vector<Location>{{"b.h", 2}, {"a.cc", 1}}));
}

}  // namespace
}  // namespace opkiln
