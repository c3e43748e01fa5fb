#ifndef OPKILN_DAEMON_EXEC_REQUESTER_H_
#define OPKILN_DAEMON_EXEC_REQUESTER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/base/resource_limits.h"
#include "common/config/environment.h"
#include "daemon/base/build_progress.h"
#include "daemon/exec/scheduler.h"
#include "opkiln.pb.h"

namespace opkiln {

// Who wants an action's result. Each waiting action holds a copy, so the large members are shared.
struct Requester {
  std::string op;
  std::shared_ptr<const Environment> environment;  // All of the caller's variables.
  Time since;  // The result must be true of the files at some time after this.
  std::shared_ptr<BuildProgress> progress;
  Limits limits;
  v1::Sharing sharing;  // Its tier, and the keys that it trusts.
  // This is set if the standard error of a launcher call is a terminal.
  std::optional<v1::Terminal> terminal;
  Owner owner;
  Priority priority = Priority::kRank;
  bool cached_only = false;
  bool may_precompile = true;  // The setting `precompile`.
  // Whether to wait for an equal action that is running. If false, the action fails with
  // kInterrupted instead.
  bool may_join = true;
  // Polled before and while a command runs. If it returns true, the action fails with kInterrupted.
  std::function<bool()> cancelled;

  // Returns the terminal in the form of Run.terminal.
  std::string EncodedTerminal() const { return terminal ? terminal->SerializeAsString() : ""; }

  // How many of the node's cores its commands may take together: MAX_JOBS, or all of them.
  int MaxJobs(int cores) const {
    const int asked = ParseInteger<int>(Trim(Get(*environment, "MAX_JOBS"))).value_or(0);
    return asked > 0 ? std::min(asked, cores) : cores;
  }
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_REQUESTER_H_
