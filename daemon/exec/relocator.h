#ifndef OPKILN_DAEMON_EXEC_RELOCATOR_H_
#define OPKILN_DAEMON_EXEC_RELOCATOR_H_

#include <string>

#include "common/config/environment.h"
#include "daemon/exec/action_result.h"
#include "daemon/runner/command_runner.h"

namespace opkiln {

// What the executor needs to know of the paths in a compiler's output. Thread-safe.
class Relocator {
 public:
  virtual ~Relocator() = default;

  // Returns a guess of the action's `real_roots`. `last` is its last run in these folders, or null.
  virtual RootNames GuessRealRoots(const Action& action, const records::Run* last) = 0;
  // Returns the command with the flags that keep its mapped roots and its scratch folder out of its
  // output.
  virtual Action WithPrefixMaps(Action command, const std::string& scratch) const = 0;
  // Undoes what those flags did to the command's messages and dependency file.
  virtual Result<> RestoreRealPaths(const Action& command, ProcessResult& process) const = 0;
  // Pins the roots whose folders the result depends on, and returns the action's true `real_roots`.
  // If the command ran with others, it has to run again. This may set `result.changed`.
  virtual RootNames Examine(const Action& action, const Environment& environment,
                            ActionResult& result) = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_RELOCATOR_H_
