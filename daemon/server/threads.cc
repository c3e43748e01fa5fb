#include "daemon/server/threads.h"

#include <grpc/support/cpu.h>

#include <algorithm>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include "common/base/process.h"
#include "daemon/exec/capacity.h"

namespace opkiln {
namespace {

// The threads that the daemon needs at its start: gRPC's, RocksDB's, the completion queue's and the
// pool's first.
constexpr size_t kThreadsToStart = 15;
// With this many left to start, the test of those threads is not worth its millisecond.
constexpr uint64_t kAmpleProcesses = 4096;
// Threads beyond those for commands: for file checks on a network file system, uploads and
// housekeeping.
constexpr uint64_t kSpareThreads = 72;

// Starts that many threads as a test, since no count of a user's threads is exact.
Result<> CheckThreadsFit() {
  std::vector<std::jthread> threads;
  std::promise<void> end;  // Its destructor ends them, before they are joined.
  const std::shared_future<void> ended = end.get_future();
  try {
    while (threads.size() < kThreadsToStart) threads.emplace_back([ended] { ended.wait(); });
  } catch (const std::system_error& error) {
    return FailToStart("the daemon's " + std::to_string(kThreadsToStart) + " threads",
                       error.code().value());
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<ThreadPool>> StartThreads() {
  const Capacity capacity = MeasureCapacity();
  if (capacity.processes < kAmpleProcesses) TRY(CheckThreadsFit());
  // The cpuset may grow. Each core may run a command and the proof of its precompiled header.
  const uint64_t commands =
      2 * std::max<uint64_t>(capacity.cores, std::thread::hardware_concurrency());
  // Under a low process limit the pool stays small, to leave most of the limit to the compilers.
  return ThreadPool::Create(
      std::clamp<uint64_t>(capacity.process_limit / 16, 1, capacity.cores + 1),
      std::clamp<uint64_t>(capacity.process_limit / 8, 2, commands + kSpareThreads));
}

}  // namespace opkiln

// gRPC starts up to 48 threads by the number of cores, and has no setting for that. One thread
// serves all calls here, so these definitions override gRPC's own and report one core.
extern "C" {
__attribute__((visibility("default"))) unsigned gpr_cpu_num_cores() { return 1; }
__attribute__((visibility("default"))) unsigned gpr_cpu_current_cpu() { return 0; }
}
