// Joins, retries, kills and eviction, on fakes.

#include "tests/unit/fake_node.h"

namespace opkiln {
namespace {

using namespace std::chrono_literals;
using testing::UnorderedElementsAre;

Result<> Killed(ProcessResult& process) {
  process.report.set_exit_code(137);
  process.report.set_killed(true);
  return {};
}

class BuildTest : public EngineTest {
 protected:
  BuildTest() {
    files_.Write("a.cc", "A");
    files_.Write("b.cc", "B");
    files_.Write("c.cc", "C");
  }

  // Edits a.cc's header during its compile, which leaves no trace, and then calls `next`.
  void EditUntraced(std::function<void()> next) {
    node_.commands.During("compiling a.cc", [this, next = std::move(next)](ProcessResult& process) {
      process.report.clear_accesses();
      process.report.set_untracked("it escaped");
      files_.Write("a.cc.h", "new");
      next();
      return Result<>();
    });
  }

  // Lets `events` happen while a command with that label runs.
  void During(const std::string& label, std::function<void()> events) {
    node_.commands.During(label, [events = std::move(events)](ProcessResult&) {
      events();
      return Result<>();
    });
  }

  FakeNode node_{tasks_, server_};
};

TEST_F(BuildTest, AHitNeedsNoTask) {
  EXPECT_EQ(node_.Build(Op("op", "a.cc b.cc"))->library(), "AB");
  EXPECT_EQ(node_.Send(Op("op", "a.cc b.cc"))->outcome(), v1::OUTCOME_HIT);
  EXPECT_THAT(node_.commands.ran,
              UnorderedElementsAre("compiling a.cc", "compiling b.cc", "linking op.so"));
}

TEST_F(BuildTest, EqualRequestsShareOneBuildAndOtherOpsItsCompiles) {
  std::shared_ptr<FakeReply> same;
  std::shared_ptr<FakeReply> other;
  During("compiling a.cc", [&] {
    same = node_.Build(Op("op", "a.cc"));
    other = node_.Build(Op("other", "a.cc"));
    EXPECT_FALSE(same->is_finished || other->is_finished);
  });
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->outcome(), v1::OUTCOME_BUILT);
  EXPECT_EQ(same->outcome(), v1::OUTCOME_JOINED);
  EXPECT_EQ(other->library(), "A");
  EXPECT_THAT(node_.commands.ran,
              UnorderedElementsAre("compiling a.cc", "linking op.so", "linking other.so"));
}

TEST_F(BuildTest, ACallerThatJoinsAfterAnEditGetsTheNewCode) {
  for (const char* label : {"compiling a.cc", "linking op.so"}) {
    files_.Write("a.cc.h", std::string("before ") + label);
    std::shared_ptr<FakeReply> late;
    During(label, [&] {
      files_.Write("a.cc.h", label);
      late = node_.Build(Op("op", "a.cc"));
    });
    node_.Build(Op("op", "a.cc"));
    EXPECT_EQ(late->library(), std::string("A") + label);
  }
}

TEST_F(BuildTest, AJoinedCommandWithUntracedInputsServesOnlyThoseWhoAskedBeforeItBegan) {
  files_.Write("a.cc.h", "old");
  std::shared_ptr<FakeReply> late;
  EditUntraced([&] { late = node_.Build(Op("other", "a.cc")); });
  EXPECT_THAT(Must(node_.Build(Op("op", "a.cc"))->result).notes(),
              testing::Contains(HasSubstr("is not kept")));
  EXPECT_EQ(late->library(), "Anew");
}

TEST_F(BuildTest, AResponseIsNotGivenToACallerThatAskedAfterItWasFoundTrue) {
  files_.Write("a.cc.h", "old");
  std::shared_ptr<FakeReply> late;
  // With no trace of the header, only the time of the response can keep the caller back.
  EditUntraced([&] { late = node_.Build(Op("op", "a.cc")); });
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->library(), "Aold");
  EXPECT_EQ(late->library(), "Anew");
}

TEST_F(BuildTest, ACallerThatAsksAfterACommandBeganDoesNotGetItsTimeout) {
  std::shared_ptr<FakeReply> same;
  std::shared_ptr<FakeReply> other;
  node_.commands.During("compiling a.cc", [&](ProcessResult&) -> Result<> {
    same = node_.Build(Op("op", "a.cc b.cc"));
    other = node_.Build(Op("other", "a.cc"));
    return Fail(Code::kCompile, "it did not finish");
  });
  EXPECT_EQ(ErrorOf(node_.Build(Op("op", "a.cc b.cc"))->result), "it did not finish");
  EXPECT_EQ(same->library(), "AB");
  EXPECT_EQ(other->library(), "A");
}

TEST_F(BuildTest, AnOpKeepsItsCoreFromItsCompileToItsLink) {
  node_.capacity.cores = 1;
  During("compiling a.cc", [&] { node_.Build(Call(files_ / "b.cc")); });
  node_.Build(Op("op", "a.cc"));
  EXPECT_THAT(node_.commands.ran, ElementsAre("compiling a.cc", "linking op.so", "compiling b.cc"));
}

TEST_F(BuildTest, AnInputThatKeepsChangingIsPutUpWithAfterThreeBuilds) {
  files_.Write("a.cc.h", "");
  for (const char* text : {"1", "22", "333"})
    During("compiling a.cc", [this, text] { files_.Write("a.cc.h", text); });
  EXPECT_THAT(Must(node_.Build(Op("op", "a.cc"))->result).notes(),
              testing::Contains(HasSubstr("changed during each of 3 builds")));
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->library(), "A333");
}

TEST_F(BuildTest, AKilledCompilerRunsAgainWithNothingBesideIt) {
  node_.commands.During("compiling a.cc", Killed);
  std::shared_ptr<FakeReply> other;
  During("compiling a.cc", [&] {
    other = node_.Build(Op("other", "b.cc"));
    EXPECT_THAT(node_.commands.ran, ElementsAre("compiling a.cc", "compiling a.cc"));
  });
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->library(), "A");
  EXPECT_EQ(other->library(), "B");
}

TEST_F(BuildTest, ThreeKillsOrTwoFailuresToForkNameTheirCause) {
  for (int i = 0; i < 3; ++i) {
    node_.commands.During("compiling a.cc", Killed);
    if (i == 0) continue;
    node_.commands.During("compiling b.cc", [](ProcessResult& process) {
      process.report.set_exit_code(1);
      process.log =
          "g++: fatal error: cannot execute 'cc1plus': vfork: Resource temporarily unavailable\n";
      return Result<>();
    });
  }
  EXPECT_THAT(ErrorOf(node_.Build(Op("op", "a.cc"))->result), HasSubstr("short of memory"));
  EXPECT_THAT(ErrorOf(node_.Build(Op("op", "b.cc"))->result), HasSubstr("ulimit -u"));
  EXPECT_EQ(node_.Build(Op("op", "a.cc b.cc"))->library(), "AB");
}

TEST_F(BuildTest, ACommandThatCannotStartIsTriedOnceMore) {
  for (const char* label : {"probing c++", "compiling a.cc"}) {
    node_.commands.During(
        label, [](ProcessResult&) -> Result<> { return Fail(Code::kNoProcesses, "no process"); });
  }
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->library(), "A");
}

TEST_F(BuildTest, AFailureStartsNothingMoreAndIsNotKept) {
  node_.capacity.cores = 1;
  // The largest file goes first.
  files_.Write("b.cc", "an error");
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(node_.Build(Op("op", "a.cc b.cc"))->result.error().code, Code::kCompile);
  EXPECT_THAT(node_.commands.ran, ElementsAre("compiling b.cc", "compiling b.cc"));
}

TEST_F(BuildTest, MaxJobsLimitsAnOpsCommands) {
  node_.capacity.cores = 8;
  v1::BuildRequest request = Op("op", "a.cc b.cc c.cc");
  (*request.mutable_environment())["MAX_JOBS"] = "2";
  During("compiling a.cc", [&] { tasks_.RunUntilIdle(); });
  During("compiling b.cc", [&] {
    tasks_.RunUntilIdle();
    EXPECT_EQ(node_.commands.ran.size(), 2);
  });
  EXPECT_EQ(node_.Build(request)->library(), "ABC");
}

TEST_F(BuildTest, AFullDiskEvictsAndTriesAgain) {
  const std::string old = Must(node_.Build(Op("old", "b.cc"))->result).path();
  tasks_.Advance(2h);
  const auto full = [](ProcessResult&) -> Result<> { return Fail(Code::kNoSpace, "no space"); };
  for (int i = 0; i < 2; ++i) node_.commands.During("compiling a.cc", full);
  EXPECT_EQ(node_.Build(Op("op", "a.cc"))->library(), "A");
  EXPECT_FALSE(std::filesystem::exists(old));
  for (int i = 0; i < 3; ++i) node_.commands.During("compiling c.cc", full);
  EXPECT_THAT(ErrorOf(node_.Build(Op("op", "c.cc"))->result), HasSubstr("is full"));
}

TEST_F(BuildTest, AStopAnswersThoseWhoRunAndThoseWhoWait) {
  node_.capacity.cores = 1;
  std::shared_ptr<FakeReply> waiting;
  During("compiling a.cc", [&] {
    waiting = node_.Build(Op("other", "b.cc"));
    node_.engine.Stop();
  });
  const auto running = node_.Build(Op("op", "a.cc"));
  for (const auto& reply : {running, waiting, node_.Build(Op("late", "c.cc"))})
    EXPECT_EQ(reply->result.error().code, Code::kUnavailable);
  EXPECT_THAT(node_.commands.ran, ElementsAre("compiling a.cc"));
}

TEST_F(BuildTest, ACallerThatOnlyWaitsGetsProgressAsSeldomAsItAllows) {
  node_.capacity.cores = 1;
  v1::BuildRequest patient = Op("patient", "c.cc");
  patient.mutable_caller()->set_heartbeat_seconds(5);
  std::shared_ptr<FakeReply> running;
  During("compiling a.cc", [&] {
    const auto by_default = node_.Build(Op("other", "b.cc"));
    const auto seldom = node_.Build(patient);
    for (int second = 0; second < 10; ++second) {
      tasks_.Advance(1s);
      node_.engine.Tick();
    }
    EXPECT_EQ(std::tuple(running->events.size(), by_default->events.size(), seldom->events.size()),
              std::tuple(10, 10, 2));
  });
  v1::BuildRequest request = Op("op", "a.cc");
  request.mutable_caller()->set_heartbeat_seconds(5);
  running = node_.Send(request);
  tasks_.RunUntilIdle();
  EXPECT_TRUE(running->is_finished);
}

TEST_F(BuildTest, ARequestFromAnotherReleaseIsRefused) {
  v1::BuildRequest newer = Op("op", "a.cc");
  newer.set_protocol(static_cast<v1::Protocol>(v1::PROTOCOL_CURRENT + 1));
  EXPECT_EQ(node_.Build(newer)->result.error().code, Code::kOutdated);
  // Field 11 was `warm`.
  v1::BuildRequest older;
  ASSERT_TRUE(older.ParseFromString(Op("op", "a.cc").SerializeAsString() + "\x58\x01"));
  EXPECT_THAT(ErrorOf(node_.Build(older)->result), HasSubstr("calls of their own"));
  EXPECT_THAT(node_.commands.ran, IsEmpty());
}

TEST_F(EngineTest, OneLongCompileDoesNotSuspendTheSizeLimit) {
  constexpr double kMegabyte = 1 << 20;
  FakeNode node(tasks_, server_, {{"OPKILN_MAX_SIZE", "3M"}});
  files_.Write("first.cc", std::string(200, 'f'));
  files_.Write("slow.cc", "S");
  node.commands.During("compiling slow.cc", [&](ProcessResult&) {
    for (char fill = '0'; fill < '8'; ++fill) {
      const std::string source = files_.Write(fill + std::string(".c"), std::string(1 << 20, fill));
      EXPECT_EQ(node.Build(Call(source))->outcome(), v1::OUTCOME_BUILT);
      node.engine.Tick();
      tasks_.Advance(1s);
      EXPECT_LE(node.engine.Status().store_bytes(), 3 * kMegabyte);
    }
    return Result<>();
  });
  // The object of first.cc is the oldest file, and its link is yet to come.
  EXPECT_EQ(node.Build(Op("op", "first.cc slow.cc"))->library(), std::string(200, 'f') + "S");
  EXPECT_EQ(std::ranges::count(node.commands.ran, "compiling first.cc"), 1);
  EXPECT_EQ(node.commands.ran.size(), 11);
}

}  // namespace

}  // namespace opkiln
