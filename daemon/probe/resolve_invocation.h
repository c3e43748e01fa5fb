// Probes the compiler and the GPU targets of a launcher call, as resolve.h does for an op.
#ifndef OPKILN_DAEMON_PROBE_RESOLVE_INVOCATION_H_
#define OPKILN_DAEMON_PROBE_RESOLVE_INVOCATION_H_

#include <string>

#include "daemon/probe/hardware.h"
#include "daemon/toolchain/invocation.h"
#include "daemon/toolchain/resolved_op.h"

namespace opkiln {

struct LauncherCall {
  Invocation invocation;
  Action base;        // As PlanInvocation() takes it.
  Compiler compiler;  // Of the family kOther for nvcc and hipcc.
};

// Parses the call and its response files, as ParseInvocation() does.
Result<Invocation> ReadInvocation(const v1::Invocation& request, bool as_given,
                                  RecordingFileSystem& fs);

// Identifies the call's compiler, and narrows nvcc's targets if the request names GPUs. Fails if
// the call cannot be cached.
Result<LauncherCall> ResolveInvocation(Invocation call, const v1::Invocation& request,
                                       Hardware& hardware, const ProbeContext& context);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PROBE_RESOLVE_INVOCATION_H_
