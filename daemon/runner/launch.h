#ifndef OPKILN_DAEMON_RUNNER_LAUNCH_H_
#define OPKILN_DAEMON_RUNNER_LAUNCH_H_

#include <chrono>
#include <functional>
#include <string>

#include "client/support/environment.h"
#include "client/support/fd.h"
#include "client/support/package.h"
#include "daemon/plan/action.h"
#include "daemon/store/blobs.h"
#include "records.pb.h"

namespace opkiln {

// A folder in which one action runs. It is removed with this object.
class Scratch {
 public:
  // Fills it with the action's inline files, and links to its stored ones.
  static Result<Scratch> Create(std::string folder, const Action& action, const Blobs& blobs);
  Scratch(Scratch&& other) = default;
  ~Scratch();

  const std::string& folder() const { return folder_; }
  // False after a clean-up, even if another daemon has made one of its name.
  bool Exists() const;
  uint64_t FreeBytes() const;
  bool IsFull() const { return FreeBytes() < 65536; }

 private:
  explicit Scratch(std::string folder);

  std::string folder_;
  Fd handle_;
};

struct Launched {
  records::RunnerReport report;
  std::string log;  // The first megabyte of standard output and standard error.
};

struct Placement {
  std::vector<int> cpus;  // The daemon's own when empty.
  bool idle = false;
  bool nice = false;
};

// Runs the action under opkiln-runner, with PATH and LD_LIBRARY_PATH from
// `environment`. A command that fails is no error here, but one that runs past
// `timeout` is. No process of it remains afterwards.
Result<Launched> Launch(const Action& action, const Environment& environment,
                        const Scratch& scratch, const Package& package, const Placement& placement,
                        std::chrono::seconds timeout, std::function<bool()> cancelled);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_RUNNER_LAUNCH_H_
