// The engine on the real pool, with real compilers, so that TSan sees all its threads.

#include <spdlog/spdlog.h>

#include <future>

#include "common/base/version.h"
#include "daemon/base/thread_pool.h"
#include "daemon/engine/engine.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

class BlockingReply : public Reply {
 public:
  void Progress(const v1::Progress& /*progress*/) override {}
  void Finish(Result<v1::Result> result) override { promise_.set_value(std::move(result)); }
  void Hold(v1::Result result, std::function<void()> /*on_end*/) override {
    Finish(std::move(result));
  }
  bool abandoned() const override { return false; }

  Result<v1::Result> Wait() { return promise_.get_future().get(); }

 private:
  std::promise<Result<v1::Result>> promise_;
};

class ThreadsTest : public testing::Test {
 protected:
  ThreadsTest() { spdlog::set_level(spdlog::level::warn); }
  ~ThreadsTest() override {
    engine_.Stop();
    pool_->Join();
  }

  void SetVersion(int version) {
    std::filesystem::rename(
        files_.Write("new.h", "#define VERSION \"" + std::to_string(version) + "\"\n"),
        files_ / "version.h");
  }

  std::shared_ptr<BlockingReply> Ask(const std::string& name,
                                     const std::string& path = "/usr/bin") {
    v1::BuildRequest request;
    request.mutable_op()->set_name(name);
    request.mutable_op()->add_sources()->set_path(source_);
    (*request.mutable_environment())["PATH"] = path;
    auto caller = std::make_shared<BlockingReply>();
    engine_.Build(request, caller);
    return caller;
  }

  static int VersionIn(const v1::Result& result) {
    return Version(After(Must(ReadFile(result.path())), "marker=")).first();
  }

  TempFolder files_;
  TempFolder home_;
  std::string source_ =
      files_.Write("a.cc", "#include \"version.h\"\nconst char* text = \"marker=\" VERSION;\n");
  Package package_{OPKILN_PACKAGE};
  std::unique_ptr<ThreadPool> pool_ = Must(ThreadPool::Create(3, 16));
  TracingRunner commands_{package_, std::chrono::seconds(60)};
  Engine engine_{home_.path(),
                 Must(Settings::From({})),
                 package_,
                 {*pool_, commands_, [] { return Capacity{2, uint64_t{8} << 30}; }, OpenTier},
                 [] {}};
};

TEST_F(ThreadsTest, OpsAndPathsThatNeedOneObjectShareItsCompile) {
  SetVersion(1);
  std::vector<std::shared_ptr<BlockingReply>> callers;
  for (int i = 0; i < 24; ++i) {
    callers.push_back(
        Ask("op" + std::to_string(i % 3), "/job" + std::to_string(i % 4) + ":/usr/bin"));
  }
  for (const auto& caller : callers) EXPECT_EQ(VersionIn(Must(caller->Wait())), 1);
  EXPECT_EQ(engine_.Status().compiles(), 1);
  EXPECT_EQ(engine_.Status().links(), 3);
}

TEST_F(ThreadsTest, NoCallerGetsCodeFromBeforeItAsked) {
  SetVersion(1);
  std::atomic<int> version = 1;
  std::atomic<bool> done = false;
  std::vector<std::jthread> ranks;
  for (int rank = 0; rank < 6; ++rank) {
    ranks.emplace_back([&, rank] {
      while (!done) {
        const int before = version;
        EXPECT_GE(VersionIn(Must(Ask("op" + std::to_string(rank % 2))->Wait())), before);
        std::this_thread::sleep_for(std::chrono::milliseconds(rank));
      }
    });
  }
  for (int next = 2; next <= 25; ++next) {
    SetVersion(next);
    version = next;
    engine_.Tick();
    if (next % 5 == 0) engine_.Collect({});
    if (next % 3 == 0) Must(Ask("op0")->Wait());
    std::this_thread::sleep_for(std::chrono::milliseconds(next));
  }
  done = true;
}

}  // namespace
}  // namespace opkiln
