#ifndef OPKILN_DAEMON_FRONTEND_PLANNER_H_
#define OPKILN_DAEMON_FRONTEND_PLANNER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/exec/graph_runner.h"
#include "daemon/probe/hardware.h"

namespace opkiln {

// All that a plan depends on.
struct PlanInputs {
  RecordingFileSystem fs;
  std::vector<ActionResult> probes;
  // The encoded GpuReport, if the plan used the daemon's detection.
  std::optional<std::string> gpus;
};

// Runs planning code, and records the files, probes and GPUs that it depends on. Thread-safe.
class Planner {
 public:
  using Body = std::function<Result<>(Hardware&, const ProbeContext&)>;

  Planner(Inputs& inputs, const Blobs& blobs, Executor& executor, GraphRunner& graphs,
          GpuCache& gpus, const Package& package)
      : inputs_(inputs),
        blobs_(blobs),
        executor_(executor),
        graphs_(graphs),
        gpus_(gpus),
        package_(package) {}

  // `body` starts again after each probe that had to run. Calls `done` once, perhaps before it
  // returns, with the inputs of the last pass.
  void Run(const v1::Target& target, const Settings& settings, const Requester& requester,
           Body body, std::function<void(Result<>, std::shared_ptr<PlanInputs>)> done);

 private:
  Result<ProbeOutput> Probe(const Action& action, const RunAction& run, PlanInputs& inputs) const;

  Inputs& inputs_;
  const Blobs& blobs_;
  Executor& executor_;
  GraphRunner& graphs_;
  GpuCache& gpus_;
  const Package& package_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_FRONTEND_PLANNER_H_
