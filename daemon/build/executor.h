#ifndef OPKILN_DAEMON_BUILD_EXECUTOR_H_
#define OPKILN_DAEMON_BUILD_EXECUTOR_H_

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "client/support/package.h"
#include "daemon/build/activity.h"
#include "daemon/build/scheduler.h"
#include "daemon/inputs/survey.h"
#include "daemon/plan/action.h"
#include "daemon/runner/launch.h"
#include "daemon/store/store.h"

namespace opkiln {

// How an action went. A command that failed is one of these too, with the
// manifest of what it failed on.
struct Ran {
  enum class Source : uint8_t { kStore, kRun, kOthersRun };

  Source source = Source::kStore;
  records::Run run;
  int exit_code = 0;
  // As in TracedInputs. With either, the run was not stored.
  std::string changed;
  std::string untracked;
  // Of a command that ran.
  double began = 0;  // Seconds since 1970.
  uint64_t memory = 0;
  bool with_header = false;
  std::vector<records::Run> earlier;  // The stored runs that did not fit.
};

// A command that has ended, and the folder that holds its output.
struct Work {
  Scratch scratch;
  Launched launched;
};
// Runs a command within an action's share of the node. `suffix` gives it a folder
// of its own.
using Starter = std::function<Result<Work>(const Action&, std::string_view suffix,
                                           const std::function<bool()>& cancelled)>;

// Who wants an action run.
struct Requester {
  const std::string& op;
  const Environment& environment;
  Clock::time_point since;  // The answer must be true of the files after this.
  bool cached_only = false;
  Activity& activity;
  Priority priority = Priority::kRank;
  std::string movable_folder;  // As in Action.
  // Whether to wait for an equal action in flight. If not, that gives kInterrupted.
  bool may_join = true;
  // True gives kInterrupted.
  std::function<bool()> cancelled;
  // A quicker way to the action's output, tried first.
  std::function<std::optional<Work>(const Action&, const Starter&)> shortcut;
};

// Answers an action from the store, from an equal one in flight, or by running
// it. Thread-safe.
class Executor {
 public:
  Executor(Store& store, Inputs& inputs, const Package& package, std::chrono::seconds timeout,
           std::function<Room()> measure);

  Result<Ran> Run(const Action& action, const Requester& requester);

  // From the store alone.
  std::optional<Ran> Lookup(const Digest& key, const Requester& requester);
  // Whether a run's inputs are as this requester has them now.
  bool InputsHold(const records::Run& run, const Requester& requester);
  // With the requester's temporary folder in its manifest, in place of its own.
  records::Run Moved(records::Run run, const Requester& requester);
  // By its last run, or else a guess that at least orders an op's files.
  double ExpectedSeconds(const Action& action, const std::string& op);

  // Kills what runs. That and all later calls fail with kInterrupted.
  void Cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

  std::chrono::seconds timeout() const { return timeout_; }
  int cores() const { return scheduler_.cores(); }
  // Commands started so far.
  uint64_t started(Action::Kind kind) const { return started_[static_cast<size_t>(kind)]; }

  uint64_t shortcuts() const { return shortcuts_; }

 private:
  bool Fits(const records::Run& run, const Environment& environment, Survey& survey);
  Result<Ran> Execute(const Action& action, const Digest& key, const Requester& requester);
  Scheduler::Need NeedOf(const Action& action, const Requester& requester, size_t kills);
  Result<Ran> Harvest(const Action& action, Work work, const Requester& requester);

  Store& store_;
  Inputs& inputs_;
  const Package& package_;
  const std::chrono::seconds timeout_;
  Scheduler scheduler_;
  std::atomic<bool> cancelled_ = false;
  std::array<std::atomic<uint64_t>, 5> started_{};
  std::atomic<uint64_t> shortcuts_ = 0;

  std::mutex mutex_;
  // At most one for each key, which is why a key can name a scratch folder.
  std::map<Digest, std::shared_future<Result<Ran>>> in_flight_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_EXECUTOR_H_
