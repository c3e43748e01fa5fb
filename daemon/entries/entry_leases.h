#ifndef OPKILN_DAEMON_ENTRIES_ENTRY_LEASES_H_
#define OPKILN_DAEMON_ENTRIES_ENTRY_LEASES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "daemon/entries/entry_name.h"
#include "daemon/remote/lease.h"

namespace opkiln {

// The keyed entries that one of this node's callers is fetching or compiling, each with the callers
// that wait for it. Thread-safe.
class EntryLeases {
 public:
  // Tells one lease of an entry from the next.
  using Ticket = uint64_t;
  // Runs on the pool when a wait has ended. `may_wait_again` is false after a failure or past the
  // deadline: a kernel that fails on one rank fails on all, and they should not take turns at it.
  using Wake = std::function<void(bool may_wait_again)>;

  struct Waiter {
    v1::Waiter id;
    std::function<bool()> is_abandoned;
    Wake wake;
  };
  struct Claim {
    std::optional<Ticket> ticket;  // Set if the caller has the lease now.
    bool waits = false;            // Set if `wake` will be called.
  };
  struct Ended {
    std::shared_ptr<Lease> cluster_lease;
    double seconds = 0;  // How long its holder compiled.
  };

  explicit EntryLeases(TaskRunner& tasks) : tasks_(tasks) {}

  // Takes the lease if it is free. Otherwise the caller waits until the lease ends, or until it is
  // as old as `patience`.
  Claim Take(const EntryName& name, Waiter caller, Duration patience);
  bool IsHeld(const Digest& id, Ticket ticket);
  // Notes that the holder starts to compile. Returns false if the lease has ended.
  bool BeginCompile(const Digest& id, Ticket ticket, std::shared_ptr<Lease> cluster_lease);
  // Ends the lease with that ticket, or any lease without one, and wakes its waiters.
  std::optional<Ended> End(const Digest& id, std::optional<Ticket> ticket, bool may_wait_again);
  // Ends all leases, and wakes nobody.
  void Clear();

  bool empty();
  // Adds a build for each lease.
  void Describe(v1::Status& status);

 private:
  struct Held {
    Ticket ticket = 0;
    std::string name;
    v1::Waiter holder;
    Time began;
    std::optional<Time> compiling_since;
    std::shared_ptr<Lease> cluster_lease;
    std::map<Ticket, Waiter> waiters;
  };

  void StopWaiting(const Digest& id, Ticket waiter);

  TaskRunner& tasks_;
  Mutex mutex_;
  std::map<Digest, Held> leases_ ABSL_GUARDED_BY(mutex_);
  Ticket last_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_ENTRY_LEASES_H_
