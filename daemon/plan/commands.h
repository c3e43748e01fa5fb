// From a recipe to actions. No I/O.

#ifndef OPKILN_DAEMON_PLAN_COMMANDS_H_
#define OPKILN_DAEMON_PLAN_COMMANDS_H_

#include <vector>

#include "daemon/plan/action.h"
#include "daemon/plan/recipe.h"

namespace opkiln {

// One for each source, in their order.
Result<std::vector<Action>> PlanCompiles(const Recipe& recipe);

// `objects` are the outputs of those compiles. A dry run gives only their names.
Action PlanLink(const Recipe& recipe, const std::vector<records::Blob>& objects);

// The start of an nvcc command that uses this host compiler.
Options HostCompilerOptions(const Compiler& host);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PLAN_COMMANDS_H_
