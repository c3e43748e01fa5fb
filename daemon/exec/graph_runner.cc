#include "daemon/exec/graph_runner.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "daemon/store/distinguishing.h"

namespace opkiln {
namespace {

// One result that stands for all steps of a graph.
ActionResult Combined(const std::vector<GraphStep>& steps) {
  const ActionResult& last = steps.back().result;
  ActionResult whole{.source = ActionResult::Source::kRan, .run = last.run};
  Hasher key;
  whole.run.set_seconds(0);
  for (const auto& [action, result] : steps) {
    key.Add(action.Key().bytes());
    whole.run.set_seconds(whole.run.seconds() + result.run.seconds());
    MergeInputs(result.run, whole.run);
    std::ranges::copy(result.pins, std::back_inserter(whole.pins));
    if (!result.untracked.empty()) whole.untracked = result.untracked;
    for (const records::PinnedRoot& pinned : result.run.pinned_roots())
      PinRoot(whole.run, pinned.root(), pinned.reason());
  }
  // A link's key changes with its objects, but a lone compile's key does not change with its
  // source. So the output's digest is added.
  if (steps.size() == 1) key.Add(whole.run.output().digest());
  whole.run.set_key(ShortHex(key.Finish().bytes()));
  return whole;
}

}  // namespace

const GraphStep* GraphResult::failed() const {
  const auto step =
      std::ranges::find_if(steps, [](const GraphStep& each) { return each.result.exit_code != 0; });
  return step == steps.end() ? nullptr : &*step;
}

void GraphRunner::Run(ActionGraph graph, const Requester& requester,
                      std::function<void(GraphResult)> done) {
  const bool has_tier = !requester.sharing.location().empty();
  const auto remote_key = [&](const GraphKey& key, const PathMap& roots) {
    return RemoteKey{requester.op, key.exact,
                     has_tier ? BucketOf(graph, key, requester.since) : Digest(), key.paths, roots};
  };
  std::vector<RemoteKey> keys = {remote_key(KeyOf(graph), graph.paths())};
  if (graph.literal_key) keys.push_back(remote_key(*graph.literal_key, {}));
  ActionCache& cache = executor_.cache();
  for (const RemoteKey& key : keys) {
    if (auto stored = cache.Lookup(key.key, key.roots, requester))
      return done({.whole = std::move(stored), .key = key});
  }
  GraphResult result{.key = keys[0]};
  if (!has_tier || requester.cached_only)
    return Execute(std::move(graph), requester, std::move(result), std::move(done));

  FetchRequest request{
      .keys = keys,
      .may_fit = [&cache, since = requester.since](
                     const records::Run& run,
                     const PathMap& paths) { return cache.MayFit(run, paths, since); },
      .fits =
          [&cache, requester](const records::Run& run, const PathMap& paths) {
            return cache.Adopt(run, paths, requester, ActionCache::Outputs::kIgnore).has_value();
          },
      .progress = requester.progress,
      .cancelled = [this] { return executor_.cancelled(); },
      .is_one_of_many = requester.owner.is_build_tool,
      .passes_notes_on = graph.nodes[0].action.is_probe()};
  remote_.Fetch(requester.sharing, std::move(request),
                [this, graph = std::move(graph), requester, result = std::move(result),
                 done = std::move(done)](FetchResult fetched) mutable {
                  result.lease = std::move(fetched.lease);
                  result.notes = std::move(fetched.notes);
                  if (!fetched.run) {
                    result.other_path = std::move(fetched.other_path);
                    result.unfit = std::move(fetched.unfit);
                  } else if (auto adopted = executor_.cache().Adopt(*fetched.run, fetched.key.roots,
                                                                    requester)) {
                    result.key = std::move(fetched.key);
                    adopted->source = ActionResult::Source::kFetched;
                    result.whole = *std::move(adopted);
                    return done(std::move(result));
                  }
                  Execute(std::move(graph), requester, std::move(result), std::move(done));
                });
}

void GraphRunner::RunShared(Action probe, const Requester& requester,
                            std::string (*redact)(std::string_view), Executor::Done done) {
  Run({.nodes = {{std::move(probe)}}}, requester,
      [this, requester, redact, done = std::move(done)](GraphResult result) {
        if (!result.error) return done(std::unexpected(result.error.error()));
        if (!result.whole) return done(result.steps[0].result);
        ActionResult ran = result.steps.empty() ? *result.whole : result.steps[0].result;
        records::Run& shared = result.whole->run;
        shared.set_log(redact(shared.standard_output() + shared.log()));
        shared.clear_standard_output();
        if (ran.changed.empty() && ran.untracked.empty()) Publish(result, requester, [] {});
        done(std::move(ran));
      });
}

// Each edit of a source starts a bucket of its own, so buckets stay small.
Digest GraphRunner::BucketOf(const ActionGraph& graph, const GraphKey& key, Time since) {
  RecordingFileSystem fs(inputs_, since);
  Hasher bucket;
  for (const ActionGraph::Node& node : graph.nodes) {
    if (!node.action.source.empty())
      bucket.Add(fs.Record(node.action.source, records::USE_READ).content());
  }
  return bucket.Add(key.without_folders.bytes()).Finish();
}

void GraphRunner::Execute(ActionGraph graph, const Requester& requester, GraphResult result,
                          std::function<void(GraphResult)> done) {
  ExecuteGraph(std::move(graph), requester, executor_, accelerator_,
               [result = std::move(result), done = std::move(done)](std::vector<GraphStep> steps,
                                                                    Result<> error) mutable {
                 result.steps = std::move(steps);
                 result.error = std::move(error);
                 if (result.error && result.failed() == nullptr)
                   result.whole = Combined(result.steps);
                 done(std::move(result));
               });
}

bool GraphRunner::IsToUpload(const GraphResult& result, const Requester& requester) {
  return result.whole && !result.whole->run.foreign() && !requester.sharing.location().empty() &&
         !requester.sharing.read_only();
}

void GraphRunner::Publish(GraphResult& result, const Requester& requester,
                          std::function<void()> uploaded) {
  if (!result.whole) return;
  ActionResult& whole = *result.whole;
  const bool is_new = whole.source != ActionResult::Source::kStored;
  Distinguish(whole.run, result.unfit, store_.index());
  // A full disk is no reason to withhold a library that is stored.
  if (is_new) std::ignore = store_.Keep(result.key.key.bytes(), whole.run, requester.op);
  if (!IsToUpload(result, requester)) return;
  remote_.Queue({requester.sharing, result.key, whole.run, whole.pins, is_new,
                 std::move(result.lease), std::move(uploaded)});
}

}  // namespace opkiln
