#include "daemon/exec/graph_execution.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

namespace opkiln {
namespace {

class GraphExecution : public std::enable_shared_from_this<GraphExecution> {
 public:
  using Done = std::function<void(std::vector<GraphStep>, Result<>)>;

  GraphExecution(ActionGraph graph, Requester requester, Executor& executor,
                 Accelerator& accelerator, Done done)
      : graph_(std::move(graph)),
        requester_(std::move(requester)),
        executor_(executor),
        accelerator_(accelerator),
        done_(std::move(done)),
        at_once_(requester_.MaxJobs(executor.cores())),
        users_(graph_.nodes.size()),
        results_(graph_.nodes.size()) {}

  void Begin() {
    std::vector<size_t> ready;
    {
      const Lock lock(mutex_);
      for (size_t node = 0; node < graph_.nodes.size(); ++node) {
        inputs_missing_.push_back(graph_.nodes[node].edges.size());
        for (const ActionGraph::Edge& edge : graph_.nodes[node].edges)
          users_[edge.from].push_back(node);
        if (inputs_missing_.back() == 0) ready.push_back(node);
      }
      ++unfinished_;
    }
    Advance(std::move(ready));
  }

 private:
  // NOLINTBEGIN(misc-no-recursion): the executor calls back from another task.

  // Looks up the nodes that have their inputs, and queues those that have to run. The caller has
  // counted this call in `unfinished_`.
  void Advance(std::vector<size_t> ready) {
    std::vector<Accelerator::Miss> misses;
    for (size_t i = 0; i < ready.size(); ++i) {
      Action& action = graph_.nodes[ready[i]].action;
      if (std::optional<ActionResult> stored = executor_.cache().Lookup(action, requester_)) {
        const Lock lock(mutex_);
        Record(ready[i], *std::move(stored), ready);
      } else {
        executor_.GuessRealRoots(action);
        misses.push_back({ready[i], &action, executor_.ExpectedSeconds(action, requester_.op)});
      }
    }
    if (!misses.empty()) Queue(std::move(misses));
    {
      const Lock lock(mutex_);
      --unfinished_;
    }
    StartWhatFits();
  }

  void Queue(std::vector<Accelerator::Miss> misses) {
    std::ranges::stable_sort(misses, std::greater(), &Accelerator::Miss::expected_seconds);
    Accelerator::Plan plan = accelerator_.Prepare(misses, at_once_, requester_);
    const auto not_started = std::make_shared<std::atomic<size_t>>(misses.size());
    Requester preparer = requester_;
    preparer.may_join = plan.prepares_first;
    preparer.cancelled = [self = shared_from_this(), not_started] {
      return *not_started == 0 || self->failed_;
    };

    const Lock lock(mutex_);
    if (plan.afterwards) afterwards_.push_back(std::move(plan.afterwards));
    for (auto& prepare : plan.preparations) {
      queue_.push_back({false, [this, preparer, prepare = std::move(prepare)] {
                          prepare(preparer, [self = shared_from_this()] { self->OnPrepared(); });
                        }});
    }
    if (plan.prepares_first) preparations_awaited_ += plan.preparations.size();
    for (Accelerator::Miss& miss : misses) {
      requester_.progress->Expect(miss.action->label, miss.expected_seconds, at_once_);
      queue_.push_back(
          {true, [this, not_started, miss = std::move(miss)] {
             --*not_started;
             executor_.Run(*miss.action, requester_,
                           std::bind_front(&GraphExecution::OnRan, shared_from_this(), miss.node),
                           miss.shortcut);
           }});
    }
  }

  void StartWhatFits() {
    std::vector<TaskRunner::Task> starts;
    bool has_ended = false;
    {
      const Lock lock(mutex_);
      if (failed_) queue_.clear();
      for (; !queue_.empty() && running_ < at_once_; queue_.pop_front()) {
        if (queue_.front().is_node && preparations_awaited_ > 0) break;
        ++running_;
        unfinished_ += queue_.front().is_node ? 1 : 0;
        starts.push_back(std::move(queue_.front().start));
      }
      has_ended = queue_.empty() && unfinished_ == 0 && !std::exchange(ended_, true);
    }
    for (const TaskRunner::Task& start : starts) start();
    if (has_ended) End();
  }

  void OnPrepared() {
    {
      const Lock lock(mutex_);
      --running_;
      if (preparations_awaited_ > 0) --preparations_awaited_;
    }
    StartWhatFits();
  }

  void OnRan(size_t node, Result<ActionResult> result) {
    requester_.progress->Done(graph_.nodes[node].action.label);
    std::vector<size_t> ready;
    {
      const Lock lock(mutex_);
      --running_;
      Record(node, std::move(result), ready);
    }
    Advance(std::move(ready));
  }
  // NOLINTEND(misc-no-recursion)

  // Adds to `ready` the nodes that now have all their inputs.
  void Record(size_t node, Result<ActionResult> result, std::vector<size_t>& ready)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!result || result->exit_code != 0) failed_ = true;
    results_[node] = std::move(result);
    for (const size_t user : users_[node]) {
      if (failed_ || --inputs_missing_[user] > 0) continue;
      FillInputs(graph_.nodes[user]);
      ready.push_back(user);
    }
  }

  void FillInputs(ActionGraph::Node& node) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const ActionGraph::Edge& edge : node.edges) {
      const std::optional<Result<ActionResult>>& from = results_[edge.from];
      for (const records::Blob& blob :
           from ? OutputsOf((*from)->run) : std::vector<records::Blob>()) {
        if (blob.name() == edge.output) node.action.blobs[edge.input] = blob;
      }
    }
  }

  void End() {
    std::vector<GraphStep> steps;
    Result<> outcome;
    std::vector<TaskRunner::Task> afterwards;
    {
      const Lock lock(mutex_);
      bool has_failure = false;
      for (size_t node = 0; node < results_.size(); ++node) {
        std::optional<Result<ActionResult>>& result = results_[node];
        if (!result) continue;
        if (!*result && !has_failure) outcome = std::unexpected(result->error());
        has_failure = has_failure || !*result || (*result)->exit_code != 0;
        if (*result) steps.push_back({std::move(graph_.nodes[node].action), **std::move(result)});
      }
      afterwards.swap(afterwards_);
    }
    for (const TaskRunner::Task& task : afterwards) task();
    done_(std::move(steps), std::move(outcome));
  }

  struct Queued {
    bool is_node = false;  // Otherwise it is a preparation, which the graph does not wait for.
    TaskRunner::Task start;
  };

  // A node's action is written only before it is queued.
  ActionGraph graph_;
  const Requester requester_;
  Executor& executor_;
  Accelerator& accelerator_;
  const Done done_;
  const size_t at_once_;
  std::atomic<bool> failed_ = false;

  Mutex mutex_;
  // For each node, the nodes that use its outputs, with one entry for each edge.
  std::vector<std::vector<size_t>> users_ ABSL_GUARDED_BY(mutex_);
  std::vector<size_t> inputs_missing_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::optional<Result<ActionResult>>> results_ ABSL_GUARDED_BY(mutex_);
  std::deque<Queued> queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<TaskRunner::Task> afterwards_ ABSL_GUARDED_BY(mutex_);
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t preparations_awaited_ ABSL_GUARDED_BY(mutex_) = 0;
  // The number of running nodes plus the number of calls of Advance() in progress.
  size_t unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void ExecuteGraph(ActionGraph graph, Requester requester, Executor& executor,
                  Accelerator& accelerator,
                  std::function<void(std::vector<GraphStep>, Result<>)> done) {
  std::make_shared<GraphExecution>(std::move(graph), std::move(requester), executor, accelerator,
                                   std::move(done))
      ->Begin();
}

}  // namespace opkiln
