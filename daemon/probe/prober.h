#ifndef OPKILN_DAEMON_PROBE_PROBER_H_
#define OPKILN_DAEMON_PROBE_PROBER_H_

#include <functional>
#include <string>

#include "client/support/environment.h"
#include "client/support/package.h"
#include "daemon/inputs/survey.h"
#include "daemon/plan/action.h"

namespace opkiln {

struct ProbeOutput {
  bool ok = false;
  std::string log;     // Standard output and standard error.
  std::string output;  // The contents of the action's output file.
};

// How a question about the node reaches it. Whatever is learned through the
// survey or from a cached action becomes an input of the op that asked.
struct Prober {
  Survey& survey;
  const Environment& environment;  // The client's.
  const Package& package;
  std::function<Result<ProbeOutput>(const Action&)> run;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PROBE_PROBER_H_
