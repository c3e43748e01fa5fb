#ifndef OPKILN_DAEMON_INPUTS_TRACED_INPUTS_H_
#define OPKILN_DAEMON_INPUTS_TRACED_INPUTS_H_

#include <string>

#include "client/support/environment.h"
#include "daemon/inputs/searches.h"
#include "daemon/inputs/survey.h"

namespace opkiln {

struct TracedInputs {
  std::string manifest;
  Searches searches;
  // A path that is no longer what the command saw. The manifest then describes
  // other contents than those that were compiled.
  std::string changed;
  // Why the manifest may be incomplete.
  std::string untracked;
};

// Makes and stores the manifest of a finished command.
//
// With `python`, the rules fit an interpreter: a source that it only stats
// counts as read, since its cached bytecode stands in for it, and the gigabytes
// of libraries that torch loads count by their presence alone.
TracedInputs RecordInputs(const records::RunnerReport& report, const Environment& environment,
                          bool python, Inputs& inputs);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_TRACED_INPUTS_H_
