#ifndef OPKILN_DAEMON_EXEC_EXECUTOR_H_
#define OPKILN_DAEMON_EXEC_EXECUTOR_H_

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "daemon/exec/action_cache.h"
#include "daemon/exec/relocator.h"
#include "daemon/exec/tuner.h"
#include "daemon/runner/command_runner.h"

namespace opkiln {

// Lets a Shortcut run commands within its action's allocation. Both functions block.
struct CommandSlot {
  // Runs a command. `suffix` gives it a scratch folder of its own.
  std::function<Result<ProcessResult>(const Action&, std::string_view suffix,
                                      const std::function<bool()>& cancelled)>
      run;
  // Finds a probe's result, or runs it here and stores it. One thread at a time may call it.
  RunAction probe;
};

// A quicker way to an action's outputs, which is tried first. On any doubt it returns nullopt, and
// the plain command runs.
using Shortcut = std::function<std::optional<ProcessResult>(const Action&, const CommandSlot&)>;

// Runs actions when the scheduler admits them, and stores their runs. Equal actions share one
// execution, also across folders. A command runs again if it was killed or its source was edited.
// Only a command that is running holds a thread. Thread-safe.
class Executor {
 public:
  using Done = std::function<void(Result<ActionResult>)>;

  // The referenced objects must outlive the executor.
  struct Parts {
    Store& store;
    Inputs& inputs;
    EnvironmentUses& environments;
    ActionCache& cache;
    Scheduler& scheduler;
    const Tuner& tuner;
    Relocator& relocator;
    CommandRunner& commands;
    TaskRunner& tasks;
  };

  explicit Executor(const Parts& parts) : parts_(parts) {}

  // Runs an action that the cache did not have. If an equal action is running, it waits for that
  // one and takes its result if that fits. Calls `done` once, from another task.
  void Run(Action action, Requester requester, Done done, Shortcut shortcut = {});

  // Sets the action's `real_roots` to the best guess. After a wrong guess the command runs twice.
  void GuessRealRoots(Action& action);

  // Returns the duration of the action's last run, or else a guess that is good enough to order an
  // op's compiles.
  double ExpectedSeconds(const Action& action, const std::string& op);

  // Kills the running commands. Their actions and all later ones fail with kInterrupted.
  void Cancel();
  bool cancelled() const { return cancelled_; }

  ActionCache& cache() { return parts_.cache; }
  TaskRunner& tasks() { return parts_.tasks; }
  int cores() { return parts_.scheduler.cores(); }
  // Commands started so far, and compiles that a shortcut served.
  uint64_t started(Action::Kind kind) const { return started_[static_cast<size_t>(kind)]; }
  uint64_t shortcuts() const { return shortcuts_; }

 private:
  struct Execution;
  using Shared = std::shared_ptr<Execution>;

  void JoinOrLead(const Shared& execution);
  // Lets a waiter run for itself after that time. The command in the other folders may have other
  // headers, and may never end.
  void LimitWait(const Shared& waiter, const Digest& place, double seconds);
  void Enqueue(const Shared& execution);
  void Finish(const Shared& leader, Result<ActionResult> result);
  // Gives a waiter the leader's result if that fits it, and otherwise lets it try for itself.
  // An error is the waiter's too only if the command began after it asked, under the same limits.
  void Resume(const Shared& waiter, const Result<ActionResult>& result, bool would_fail_alike);

  Scheduler::Job JobOf(const Execution& execution);
  bool HasGivenUp(const Requester& requester) const;
  // RunOnce() and Evaluate() return nullopt when the command has to run again.
  Result<std::optional<ActionResult>> RunOnce(Execution& execution);
  Result<std::optional<ActionResult>> Evaluate(Execution& execution, ProcessResult process,
                                               const Environment& inherited);
  Result<ActionResult> RunProbeWithin(const Execution& outer, const Action& probe);
  Result<> Keep(const Execution& execution, ActionResult& result);

  const Parts parts_;
  std::atomic<bool> cancelled_ = false;
  std::array<std::atomic<uint64_t>, Action::kKinds> started_{};
  std::atomic<uint64_t> shortcuts_ = 0;

  Mutex mutex_;
  // For each running key in its folders, the executions that wait for it. Such a place runs only
  // once at a time, so its scratch folder can be named after it.
  std::unordered_map<Digest, std::vector<Shared>> running_ ABSL_GUARDED_BY(mutex_);
  // For each running key with its source's contents, the place that other folders may join.
  std::unordered_map<Digest, Digest> places_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_EXECUTOR_H_
