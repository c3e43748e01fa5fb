// A library has to find the libraries of the environment that loads it, and has that environment's
// folders in its run path. So the link leaves them open, and each requester gets a copy with its
// own. A new link would take longer, and would need the objects, which a tier does not hold. No
// I/O.
#ifndef OPKILN_DAEMON_PATHS_RUN_PATHS_H_
#define OPKILN_DAEMON_PATHS_RUN_PATHS_H_

#include <string>

#include "daemon/action/action.h"

namespace opkiln {

// Replaces each run path under a root with a placeholder, and reserves room for the real ones.
void LeaveRunPathsOpen(Action& link);
bool HasOpenRunPaths(const Action& link);

// Returns the linked file with the folders of `paths` in its run paths. No offset in it changes.
std::string WithRunPaths(std::string file, const PathMap& paths);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_RUN_PATHS_H_
