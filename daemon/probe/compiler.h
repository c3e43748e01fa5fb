#ifndef OPKILN_DAEMON_PROBE_COMPILER_H_
#define OPKILN_DAEMON_PROBE_COMPILER_H_

#include <string>
#include <string_view>

#include "daemon/probe/probe_context.h"
#include "daemon/toolchain/resolved_op.h"

namespace opkiln {

// Finds the C++ compiler: CXX, or else c++, g++ or clang++ on PATH. For another machine, Debian's
// or conda's cross compiler comes first.
Result<Compiler> FindCxx(const std::string& machine, const ProbeContext& context);

// Splits `command` into words, and makes the program's path absolute. `command` may have flags
// after the program, and ccache before it, which is dropped. `origin` names the variable or flag
// that it came from, for errors.
Result<Strings> ResolveCommand(std::string_view command, std::string_view origin,
                               const ProbeContext& context);
Result<Compiler> InspectCompiler(std::string_view command, std::string_view origin,
                                 const std::string& machine, const ProbeContext& context);

// Parses the output of `CXX -E -dM -v`.
Compiler ParseCompilerReport(std::string_view report);
// Reduces that output to what the parser reads. The rest may hold a wrapper's flags.
std::string RedactCompilerReport(std::string_view report);

// Returns the value of __cplusplus under these flags, or zero if the compiler refuses them.
Result<int> CxxStandardWith(const Compiler& compiler, const Strings& flags,
                            const ProbeContext& context);

// Finds the flags that stand for `native` on `cpu`, by trying them on the compiler. `command` must
// select C++ or HIP with -x.
Result<CpuFlags> ProbeCpuFlags(const Strings& command, const Environment& variables,
                               const v1::Cpu& cpu, const ProbeContext& context);

// A probe that runs `command` with the variables that compilers get.
Action ToolProbe(const Strings& command, const ProbeContext& context, const Environment& more = {});

// The first line of a tool's output that reports an error, or else its first.
std::string FirstDiagnostic(std::string_view log);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PROBE_COMPILER_H_
