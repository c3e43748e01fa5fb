#include "daemon/exec/restart.h"

#include <map>
#include <memory>
#include <optional>

namespace opkiln {
namespace {

struct Passes {
  Executor& executor;
  const Requester requester;
  const std::function<Result<>(const RunAction&)> body;
  const std::function<void(Result<>)> done;
  const Detour detour;
  std::map<Digest, Result<ActionResult>> results;
};

// NOLINTNEXTLINE(misc-no-recursion): the executor calls back from another task.
void RunPass(const std::shared_ptr<Passes>& passes) {
  std::optional<Action> pending;
  Result<> result = passes->body([&](const Action& action) -> Result<ActionResult> {
    const Digest key = action.Key();
    if (const auto known = passes->results.find(key); known != passes->results.end())
      return known->second;
    if (!pending && !passes->detour.applies_to(key)) {
      if (auto stored = passes->executor.cache().Lookup(key, action.paths, passes->requester))
        return passes->results[key] = *std::move(stored);
    }
    if (!pending) pending = action;
    return Fail(Code::kPending, action.label + " has not run yet");
  });
  if (!pending) return passes->done(std::move(result));
  const Digest key = pending->Key();
  const Executor::Done go_on = [passes, key](Result<ActionResult> ran) {
    passes->results[key] = std::move(ran);
    RunPass(passes);
  };
  if (passes->detour.applies_to(key)) return passes->detour.run(*std::move(pending), go_on);
  passes->executor.Run(*std::move(pending), passes->requester, go_on);
}

}  // namespace

void RunWithRestarts(Executor& executor, Requester requester,
                     std::function<Result<>(const RunAction&)> body,
                     std::function<void(Result<>)> done, Detour detour) {
  RunPass(std::make_shared<Passes>(
      Passes{executor, std::move(requester), std::move(body), std::move(done), std::move(detour)}));
}

}  // namespace opkiln
