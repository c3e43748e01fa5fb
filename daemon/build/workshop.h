#ifndef OPKILN_DAEMON_BUILD_WORKSHOP_H_
#define OPKILN_DAEMON_BUILD_WORKSHOP_H_

#include "daemon/build/executor.h"
#include "daemon/build/headers.h"
#include "daemon/probe/gpu_cache.h"
#include "daemon/share/cluster.h"

namespace opkiln {

// The parts of the daemon that answer questions. They outlive each use.
struct Workshop {
  Store& store;
  Inputs& inputs;
  Executor& executor;
  Headers& headers;
  Cluster& cluster;
  GpuCache& gpus;
  const Package& package;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_BUILD_WORKSHOP_H_
