#ifndef OPKILN_DAEMON_PCH_PCH_CACHE_H_
#define OPKILN_DAEMON_PCH_PCH_CACHE_H_

#include <atomic>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/action/action_graph.h"
#include "daemon/exec/accelerator.h"
#include "daemon/pch/pch_request.h"
#include "daemon/pch/precompile.h"

namespace opkiln {

// Decides when precompiled headers are made and used. The headers themselves are results in the
// action cache. A header takes as long to make as two or three plain compiles, and fills close to a
// gigabyte, so no op waits for it. The kernels of torch.compile do, as they do without opkiln: they
// come one at a time, and the header makes each several times quicker. Thread-safe.
class PchCache final : public Accelerator {
 public:
  PchCache(Store& store, Executor& executor);

  // Gives a shortcut to each compile that could use a header, and starts the headers that save this
  // op more time than they take. A header that a compile lacked is made afterwards at idle
  // priority: after the first miss if it holds only torch's headers, and otherwise after the
  // second.
  Plan Prepare(std::vector<Miss>& misses, size_t at_once, const Requester& requester) override;

  // The different headers that the graph's compiles could use.
  std::vector<PchRequest> RequestsOf(const ActionGraph& graph, const std::string& op,
                                     const Environment& environment) const;
  // Returns the headers that ops wanted most recently, newest first, as many as the store can keep.
  std::vector<PchRequest> Latest(const Environment& environment);

  // Makes headers ahead of a job, in place of any idle work. `done` gets the result of each.
  void Warm(std::vector<PchRequest> requests, const Requester& requester,
            std::function<void(std::vector<Result<ActionResult>>)> done);

  // The op whose header is being made at idle priority, or an empty string.
  std::string InBackground();

  // Whether making a header first saves time for that many compiles, which run `at_once` at a time.
  static bool Repays(size_t compiles, size_t at_once);

 private:
  // Returns nullopt if the compile can have no header, or the store has no room for one.
  std::optional<PchPlan> PlanFor(const Action& compile) const;
  // Makes the header, or finds it in the cache. An error says why there is no header.
  void Make(Action make, Requester requester, Executor::Done done);
  Result<ActionResult> MakeSteps(const Action& make, const Requester& requester,
                                 const RunAction& run);
  bool HasFailed(const Digest& key);
  void OnMissed(PchRequest request, bool is_common);
  void MakeNextWhenIdle(uint64_t warms);

  Store& store_;
  Executor& executor_;
  std::atomic<uint64_t> warms_ = 0;  // Counts calls of Warm(). Idle work ends when it changes.

  Mutex mutex_;
  std::deque<PchRequest> queue_ ABSL_GUARDED_BY(mutex_);  // The first is being made.
  std::set<Digest> missed_ ABSL_GUARDED_BY(mutex_);
  std::set<Digest> failed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PCH_PCH_CACHE_H_
