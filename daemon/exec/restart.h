#ifndef OPKILN_DAEMON_EXEC_RESTART_H_
#define OPKILN_DAEMON_EXEC_RESTART_H_

#include <functional>

#include "daemon/exec/executor.h"

namespace opkiln {

// The actions that `applies_to` selects are not looked up or given to the executor, but passed to
// `run`. The planner uses this to get some probes through the shared tier.
struct Detour {
  std::function<bool(const Digest& key)> applies_to = [](const Digest&) { return false; };
  std::function<void(Action, Executor::Done)> run;
};

// Runs straight-line code that needs the results of actions, and holds no thread while those run.
//
// `body` asks for each action as if it could wait. When the cache does not have one, it gets
// kPending, as it does for each further action of that pass, and what it returns is discarded. The
// action then runs, and `body` starts again from the top with that result at hand, a failure too.
// So it must have no effect that a second pass would double. `done` gets what the first pass
// without a pending action returns, perhaps before this call does.
//
// A request needs at most about ten probes, and each only once on a node, so the passes cost less
// than a millisecond each. Coroutines were rejected, since every function that may probe would have
// to be one.
void RunWithRestarts(Executor& executor, Requester requester,
                     std::function<Result<>(const RunAction&)> body,
                     std::function<void(Result<>)> done, Detour detour = {});

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_RESTART_H_
