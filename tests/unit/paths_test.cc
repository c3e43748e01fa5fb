#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "daemon/paths/dependency_file.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/run_paths.h"
#include "daemon/store/distinguishing.h"
#include "tests/unit/fakes.h"

namespace opkiln {
namespace {

PathMap OpIn(const std::string& folder, const std::string& real = "") {
  PathMap paths;
  paths.Add("op", folder, real);
  return paths;
}

records::Entry EntryOf(const std::string& path, records::Kind kind, records::Use use,
                       const std::string& content = "") {
  records::Entry entry;
  entry.set_path(path);
  entry.set_kind(kind);
  entry.set_use(use);
  entry.set_content(content);
  return entry;
}

TEST(KnownFolders, TheOutermostIsFoundByItsName) {
  for (const auto& [path, root] : std::map<std::string, std::string>{
           {"/v/lib/python3.11/site-packages/torch/include",
            "site-packages /v/lib/python3.11/site-packages"},
           {"/usr/include/python3.13t", "python-include /usr/include/python3.13t"},
           {"/tmp/pip-build-env-a_cd1234/overlay/site-packages/x",
            "build-env /tmp/pip-build-env-a_cd1234"},
           {"/c/builds-v0/.tmpAb/lib", "build-env /c/builds-v0/.tmpAb"},
           {"/tmp/pip-install-abcd1234/x_12/src", "source-tree /tmp/pip-install-abcd1234/x_12"},
           {"/c/sdists-v9/pypi/x/1/id/src/src", "source-tree /c/sdists-v9/pypi/x/1/id/src"},
           {"/home/build-env-cuda/src", ""},
           {"/home/pip-install-notes/x", ""}}) {
    const auto known = KnownFolderOf(path);
    EXPECT_EQ(known ? RootName(known->kind, 1) + " " + known->folder : "", root);
  }
  EXPECT_EQ(KindOfRoot(RootName(RootKind::kSitePackages, 12)), RootKind::kSitePackages);
  EXPECT_EQ(KindOfRoot(""), std::nullopt);
}

TEST(KnownFolders, AProjectInUsrSrcIsNotTheSystems) {
  for (const char* folder : {"/", "/usr", "/usr/local", "/usr/include/x"})
    EXPECT_TRUE(IsSystemFolder(folder)) << folder;
  for (const char* folder : {"/usr/src/app", "/usr/local/cuda", "/src", "/dev/shm/job"})
    EXPECT_FALSE(IsSystemFolder(folder)) << folder;
}

TEST(MentionsFolder, TakesWholeNamesAndAShortFolderOnlyAtAPathsStart) {
  EXPECT_TRUE(MentionsFolder(std::string("x\0/src/a.cc", 11), "/src"));
  EXPECT_TRUE(MentionsFolder("-I/src", "/src"));
  EXPECT_TRUE(MentionsFolder("error in/a/op", "/a/op"));
  EXPECT_FALSE(MentionsFolder("op/src/a.cc ../src /src2", "/src"));
  EXPECT_FALSE(MentionsFolder("/a/opt", "/a/op"));
}

TEST(PathMove, AnEntryGetsTheOtherSidesSymlinksAndLosesTheWayToItsRoot) {
  const PathMove move(OpIn("/a/op"), OpIn("/link/b", "/real/b"));
  const records::Entry moved = move(EntryOf("/a/op/x.h", records::KIND_FILE, records::USE_READ));
  EXPECT_EQ(moved.path(), "/link/b/x.h");
  EXPECT_EQ(moved.real_path(), "/real/b/x.h");
  EXPECT_TRUE(move.IsOnTheWay(EntryOf("/a", records::KIND_FOLDER, records::USE_STAT)));
  EXPECT_FALSE(move.IsOnTheWay(EntryOf("/a", records::KIND_FOLDER, records::USE_LIST)));
  EXPECT_FALSE(move.IsOnTheWay(EntryOf("/a/op", records::KIND_FOLDER, records::USE_STAT)));
}

TEST(RunPaths, ThoseUnderARootAreFilledInWithoutMovingAByte) {
  Action link{.argv = {"c++", "-Wl,-rpath,/a/op/lib", "-Xlinker", "-rpath=/opt/lib"},
              .paths = OpIn("/a/op")};
  LeaveRunPathsOpen(link);
  ASSERT_TRUE(HasOpenRunPaths(link));
  EXPECT_THAT(link.CommandLine(), testing::HasSubstr("-rpath-link=/a/op/lib"));
  const std::string run_path = std::string(After(link.argv[1].text, "-rpath,")) +
                               ":/opt/lib:" + std::string(After(link.argv.back().text, "="));
  const std::string file = std::string("head\0", 5) + run_path + std::string("\0tail", 5);
  const std::string longest = "/" + std::string(511, 'x');
  const std::string filled = WithRunPaths(file, OpIn(longest));
  EXPECT_EQ(filled.size(), file.size());
  EXPECT_THAT(Split(filled, std::string(1, '\0')),
              testing::ElementsAre("head", longest + "/lib:/opt/lib", "tail"));
}

TEST(DependencyFile, AMovedFolderIsEscapedForMake) {
  EXPECT_EQ(MovedDependencies("a.o: /a\\ b/a.cc \\\n /usr/x.h\n/a\\ b/y.h:\n",
                              {OpIn("/a b"), OpIn("/c#$")}, Action::Tool::kGcc),
            "a.o: /c\\#$$/a.cc /usr/x.h\n/c\\#$$/y.h:\n");
}

// Checkout N has edited header N, so that no one file tells them all apart.
TEST(Distinguish, EachNewerRunHasAnEntryThatIsFalseInEachOlderCheckout) {
  constexpr int kCheckouts = 50;
  const TempFolder folder;
  Index index(folder / "index");
  const auto content = [](int checkout, int header) { return checkout == header ? "new" : "old"; };
  std::vector<records::Run> runs;
  for (int checkout = 0; checkout < kCheckouts; ++checkout) {
    const std::string root = "/checkout" + std::to_string(checkout);
    records::Manifest manifest;
    for (int header = 0; header < kCheckouts; ++header) {
      *manifest.add_entries() = EntryOf(root + "/" + std::to_string(header), records::KIND_FILE,
                                        records::USE_READ, content(checkout, header));
    }
    ASSERT_TRUE(index.Put(root, manifest));
    records::Run run;
    run.set_manifest(root);
    *run.mutable_roots() = OpIn(root).ToRecords();
    Distinguish(run, runs, index);
    for (int older = 0; older < checkout; ++older) {
      EXPECT_TRUE(std::ranges::any_of(
          run.distinguishing(),
          [&](const records::Entry& entry) {
            return entry.content() !=
                   content(older, std::stoi(std::string(BaseName(entry.path()))));
          }))
          << checkout << " against " << older;
    }
    runs.insert(runs.begin(), run);
  }
}

}  // namespace
}  // namespace opkiln
