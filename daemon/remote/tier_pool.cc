#include "daemon/remote/tier_pool.h"

#include <utility>

namespace opkiln {
namespace {

constexpr size_t kMaxIdleTiers = 16;
constexpr std::chrono::seconds kMaxIdleTime{10};

}  // namespace

std::shared_ptr<Tier> TierPool::Take(const v1::Sharing& sharing) {
  const std::string key = sharing.SerializeAsString();
  std::unique_ptr<Tier> tier;
  {
    const Lock lock(mutex_);
    if (auto idle = idle_.extract(key)) tier = std::move(idle.mapped().tier);
  }
  if (!tier) tier = open_tier_(sharing);
  return {tier.release(), [weak = weak_from_this(), key](Tier* used) {
            std::unique_ptr<Tier> owner(used);
            const std::shared_ptr<TierPool> pool = weak.lock();
            if (!pool) return;
            const Lock lock(pool->mutex_);
            if (pool->idle_.size() < kMaxIdleTiers)
              pool->idle_.emplace(key, Idle{std::move(owner), SteadyClock::now()});
          }};
}

void TierPool::CloseIdle() {
  const Time oldest = SteadyClock::now() - kMaxIdleTime;
  const Lock lock(mutex_);
  std::erase_if(idle_, [&](const auto& idle) { return idle.second.since < oldest; });
}

}  // namespace opkiln
