#ifndef OPKILN_DAEMON_REMOTE_TIER_POOL_H_
#define OPKILN_DAEMON_REMOTE_TIER_POOL_H_

#include <map>
#include <memory>
#include <string>

#include "daemon/base/clock.h"
#include "daemon/base/mutex.h"
#include "daemon/remote/tier.h"

namespace opkiln {

// Keeps connections to tiers open between requests. A job may fetch thousands of kernels one after
// another, and a new connection costs two to four more round trips than the fetch itself.
//
// Make it with std::make_shared: a thread that was abandoned in a call may outlive it. Thread-safe.
class TierPool : public std::enable_shared_from_this<TierPool> {
 public:
  explicit TierPool(TierFactory open_tier) : open_tier_(std::move(open_tier)) {}

  // The tier returns to the pool when the last copy of the pointer ends.
  std::shared_ptr<Tier> Take(const v1::Sharing& sharing);
  // Closes connections long before a firewall would silently drop them.
  void CloseIdle();

 private:
  struct Idle {
    std::unique_ptr<Tier> tier;
    Time since;
  };

  const TierFactory open_tier_;
  Mutex mutex_;
  std::multimap<std::string, Idle> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_TIER_POOL_H_
