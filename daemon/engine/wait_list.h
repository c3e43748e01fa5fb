#ifndef OPKILN_DAEMON_ENGINE_WAIT_LIST_H_
#define OPKILN_DAEMON_ENGINE_WAIT_LIST_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "daemon/base/digest.h"
#include "daemon/engine/caller.h"

namespace opkiln {

// The calls that are being worked on, each with the callers that wait for it. A caller is an entry
// here until it is taken out, and whoever takes it out answers it. Work goes on when its callers
// have left. Thread-safe.
class WaitList {
 public:
  static constexpr size_t kMaxCalls = 16384;

  struct Joined {
    std::shared_ptr<BuildProgress> progress;
    bool is_first = false;  // If set, the caller must start the work and end it with EndIfEmpty().
  };

  explicit WaitList(const Clock& clock) : clock_(clock), last_active_(clock.Now()) {}

  // Fails when the daemon is stopping, and past kMaxCalls.
  Result<Joined> Add(const Digest& key, Caller caller);
  std::vector<Caller> Callers(const Digest& key);
  // Removes and returns the callers that `wanted` accepts. `wanted` runs under the lock.
  std::vector<Caller> Take(const Digest& key, const std::function<bool(const Caller&)>& wanted);
  // Ends the call if no caller is left. Returns whether it did.
  bool EndIfEmpty(const Digest& key);

  // Sends progress to each caller that shows it or is due a heartbeat. Call it every second.
  void SendProgress();
  // Fails the callers of each call that has begun no step for `time`, unless the call only waits
  // for the scheduler.
  void FailStalled(Duration time, const Error& error);
  // Answers all callers with kUnavailable, and makes Add() fail from now on.
  void Close();
  // Closes the list only if it holds no call. Returns whether the list is closed.
  bool CloseIfIdle();

  void Describe(v1::Status& status);
  // Resets the idle time. It is needed for hits, which never enter the list.
  void Touch() { last_active_ = clock_.Now(); }
  // Returns the time since the last activity, or zero while the list holds a call.
  Duration IdleFor();

 private:
  struct Waiter {
    Caller caller;
    Time last_sent;
  };
  struct Call {
    v1::Progress Snapshot() const;

    std::shared_ptr<BuildProgress> progress = std::make_shared<BuildProgress>();
    std::vector<Waiter> waiters;
  };

  void FailIf(const std::function<bool(const Call&)>& doomed, const Error& error);

  const Clock& clock_;
  std::atomic<Time> last_active_;

  Mutex mutex_;
  std::unordered_map<Digest, Call> calls_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

inline std::unexpected<Error> Stopping() {
  return Fail(Code::kUnavailable, "the daemon is stopping");
}

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_WAIT_LIST_H_
