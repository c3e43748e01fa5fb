#ifndef OPKILN_DAEMON_EXEC_GRAPH_RUNNER_H_
#define OPKILN_DAEMON_EXEC_GRAPH_RUNNER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/exec/graph_execution.h"
#include "daemon/remote/remote_cache.h"

namespace opkiln {

struct GraphResult {
  // The actions that were looked up or run one by one. Empty if the graph's result was found in the
  // store or on the tier.
  std::vector<GraphStep> steps;
  // The graph's result: the last action's outputs, with the inputs of all actions. It is nullopt
  // after an error or a failed command.
  std::optional<ActionResult> whole;
  Result<> error;  // A command that fails is no error here.

  RemoteKey key;
  std::shared_ptr<Lease> lease;
  Strings notes;
  // FetchResult describes these two.
  std::string other_path;
  std::vector<records::Run> unfit;

  // The first command that failed, or null.
  const GraphStep* failed() const;
};

// Gets a graph's result: from the store, from the shared tier, or by running its actions. The
// result is an ordinary entry of the action cache under the graph's key, so a fetch needs no link.
// Thread-safe.
class GraphRunner {
 public:
  GraphRunner(Store& store, Inputs& inputs, Executor& executor, Accelerator& accelerator,
              RemoteCache& remote)
      : store_(store),
        inputs_(inputs),
        executor_(executor),
        accelerator_(accelerator),
        remote_(remote) {}

  // Calls `done` once, perhaps before it returns.
  void Run(ActionGraph graph, const Requester& requester, std::function<void(GraphResult)> done);

  // Like Executor::Run(), but the probe's result is fetched from the tier, or else uploaded. The
  // shared result holds what `redact` returns for the probe's output.
  void RunShared(Action probe, const Requester& requester, std::string (*redact)(std::string_view),
                 Executor::Done done);

  // Stores `result.whole` and queues its upload. Call it only after finding its inputs unchanged.
  // `uploaded` becomes RemoteCache::Upload::settled.
  void Publish(GraphResult& result, const Requester& requester, std::function<void()> uploaded);
  static bool IsToUpload(const GraphResult& result, const Requester& requester);

 private:
  Digest BucketOf(const ActionGraph& graph, const GraphKey& key, Time since);
  void Execute(ActionGraph graph, const Requester& requester, GraphResult result,
               std::function<void(GraphResult)> done);

  Store& store_;
  Inputs& inputs_;
  Executor& executor_;
  Accelerator& accelerator_;
  RemoteCache& remote_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_GRAPH_RUNNER_H_
