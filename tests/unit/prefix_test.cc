#include "daemon/plan/prefix.h"

#include <optional>
#include <string>
#include <string_view>

#include "daemon/plan/preprocessed.h"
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

TEST(Preprocessed, OnlyPragmasThatEndLeaveNoState) {
  EXPECT_TRUE(
      LeavesNoState("#pragma GCC diagnostic push\n#pragma GCC diagnostic error \"-Wa\"\n#pragma "
                    "GCC diagnostic pop\n#pragma omp simd\n"));
  for (const char* pragma :
       {"GCC visibility push(hidden)", "GCC optimize(3)", "GCC diagnostic error \"-Wa\"",
        "STDC FP_CONTRACT OFF", "pack (pop)"}) {
    EXPECT_FALSE(LeavesNoState(std::string("int a;\n#pragma ") + pragma + "\n")) << pragma;
  }
}

TEST(Preprocessed, CodeItsPlaceAndMacrosAllCount) {
  const std::string header = "# 1 \"t.h\" 1\n#define A 1\nint t;\n";
  const std::string rest = "# 2 \"a.cc\"\nint a;\n";
  EXPECT_TRUE(MeansTheSame(header + rest, header,
                           "# 1 \"opkiln_prefix.h\" 1\n" + header +
                               "# 2 \"opkiln_prefix.h\" 2\n# 1 \"a.cc\" 2\n" + rest));
  EXPECT_FALSE(MeansTheSame(header + rest, header, "# 3 \"a.cc\"\nint a;\n"));
  EXPECT_FALSE(MeansTheSame(header + rest, "# 1 \"t.h\" 1\n#define A 2\nint t;\n", rest));
  EXPECT_FALSE(MeansTheSame("", "", ""));
}

}  // namespace
}  // namespace opkiln
