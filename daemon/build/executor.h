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
};

// Who wants an action run.
struct Requester {
  const std::string& op;
  const Environment& environment;
  Clock::time_point since;  // The answer must be true of the files after this.
  bool cached_only;
  Activity& activity;
};

// Answers an action from the store, from an equal one in flight, or by running
// it. Thread-safe.
class Executor {
 public:
  Executor(Store& store, Inputs& inputs, const Package& package, std::chrono::seconds timeout,
           int cores);

  Result<Ran> Run(const Action& action, const Requester& requester);

  // Kills what runs. That and all later calls fail with kInterrupted.
  void Cancel() { cancelled_ = true; }

  std::chrono::seconds timeout() const { return timeout_; }
  int cores() const { return scheduler_.slots(); }
  // Commands started so far.
  uint64_t started(Action::Kind kind) const { return started_[static_cast<size_t>(kind)]; }

 private:
  std::optional<Ran> Lookup(const Digest& key, const Requester& requester);
  bool Fits(const records::Run& run, const Environment& environment, Survey& survey);
  Result<Ran> Execute(const Action& action, const Digest& key, const Requester& requester);
  Result<Ran> Harvest(const Action& action, const Scratch& scratch, Launched launched,
                      const Requester& requester);
  Result<> Keep(const Digest& key, const records::Run& run, const std::string& op);

  Store& store_;
  Inputs& inputs_;
  const Package& package_;
  const std::chrono::seconds timeout_;
  Scheduler scheduler_;
  std::atomic<bool> cancelled_ = false;
  std::array<std::atomic<uint64_t>, 4> started_{};

  std::mutex mutex_;
  // At most one for each key, which is why a key can name a scratch folder.
  std::map<Digest, std::shared_future<Result<Ran>>> in_flight_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_EXECUTOR_H_
