#ifndef OPKILN_DAEMON_REMOTE_TIER_CONNECTION_H_
#define OPKILN_DAEMON_REMOTE_TIER_CONNECTION_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "daemon/base/clock.h"
#include "daemon/base/mutex.h"
#include "daemon/remote/keyring.h"
#include "daemon/remote/tier.h"

namespace opkiln {

// The counters of one tier, and whether it has failed lately. Thread-safe.
class TierHealth {
 public:
  // After a failure the tier is left alone for this long.
  static constexpr std::chrono::seconds kRest{60};

  TierHealth(const std::string& location, const Clock& clock);

  bool IsDown(bool for_writes) const;
  void Update(const std::function<void(v1::TierStatus&)>& change);
  // Marks the tier as down for kRest. With `only_writes` it may still be read, as a full tier can.
  void Failed(const std::string& why, bool only_writes);
  // Counts an entry that was untrusted, damaged or incomplete.
  void Ignored(const std::string& why);
  v1::TierStatus Snapshot() const;
  // Keeps a fetch's notes until TakeNotes() is called. Those that are kept while the tier is down
  // expire when it may be tried again.
  void KeepNotes(Strings notes);
  Strings TakeNotes();

 private:
  const Clock& clock_;
  mutable Mutex mutex_;
  v1::TierStatus status_ ABSL_GUARDED_BY(mutex_);
  Time down_until_ ABSL_GUARDED_BY(mutex_);
  Time unwritable_until_ ABSL_GUARDED_BY(mutex_);
  Strings notes_ ABSL_GUARDED_BY(mutex_);
  Time notes_until_ ABSL_GUARDED_BY(mutex_);
};

// One request's use of a tier, within a budget of time.
//
// A hung file system cannot be given a timeout, so each call runs on a thread of its own, which
// can be left behind. The pool's threads cannot, since the daemon waits for them when it stops.
// Each error is kTierDown, and after one all further calls fail at once.
class TierConnection {
 public:
  TierConnection(v1::Sharing sharing, std::shared_ptr<TierHealth> health,
                 std::shared_ptr<Tier> tier);

  const v1::Sharing& sharing() const { return sharing_; }
  TierHealth& health() { return *health_; }
  bool has_leases() const { return has_leases_; }

  // The calls that follow may take `times` the tier's timeout, all together.
  void Allow(int times);

  Result<Keyring> LoadKeys();
  Result<Strings> ListEntries(const std::string& bucket);
  Result<std::optional<std::string>> Get(const std::string& name, size_t limit);
  Result<> Put(const std::string& name, std::string blob);
  Result<> PutEntry(const std::string& bucket, const std::string& name, std::string entry);
  Result<std::string> Lease(const std::string& name, const std::string& token,
                            std::chrono::seconds time);
  void Release(const std::string& name, const std::string& token);
  void Prune();

 private:
  template <typename T>
  Result<T> Call(bool writes, std::function<Result<T>(Tier&)> call);
  void Count(size_t bytes_in, size_t bytes_out);

  const v1::Sharing sharing_;
  const std::shared_ptr<TierHealth> health_;
  const bool has_leases_;
  std::shared_ptr<Tier> tier_;  // Null after a failure.
  Duration budget_{};
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_TIER_CONNECTION_H_
