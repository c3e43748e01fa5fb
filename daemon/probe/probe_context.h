#ifndef OPKILN_DAEMON_PROBE_PROBE_CONTEXT_H_
#define OPKILN_DAEMON_PROBE_PROBE_CONTEXT_H_

#include <functional>
#include <string>

#include "common/config/environment.h"
#include "common/config/package.h"
#include "common/config/settings.h"
#include "daemon/action/action.h"
#include "daemon/inputs/recording_file_system.h"

namespace opkiln {

struct ProbeOutput {
  bool ok = false;
  std::string log;     // Standard output and standard error.
  std::string output;  // The contents of the action's output file.
};

// What planning may ask of the node. Each file that it sees through `fs`, and each probe that it
// runs, becomes an input of the op. Planning may start again from the top after any probe.
struct ProbeContext {
  RecordingFileSystem& fs;
  const Environment& environment;  // The client's variables.
  const Settings& settings;        // The settings, parsed from those variables.
  const Package& package;
  std::function<Result<ProbeOutput>(const Action&)> run;
  // Like `run`, but the result is shared through the tier. Of what a successful probe
  // prints, only RedactCompilerReport() is kept.
  std::function<Result<ProbeOutput>(const Action&)> run_shared;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PROBE_PROBE_CONTEXT_H_
