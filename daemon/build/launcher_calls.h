// The part of answering an Invocation that an op does not have.
#ifndef OPKILN_DAEMON_BUILD_LAUNCHER_CALLS_H_
#define OPKILN_DAEMON_BUILD_LAUNCHER_CALLS_H_

#include <string>

#include "daemon/build/executor.h"
#include "daemon/plan/invocation.h"
#include "daemon/probe/hardware.h"

namespace opkiln {

struct LauncherCall {
  Invocation invocation;
  Action base;  // As PlanInvocation() takes it.
};

// Finds out which compiler it is, and narrows nvcc's targets if the request names GPUs.
Result<LauncherCall> ResolveInvocation(const v1::Invocation& request, Hardware& hardware,
                                       const Prober& prober);

// After a failure of nvcc, tries each target by itself. Says which fail and what
// to set, or nothing if all or none of them do.
std::string BlameArchitectures(const LauncherCall& call, const Requester& requester,
                               Executor& executor);

// Runs a framework's test of the toolchain, or finds that it has passed.
Result<v1::Result> RunFrameworkProbe(const v1::Invocation& request, const Prober& prober);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_LAUNCHER_CALLS_H_
