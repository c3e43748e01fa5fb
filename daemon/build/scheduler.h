#ifndef OPKILN_DAEMON_BUILD_SCHEDULER_H_
#define OPKILN_DAEMON_BUILD_SCHEDULER_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

namespace opkiln {

// Shares the node's cores among compiles, first come, first served. An op asks
// for no more slots at once than there are, so a large op cannot starve a small
// one. Thread-safe.
class Scheduler {
 public:
  using Slots = std::shared_ptr<void>;  // Held for as long as it lives.

  explicit Scheduler(int slots) : slots_(slots), free_(slots) {}

  // Waits for its turn and for `count` slots, or all that there are.
  Slots Acquire(int count);

  int slots() const { return slots_; }

 private:
  const int slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int free_;
  uint64_t next_ticket_ = 0;
  uint64_t serving_ = 0;
};

// The cores that this process may run on.
int UsableCores();

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_SCHEDULER_H_
