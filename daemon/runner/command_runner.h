#ifndef OPKILN_DAEMON_RUNNER_COMMAND_RUNNER_H_
#define OPKILN_DAEMON_RUNNER_COMMAND_RUNNER_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/resource_limits.h"
#include "common/config/package.h"
#include "daemon/runner/scratch.h"
#include "opkiln.pb.h"

namespace opkiln {

// A command that has ended, and the folder that holds its outputs.
struct ProcessResult {
  Scratch scratch;
  records::RunnerReport report;
  // The command's standard error, with its standard output unless `report` has that. It is
  // shortened to 1 MiB.
  std::string log;
  bool log_is_whole = true;
};

struct RunOptions {
  Environment inherited;  // The action's own variables take precedence over these.
  std::vector<int> cpus;  // The daemon's own when empty.
  bool idle = false;
  bool nice = false;
  Limits limits;  // The daemon's own when empty.
  // If set, standard error is a terminal like this one.
  std::optional<v1::Terminal> terminal;
  // Polled ten times a second. If it returns true, the command is killed and Run() fails with
  // kInterrupted.
  std::function<bool()> cancelled;
};

// Runs an action's command, and reports the files that it used. Thread-safe.
class CommandRunner {
 public:
  virtual ~CommandRunner() = default;

  // Blocks until no process of the command remains. A command that fails is no error here.
  virtual Result<ProcessResult> Run(const Action& action, Scratch scratch,
                                    const RunOptions& options) = 0;
};

// Runs each command under opkiln-runner. One that runs past `timeout` is an error.
class TracingRunner final : public CommandRunner {
 public:
  TracingRunner(Package package, std::chrono::seconds timeout)
      : package_(std::move(package)), timeout_(timeout) {}

  Result<ProcessResult> Run(const Action& action, Scratch scratch,
                            const RunOptions& options) override;

 private:
  const Package package_;
  const std::chrono::seconds timeout_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_RUNNER_COMMAND_RUNNER_H_
