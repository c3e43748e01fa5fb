#include "daemon/build/scheduler.h"

#include <sched.h>

#include <algorithm>
#include <array>

namespace opkiln {

Scheduler::Slots Scheduler::Acquire(int count) {
  count = std::clamp(count, 1, slots_);
  std::unique_lock lock(mutex_);
  const uint64_t ticket = next_ticket_++;
  changed_.wait(lock, [&] { return serving_ == ticket && free_ >= count; });
  ++serving_;
  free_ -= count;
  changed_.notify_all();
  return {nullptr, [this, count](void*) {
            const std::scoped_lock release_lock(mutex_);
            free_ += count;
            changed_.notify_all();
          }};
}

int UsableCores() {
  std::array<cpu_set_t, 8> cores{};
  if (sched_getaffinity(0, sizeof(cores), cores.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof(cores), cores.data()), 1);
}

}  // namespace opkiln
