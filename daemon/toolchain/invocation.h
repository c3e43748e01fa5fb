// A compiler's command line, as a build system gave it to the launcher. No I/O.
#ifndef OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_
#define OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_

#include <string>

#include "daemon/action/action.h"
#include "daemon/toolchain/gpu_arch.h"
#include "daemon/toolchain/options.h"
#include "daemon/toolchain/response_files.h"

namespace opkiln {

// A call has one of two forms.
//
// Most calls compile one source to one output, and perhaps write a dependency file. opkiln rewrites
// those to write into the scratch folder. Their outputs' names then stay out of the key, they can
// use precompiled headers, and they need no ptrace.
//
// Any other call runs as it was given, and its trace shows what it wrote.
struct Invocation {
  std::string compiler;
  Dialect dialect = Dialect::kGnu;
  bool as_given = false;
  // All arguments of a call that runs as given. Otherwise they lack the mode, the source, the
  // output and the dependency file.
  Options options;
  Options in_response_files;
  bool names_output = true;       // Whether a rewritten call had -o.
  std::string mode;               // The flag that says what a rewritten call makes, such as "-c".
  std::string source;             // The first source. Empty for a link.
  Strings objects;                // The objects and static libraries that it names.
  std::string output;             // In a call that runs as given, this is only what -o says.
  std::string dependency_output;  // Empty when none is asked for, and in a call that runs as given.

  Options WithResponseFiles() const;
};

// Fails with RunsPlainly() if the call cannot be cached. With `as_given`, it is never rewritten.
Result<Invocation> ParseInvocation(const Strings& argv, const ReadText& read = {},
                                   bool as_given = false);

// Plans the command. `base` supplies the tool, the folder, the variables and the hardware.
Action PlanInvocation(const Invocation& invocation, Action base);

// Plans only nvcc's device compile, for one of a rewritten invocation's targets.
Action PlanDeviceOnly(Invocation invocation, const CudaCode& code, Action base);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_INVOCATION_H_
