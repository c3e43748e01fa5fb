#ifndef OPKILN_DAEMON_EXEC_ACTION_RESULT_H_
#define OPKILN_DAEMON_EXEC_ACTION_RESULT_H_

#include <functional>
#include <string>
#include <vector>

#include "common/base/plain_reason.h"
#include "common/base/resource_limits.h"
#include "daemon/action/action.h"
#include "daemon/store/blobs.h"

namespace opkiln {

// The result of an action. A failed command has a result too, with the manifest of what it read.
struct ActionResult {
  enum class Source : uint8_t {
    kStored,
    kRan,      // The command ran for this requester.
    kJoined,   // It ran for another requester, and this one waited.
    kFetched,  // From the shared tier.
  };

  Source source = Source::kStored;
  records::Run run;
  Pins pins;  // They keep the run's outputs from being evicted.
  int exit_code = 0;
  // TracedInputs describes these two. If either is set, the run was not stored.
  std::string changed;
  std::string untracked;
  // What `untracked` means for a launcher call.
  PlainReason plain_reason = PlainReason::kUntraced;
  // Whether a launcher call was untracked only because it was rewritten.
  bool must_run_as_given = false;
  // The outputs that a failed launcher call removed, which the launcher has to remove too.
  Strings removed;

  // The rest describes a command that ran.
  Time started;
  Limits limits;
  double began = 0;  // Seconds since 1970.
  uint64_t memory = 0;
  bool by_shortcut = false;
  std::vector<records::Run> earlier;  // The stored runs that did not fit.
};

// Returns an action's result as if it could block. See RunWithRestarts() in restart.h.
using RunAction = std::function<Result<ActionResult>(const Action&)>;

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_ACTION_RESULT_H_
