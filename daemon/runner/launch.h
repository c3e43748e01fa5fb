#ifndef OPKILN_DAEMON_RUNNER_LAUNCH_H_
#define OPKILN_DAEMON_RUNNER_LAUNCH_H_

#include <chrono>
#include <functional>
#include <string>

#include "client/support/environment.h"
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
  Scratch(Scratch&& other) noexcept : folder_(std::exchange(other.folder_, "")) {}
  ~Scratch();

  const std::string& folder() const { return folder_; }
  // Whether its file system has no room left.
  bool IsFull() const;

 private:
  explicit Scratch(std::string folder) : folder_(std::move(folder)) {}

  std::string folder_;
};

struct Launched {
  records::RunnerReport report;
  std::string log;  // The first megabyte of standard output and standard error.
};

// Runs the action under opkiln-runner, with PATH and LD_LIBRARY_PATH from
// `environment`. A command that fails is no error here, but one that runs past
// `timeout` is. No process of it remains afterwards.
Result<Launched> Launch(const Action& action, const Environment& environment,
                        const Scratch& scratch, const Package& package,
                        std::chrono::seconds timeout, std::function<bool()> cancelled);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_RUNNER_LAUNCH_H_
