// A compiler's command line, as a build system gave it to the launcher. No I/O.
#ifndef OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_
#define OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_

#include <string>

#include "daemon/action/action.h"
#include "daemon/toolchain/gpu_arch.h"
#include "daemon/toolchain/options.h"

namespace opkiln {

struct Invocation {
  std::string compiler;
  Dialect dialect = Dialect::kGnu;
  Options options;  // Without the source, the output and the dependency file.
  std::string source;
  std::string output;
  std::string dependency_output;  // Empty when none is asked for.
};

// Fails unless the command compiles one source to one object, and writes no other
// file but a dependency file.
Result<Invocation> ParseInvocation(const Strings& argv);

// Plans the compile. `base` supplies the tool, the folder, the variables and the hardware.
Action PlanInvocation(const Invocation& invocation, Action base);

// Plans only nvcc's device compile, for one of the invocation's targets.
Action PlanDeviceOnly(Invocation invocation, const CudaCode& code, Action base);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_
