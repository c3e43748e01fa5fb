#include "daemon/probe/op_file.h"

#include "daemon/toolchain/op_rules.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

constexpr const char* kMinimal = "name = \"op\"\nsources = [\"a.cc\"]\n";

Result<v1::Op> Parse(const std::string& text) { return ParseOpFile(text, "/op/op.toml"); }
Result<v1::Op> OpFileWith(const std::string& line) { return Parse(kMinimal + line); }

TEST(OpFile, PathsStartAtItsFolder) {
  const v1::Op op = Must(OpFileWith(R"(include_dirs = ["inc", "", "/abs"])"));
  EXPECT_EQ(op.sources(0).path(), "/op/a.cc");
  EXPECT_THAT(op.include_dirs(), ElementsAre("/op/inc", "/abs"));
}

TEST(OpFile, IsReadAsPeopleTypeAndSaveIt) {
  const std::string clean = Must(OpFileWith("min_cuda_arch = \"8.0\"")).SerializeAsString();
  for (const char* text :
       {"\xEF\xBB\xBFname = \"op\"\r\nsources = [\"a.cc\"]\r\nmin_cuda_arch = \"8.0\"\r\n",
        "name='op'\nsources='./a.cc'\nmin_cuda_arch=8.0 # Ampere\ntorch=false",
        "name='op'\nsources=[\n'a.cc',\n'a.cc',\n]\nmin_cuda_arch='8.0'"}) {
    EXPECT_EQ(Must(Parse(text)).SerializeAsString(), clean) << text;
  }
}

TEST(OpFile, EachMistakeNamesItsLineAndRemedy) {
  EXPECT_EQ(ErrorOf(OpFileWith("cxxflags = []")),
            "/op/op.toml:3: unknown key 'cxxflags'; did you mean 'cxx_flags'?");
  EXPECT_THAT(ErrorOf(OpFileWith("[\nproject]")), HasSubstr(":3: not valid TOML"));
  EXPECT_THAT(ErrorOf(OpFileWith("[project]")), HasSubstr("the keys are name, sources"));
  EXPECT_THAT(ErrorOf(OpFileWith("cxx_flags = [3]")),
              HasSubstr(":3: 'cxx_flags' takes text in quotes"));
  EXPECT_THAT(ErrorOf(OpFileWith("backend = \"gpu\"")), HasSubstr(R"("cpu", "cuda" or "rocm")"));
  EXPECT_THAT(ErrorOf(OpFileWith("torch = \"true\"")), HasSubstr("true or false"));
  EXPECT_THAT(ErrorOf(OpFileWith("min_cuda_arch = \"ampere\"")), HasSubstr("like \"8.0\""));
  EXPECT_THAT(ErrorOf(OpFileWith("name = \"again\"")), HasSubstr(":3: not valid TOML"));
  EXPECT_THAT(ErrorOf(Parse(std::string("\xFF\xFEn\0a\0", 6))), HasSubstr("save it as UTF-8"));
  EXPECT_THAT(ErrorOf(Parse("name = \"op\"")), HasSubstr("no sources"));
  EXPECT_THAT(ErrorOf(Parse("name = \"op\"\nsources = [\"a.h\"]")), HasSubstr("no headers"));
}

TEST(OpFile, NoNameLeavesTheStore) {
  for (const char* name : {"../x", "a/b", "a b", "1a", "a-b", "é"}) {
    EXPECT_THAT(ErrorOf(Parse(std::string("sources = 'a.cc'\nname = '") + name + "'")),
                HasSubstr("not an identifier"));
  }
  v1::Op op = Must(Parse(kMinimal));
  op.mutable_sources(0)->set_path("../x.cc");
  op.mutable_sources(0)->set_text("");
  EXPECT_THAT(ErrorOf(ValidateOp(op)), HasSubstr("plain file name"));
}

TEST(OpFile, InputPastALimitIsRefused) {
  std::string key;
  for (int i = 0; i < 200'000; ++i) key += "a.";
  EXPECT_THAT(ErrorOf(OpFileWith(key + "a = 1")), HasSubstr("dots"));
  EXPECT_THAT(ErrorOf(OpFileWith("cxx_flags = " + std::string(100'000, '['))),
              HasSubstr("not valid TOML"));
  EXPECT_THAT(ErrorOf(OpFileWith("cxx_flags = '" + std::string(kMaxFlagBytes + 1, 'x') + "'")),
              HasSubstr("longer than"));
  v1::Op op = Must(Parse(kMinimal));
  for (int i = 0; i <= kMaxFlags; ++i) op.add_cxx_flags("-g");
  EXPECT_THAT(ErrorOf(ValidateOp(op)), HasSubstr("the limit is 16384"));
  op.clear_cxx_flags();
  for (int i = 0; i < kMaxSources; ++i) op.add_sources()->set_path("/a.cc");
  EXPECT_THAT(ErrorOf(ValidateOp(op)), HasSubstr("the limit is 4096"));
}

TEST(OpFile, ALetterOutsideQuotesIsNoWhiteSpace) {
  for (const std::string letter : {"é", "ϻ", "ﻷ"}) {
    EXPECT_THAT(
        ErrorOf(ParseOpFile("name = \"a\"\nsources = " + letter + "[\"a.cc\"]", "/op.toml")),
        HasSubstr("/op.toml:2: not valid TOML"));
  }
}

}  // namespace
}  // namespace opkiln
