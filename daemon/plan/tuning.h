// What a command needs of the node, and how it uses what it gets. Nothing here
// changes its machine code, so none of it is in the key.
#ifndef OPKILN_DAEMON_PLAN_TUNING_H_
#define OPKILN_DAEMON_PLAN_TUNING_H_

#include <cstdint>

#include "daemon/plan/action.h"

namespace opkiln {

struct Appetite {
  int cores = 1;         // What its own flags take.
  int useful_cores = 1;  // What it could use.
  uint64_t memory = 0;   // For each core. A guess, for a file that was never measured.
};
Appetite AppetiteOf(const Action& action);

// The most memory for each core that Tuned() puts to use.
inline constexpr uint64_t kUsefulMemory = uint64_t{5} << 30;

// Gives nvcc that many threads, and lets g++ put off its garbage collection for
// as long as `memory` for each core allows, which saves a quarter of its time.
Action Tuned(Action action, int cores, uint64_t memory);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PLAN_TUNING_H_
