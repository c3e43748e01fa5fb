#ifndef OPKILN_DAEMON_EXEC_ACCELERATOR_H_
#define OPKILN_DAEMON_EXEC_ACCELERATOR_H_

#include <functional>
#include <vector>

#include "daemon/exec/executor.h"

namespace opkiln {

// Finds quicker ways to the outputs of actions that are about to run, such as precompiled headers.
// Thread-safe.
class Accelerator {
 public:
  // An action that the cache did not have.
  struct Miss {
    size_t node = 0;
    const Action* action = nullptr;
    double expected_seconds = 0;
    Shortcut shortcut;
  };
  struct Plan {
    // Tasks that start before the misses, and that no miss waits for. The Requester that a task
    // gets is cancelled once the last miss has started. A task calls its second argument when it
    // ends.
    std::vector<std::function<void(Requester, TaskRunner::Task)>> preparations;
    // If set, the misses do wait for the preparations, which are then not cancelled.
    bool prepares_first = false;
    // Called when the graph has ended.
    TaskRunner::Task afterwards;
  };

  virtual ~Accelerator() = default;

  // The misses will start in their order, `at_once` at a time. Prepare() may reorder them and set
  // their shortcuts.
  virtual Plan Prepare(std::vector<Miss>& misses, size_t at_once, const Requester& requester) = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_ACCELERATOR_H_
