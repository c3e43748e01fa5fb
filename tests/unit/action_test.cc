#include "daemon/action/action_graph.h"
#include "daemon/toolchain/compile_command.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

// Stores of the first release find their objects by this.
TEST(ActionKey, StaysTheSame) {
  Action action{.kind = Action::Kind::kCompile,
                .argv = {"cc", Arg::Unkeyed("--threads=2"), Arg::Output("a.o")},
                .directory = "/op",
                .environment = {{"A", "1"}},
                .files = {{"a.cc", "int a;"}},
                .outputs = {"a.o"},
                .hardware = "x86_64"};
  action.blobs["b.o"].set_digest("digest");
  EXPECT_EQ(Hex(action.Key().bytes()),
            "1a27471ce7309316a56eabdddf4d35b359f54d59835cebaf85e27122f3209b55");
}

PathMap Roots(const std::map<std::string, std::string>& roots) {
  PathMap paths;
  for (const auto& [name, folder] : roots) paths.Add(name, folder);
  return paths;
}

TEST(PathMap, ARootCountsOnlyWhereAPathBeginsAndWithWholeNames) {
  const PathMap paths = Roots({{"env", "/a/env"}, {"site", "/a/env/site"}, {"odd", "/x y"}});
  for (const auto& [text, abstract] : std::map<std::string, std::string>{
           {"/a/env", "${env}"},
           {"-I/a/env/include", "-I${env}/include"},
           {"@/a/env/site/flags", "@${site}/flags"},
           {"-Wl,-rpath,/a/env/lib:/a/env", "-Wl,-rpath,${env}/lib:${env}"},
           {"-DP=\"/x y/a/env\"", "-DP=\"${odd}/a/env\""},
           {"/a/env2 /b/a/env b/a/env -I/b/a/env -Ib", "/a/env2 /b/a/env b/a/env -I/b/a/env -Ib"},
           {"${env}", "$${env}"}}) {
    EXPECT_EQ(paths.Abstract(text), abstract);
  }
  const PathMove move(paths, Roots({{"env", "/b"}, {"site", "/c"}, {"odd", "/d"}}));
  EXPECT_EQ(move("$A /a/env/site/h /a/env/h"), "$A /c/h /b/h");
  EXPECT_EQ(move("\033[01m\033[K/a/env/h:1: ‘/a/env’ ‘/a/envé’ (/x y/h)"),
            "\033[01m\033[K/b/h:1: ‘/b’ ‘/a/envé’ (/d/h)");
}

Action CompileUnder(const std::string& folder) {
  Action action{
      .kind = Action::Kind::kCompile,
      .tool = Action::Tool::kClang,
      .label = "compiling \xff",
      .source = folder + "/a.cc",
      .argv = {"cc", "-I" + folder, Arg::Unkeyed("-j2"), Arg::Input("b.o"), Arg::Output("a.d")},
      .directory = folder,
      .environment = {{"CPATH", "/usr:" + folder}},
      .files = {{"a.h", "int a;"}},
      .outputs = {"a.d"},
      .hardware = "x86_64",
      .paths = Roots({{"op", folder}}),
      .uses_shell = true,
      .is_large = true,
      .for_launcher = true};
  action.blobs["b.o"].set_digest("digest");
  AddCompile(action, Arg::Path(action.source), "a.o");
  return action;
}

TEST(ActionKey, HoldsARootByItsName) {
  const Action here = CompileUnder("/here");
  EXPECT_EQ(here.Key(), CompileUnder("/else/where").Key());
  Action pinned = here;
  pinned.paths = {};
  EXPECT_NE(pinned.Key(), here.Key());
  Action fewer_outputs = here;
  fewer_outputs.outputs.pop_back();
  EXPECT_NE(fewer_outputs.Key(), here.Key());
}

TEST(Action, ItsSerialFormKeepsAllOfIt) {
  const Action action = CompileUnder("/here");
  records::Action record;
  ASSERT_TRUE(record.ParseFromString(action.ToRecord().SerializeAsString()));
  const Action read = Action::FromRecord(record);
  EXPECT_EQ(
      std::tuple(read.Key(), read.CommandLine(), read.label, read.source, read.tool, read.paths),
      std::tuple(action.Key(), action.CommandLine(), action.label, action.source, action.tool,
                 action.paths));
  EXPECT_TRUE(read.uses_shell && read.is_large && read.for_launcher);
  EXPECT_EQ(SourceOf(read).text, "/here/a.cc");
  EXPECT_EQ(FlagsOf(read), FlagsOf(action));
}

TEST(GraphKey, HoldsTheEdgesOfAnyShapeButThatOfALink) {
  const Action step{.argv = {"cc"}, .outputs = {"out"}};
  const auto key = [&](size_t first, size_t second) {
    return KeyOf({{{step}, {step}, {step, {{first, "out", "x"}, {second, "out", "y"}}}}}).exact;
  };
  const std::string of_step(step.Key().bytes());
  EXPECT_EQ(key(0, 1), Hasher().Field("plan", "1").Add(of_step + of_step + of_step).Finish());
  EXPECT_NE(key(1, 0), key(0, 1));
  EXPECT_NE(key(1, 0), key(1, 1));
}

}  // namespace

}  // namespace opkiln
