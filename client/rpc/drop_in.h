#ifndef OPKILN_CLIENT_RPC_DROP_IN_H_
#define OPKILN_CLIENT_RPC_DROP_IN_H_

#include "common/config/config.h"
#include "common/config/environment.h"
#include "common/config/package.h"

namespace opkiln {

// The variables to set so that each Python process started under `config`
// runs the hook. Settings are repeated as PYTHON_OPKILN_*, because DeepSpeed's
// launcher forwards PYTHON* to other nodes and not OPKILN_*.
Environment DropInVariables(const Package& package, const Config& config);

// Returns the value of LD_PRELOAD that sends the compiler calls of all programs to the launcher.
Result<std::string> PreloadForCompilers(const Package& package, const Environment& environment);
// Takes that library out of LD_PRELOAD again. A compiler must not send the programs that it starts
// to the launcher, and a result must not depend on whether the library was there.
void RemoveInterceptor(Environment& environment);

// This variable names a marker file that `opkiln run` creates, and that the import hook and the
// launcher remove. If the file outlasts the job, `opkiln run` warns that nothing was served.
inline constexpr const char* kMarkerVariable = "OPKILN_RUN_MARKER";
void MarkDropInSeen(const Environment& environment);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_DROP_IN_H_
