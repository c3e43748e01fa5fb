// Fakes of the daemon's seams. With them a test runs the whole engine on its own thread.
#ifndef OPKILN_TESTS_UNIT_FAKES_H_
#define OPKILN_TESTS_UNIT_FAKES_H_

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/base/file_identity.h"
#include "daemon/base/task_runner.h"
#include "daemon/engine/caller.h"
#include "daemon/remote/tier.h"
#include "daemon/runner/command_runner.h"
#include "tests/unit/test_support.h"

namespace opkiln {

// Runs tasks on the test's thread, and moves time only when told to.
class FakeTasks final : public TaskRunner, public Clock {
 public:
  void Post(Task task) override { queue_.push_back(std::move(task)); }
  void Start(Task task) override { queue_.push_back(std::move(task)); }
  void After(Duration delay, Task callback) override {
    timers_.emplace(Now() + delay, std::move(callback));
  }
  const Clock& clock() const override { return *this; }
  Time Now() const override { return began_ + passed_; }
  WallTime WallNow() const override { return wall_began_ + passed_; }

  // A task may call this too, to let other things happen while it runs.
  void RunUntilIdle() {
    while (!queue_.empty()) {
      const Task task = std::move(queue_.front());
      queue_.pop_front();
      task();
    }
  }

  void Advance(Duration time) {
    const Time end = Now() + time;
    for (RunUntilIdle(); !timers_.empty() && timers_.begin()->first <= end; RunUntilIdle()) {
      auto timer = timers_.extract(timers_.begin());
      passed_ = std::max(passed_, timer.key() - began_);
      timer.mapped()();
    }
    passed_ = std::max(passed_, end - began_);
  }

  // As ThreadPool::Join().
  void Join() {
    while (!queue_.empty() || !timers_.empty()) {
      RunUntilIdle();
      std::exchange(timers_, {}).clear();
    }
  }

 private:
  const Time began_ = SteadyClock::now();
  const WallTime wall_began_ = std::chrono::system_clock::now();
  Duration passed_{};
  std::deque<Task> queue_;
  std::multimap<Time, Task> timers_;
};

// A compiler that writes the contents of its inputs, one after another, to its output. It fails on
// an input that holds "error". As a probe it prints nothing.
class FakeCommands final : public CommandRunner {
 public:
  Result<ProcessResult> Run(const Action& action, Scratch scratch,
                            const RunOptions& options) override {
    ProcessResult process{std::move(scratch)};
    std::string text;
    for (const Arg& arg : action.argv) {
      if (arg.type == Arg::Type::kInput)
        text += Must(ReadFile(Absolute(arg.text, process.scratch.folder())));
      if (arg.type != Arg::Type::kPath) continue;
      text += ReadTraced(arg.text, process.report);
      if (const std::string header = arg.text + ".h"; access(header.c_str(), F_OK) == 0)
        text += ReadTraced(header, process.report);
    }
    if (text.contains("error")) {
      process.report.set_exit_code(1);
      process.log = "error: " + text;
    } else {
      for (const std::string& name : action.outputs)
        Must(WriteFile(Absolute(name, process.scratch.folder()), text));
    }
    if (!action.is_probe()) ran.push_back(action.label);
    if (const auto hook = hooks_.find(action.label); hook != hooks_.end())
      TRY(hooks_.extract(hook).mapped()(process));
    if (options.cancelled()) return Fail(Code::kInterrupted, "interrupted");
    return process;
  }

  // Calls `hook` once, while the next command with that label runs and after it has read its
  // inputs. The hook's error is the command's.
  void During(const std::string& label, std::function<Result<>(ProcessResult&)> hook) {
    hooks_.emplace(label, std::move(hook));
  }

  Strings ran;  // The labels of the commands, without the probes.

 private:
  static std::string ReadTraced(const std::string& path, records::RunnerReport& report) {
    struct stat info{};
    stat(path.c_str(), &info);
    records::Access& access = *report.add_accesses();
    access.set_path(path);
    access.set_use(records::USE_READ);
    access.set_identity(std::string(FileIdentity::Of(info).bytes()));
    return Must(ReadFile(path));
  }

  std::multimap<std::string, std::function<Result<>(ProcessResult&)>> hooks_;
};

// What the fake tiers of several nodes share.
struct FakeServer {
  const Clock& clock;
  std::map<std::string, std::map<std::string, std::string>> buckets;
  std::map<std::string, std::string> blobs;
  std::map<std::string, std::pair<std::string, Time>> leases;  // The holder, and the end.
  bool is_down = false;
  int calls = 0;
};

class FakeTier final : public Tier {
 public:
  // A node whose `is_cut_off` is set reaches the server no more.
  FakeTier(FakeServer& server, const bool& is_cut_off) : server_(server), is_cut_off_(is_cut_off) {}

  Result<Strings> ListEntries(const std::string& bucket) override {
    TRY(Call());
    Strings entries;
    for (const auto& [name, entry] : server_.buckets[bucket]) entries.push_back(entry);
    return entries;
  }
  Result<> PutEntry(const std::string& bucket, const std::string& name,
                    std::string_view entry) override {
    TRY(Call());
    server_.buckets[bucket][name] = entry;
    return {};
  }
  Result<std::optional<std::string>> Get(const std::string& name, size_t /*limit*/) override {
    TRY(Call());
    return server_.blobs.contains(name) ? std::optional(server_.blobs[name]) : std::nullopt;
  }
  Result<> Put(const std::string& name, std::string_view blob) override {
    TRY(Call());
    server_.blobs[name] = blob;
    return {};
  }
  bool has_leases() const override { return true; }
  Result<std::string> Lease(const std::string& name, const std::string& token,
                            std::chrono::seconds time) override {
    TRY(Call());
    auto& [holder, end] = server_.leases[name];
    if (holder.empty() || holder == token || end <= server_.clock.Now())
      std::tie(holder, end) = std::pair(token, server_.clock.Now() + time);
    return holder;
  }
  Result<> Release(const std::string& name, const std::string& token) override {
    TRY(Call());
    if (server_.leases[name].first == token) server_.leases.erase(name);
    return {};
  }

 private:
  Result<> Call() {
    ++server_.calls;
    return server_.is_down || is_cut_off_ ? Fail(Code::kSystem, "no route") : Result<>();
  }

  FakeServer& server_;
  const bool& is_cut_off_;
};

class FakeReply final : public Reply {
 public:
  void Progress(const v1::Progress& progress) override { events.push_back(progress); }
  void Finish(Result<v1::Result> answer) override {
    EXPECT_FALSE(std::exchange(is_finished, true)) << "it was answered twice";
    result = std::move(answer);
  }
  void Hold(v1::Result answer, std::function<void()> on_end) override {
    Finish(std::move(answer));
    hang_up = std::move(on_end);
  }
  bool abandoned() const override { return false; }

  v1::Outcome outcome() const { return Must(result).outcome(); }
  std::string library() const { return Must(ReadFile(Must(result).path())); }

  std::vector<v1::Progress> events;
  std::function<void()> hang_up;  // Set if the call was left open.
  bool is_finished = false;
  Result<v1::Result> result = Fail(Code::kPending, "it has no answer yet");
};

}  // namespace opkiln

#endif  // OPKILN_TESTS_UNIT_FAKES_H_
