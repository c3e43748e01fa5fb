#include "daemon/pch/pch_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>

#include "common/base/files.h"
#include "daemon/exec/restart.h"
#include "daemon/pch/header_state.h"
#include "daemon/pch/header_trial.h"
#include "daemon/pch/with_header.h"
#include "daemon/probe/compiler.h"

namespace opkiln {
namespace {

constexpr uint64_t kHeaderBytes = uint64_t{900} << 20;
constexpr size_t kMaxQueued = 8;
constexpr size_t kMaxRemembered = 4096;
constexpr size_t kMaxSourceBytes = 4 << 20;

// A header, and what the compiles of one op did with it.
struct HeaderUse {
  PchPlan plan;
  size_t compiles = 0;
  std::atomic<bool> was_wanted = false;
  std::atomic<bool> was_missed = false;
};

}  // namespace

PchCache::PchCache(Store& store, Executor& executor) : store_(store), executor_(executor) {
  executor_.tasks().Post([this] { MigratePchRequests(store_.index()); });
}

std::optional<PchPlan> PchCache::PlanFor(const Action& compile) const {
  if (compile.as_given || store_.max_header_bytes() < kHeaderBytes) return std::nullopt;
  // A wrapper may print, or add flags such as -g with which a header changes the object's bytes.
  if (compile.for_launcher && IsScript(compile.argv[0].text)) return std::nullopt;
  return PlanHeader(compile, [](const std::string& path) {
    Result<std::string> text = ReadFile(path, kMaxSourceBytes);
    return text ? std::optional(*std::move(text)) : std::nullopt;
  });
}

bool PchCache::Repays(size_t compiles, size_t at_once) {
  // The unit is one plain compile. While the header is made, each other core finishes kToMake
  // compiles without it.
  constexpr double kToMake = 2.5;
  constexpr double kSavedByEachUse = 0.5;
  const double uses = static_cast<double>(compiles) - (kToMake * static_cast<double>(at_once - 1));
  return uses * kSavedByEachUse > kToMake;
}

Accelerator::Plan PchCache::Prepare(std::vector<Miss>& misses, size_t at_once,
                                    const Requester& requester) {
  if (!requester.may_precompile || requester.cached_only) return {};
  std::map<Digest, std::shared_ptr<HeaderUse>> uses;
  std::map<size_t, const HeaderUse*> use_of_node;
  for (Miss& miss : misses) {
    std::optional<PchPlan> header = PlanFor(*miss.action);
    if (!header) continue;
    std::shared_ptr<HeaderUse>& use = uses[header->make.Key()];
    if (!use) (use = std::make_shared<HeaderUse>())->plan = *std::move(header);
    ++use->compiles;
    use_of_node[miss.node] = use.get();
    miss.shortcut = [this, use, requester](const Action& compile, const CommandSlot& slot) {
      const std::optional<ActionResult> made = executor_.cache().Lookup(use->plan.make, requester);
      use->was_wanted = true;
      use->was_missed = !made;
      return made ? CompileWithHeader(compile, use->plan.make, *made, requester, executor_,
                                      store_.blobs(), slot)
                  : std::nullopt;
    };
  }

  Plan plan;
  for (const auto& [key, use] : uses) {
    if (use->plan.is_generated && !HasFailed(key)) {
      if (executor_.cache().Lookup(use->plan.make, requester)) continue;
      plan.prepares_first = true;
    } else if (!Repays(use->compiles, at_once)) {
      continue;
    }
    plan.preparations.emplace_back(
        [this, make = use->plan.make](Requester preparer, TaskRunner::Task ended) {
          Make(make, std::move(preparer), [ended = std::move(ended)](const auto&) { ended(); });
        });
  }
  // The compiles that such a header can serve go last, so that it is ready for more of them.
  std::ranges::stable_partition(misses, [&](const Miss& miss) {
    const auto use = use_of_node.find(miss.node);
    return use == use_of_node.end() || !Repays(use->second->compiles, at_once);
  });
  plan.afterwards = [this, uses, op = requester.op, environment = requester.environment] {
    for (const auto& [key, use] : uses) {
      if (!use->was_wanted) continue;
      PchRequest request{use->plan.make, op, *environment};
      SavePchRequest(request, store_.index());
      if (use->was_missed) OnMissed(std::move(request), use->plan.is_common);
    }
  };
  return plan;
}

void PchCache::Make(Action make, Requester requester, Executor::Done done) {
  // The header and its trials belong to no op, so that `opkiln gc OP` leaves them.
  requester.op.clear();
  const auto made = std::make_shared<ActionResult>();
  RunWithRestarts(
      executor_, requester,
      [this, make = std::move(make), requester, made](const RunAction& run) -> Result<> {
        *made = TRY(MakeSteps(make, requester, run));
        return {};
      },
      [made, done = std::move(done)](const Result<>& ended) {
        done(ended ? Result<ActionResult>(std::move(*made)) : std::unexpected(ended.error()));
      });
}

Result<ActionResult> PchCache::MakeSteps(const Action& make, const Requester& requester,
                                         const RunAction& run) {
  std::error_code error;
  if (std::filesystem::space(store_.folder(), error).available < 4 * kHeaderBytes &&
      !executor_.cache().Lookup(make, requester)) {
    return Fail(Code::kNoSpace, "the disk of " + store_.folder() +
                                    " has no room for a precompiled header; free 4 GB there");
  }
  const ActionResult text = TRY(run(Preprocessing(make)));
  if (text.exit_code == 0) {
    const std::string output = TRY(ReadFile(store_.blobs().PathOf(text.run.output())));
    if (const auto lost = LostState(Expansion::Of(output), make))
      return Fail(Code::kUnfit, "the compiler would lose " + *lost);
  }
  const PlainTranslations plain = TRY(TranslatePlainly(make, run));
  ActionResult header = TRY(run(make));
  if (header.exit_code != 0) return Fail(Code::kCompile, FirstDiagnostic(header.run.log()));
  if (!header.untracked.empty())
    return Fail(Code::kUnfit, "the compiler's inputs cannot be followed: " + header.untracked);
  // An edit between these steps would make the trial compare different headers.
  if (!header.changed.empty() || !plain.as_used.changed.empty() ||
      !plain.with_all_variables.changed.empty())
    return Fail(Code::kNotCached, "its files changed while it was made; try again");
  TRY(TryHeader(make, header, plain, run, store_.blobs()));
  return header;
}

bool PchCache::HasFailed(const Digest& key) {
  const Lock lock(mutex_);
  return failed_.contains(key);
}

void PchCache::OnMissed(PchRequest request, bool is_common) {
  const Digest key = request.make.Key();
  const Lock lock(mutex_);
  if (missed_.size() > kMaxRemembered) missed_.clear();
  if (failed_.contains(key) || (missed_.insert(key).second && !is_common)) return;
  const auto same = [&](const PchRequest& queued) { return queued.make.Key() == key; };
  if (queue_.size() >= kMaxQueued || std::ranges::any_of(queue_, same)) return;
  queue_.push_back(std::move(request));
  if (queue_.size() == 1)
    executor_.tasks().Post([this, warms = warms_.load()] { MakeNextWhenIdle(warms); });
}

// NOLINTNEXTLINE(misc-no-recursion): each header only queues the next.
void PchCache::MakeNextWhenIdle(uint64_t warms) {
  PchRequest request;
  {
    const Lock lock(mutex_);
    request = queue_.front();
  }
  const Requester requester{
      .environment = std::make_shared<Environment>(std::move(request.environment)),
      .since = SteadyClock::now(),
      .progress = std::make_shared<BuildProgress>(),
      .priority = Priority::kIdle,
      .cancelled = [this, warms] { return warms_ != warms; }};
  Make(request.make, requester,
       [this, op = request.op, key = request.make.Key()](const Result<ActionResult>& made) {
         const Lock lock(mutex_);
         if (!made && made.error().code != Code::kInterrupted) {
           spdlog::info("{}: no precompiled header: {}", op, Printable(made.error().message));
           if (made.error().code == Code::kCompile || made.error().code == Code::kUnfit)
             failed_.insert(key);
         }
         queue_.pop_front();
         if (!queue_.empty())
           executor_.tasks().Post([this, warms = warms_.load()] { MakeNextWhenIdle(warms); });
       });
}

std::vector<PchRequest> PchCache::RequestsOf(const ActionGraph& graph, const std::string& op,
                                             const Environment& environment) const {
  std::set<Digest> keys;
  std::vector<PchRequest> requests;
  for (const ActionGraph::Node& node : graph.nodes) {
    Action compile = node.action;
    executor_.GuessRealRoots(compile);
    const std::optional<PchPlan> header = PlanFor(compile);
    if (header && keys.insert(header->make.Key()).second)
      requests.push_back({header->make, op, environment});
  }
  return requests;
}

std::vector<PchRequest> PchCache::Latest(const Environment& environment) {
  return LatestPchRequests(store_.max_header_bytes() / kHeaderBytes, environment, store_.index());
}

void PchCache::Warm(std::vector<PchRequest> requests, const Requester& requester,
                    std::function<void(std::vector<Result<ActionResult>>)> done) {
  {
    // A command at idle priority cannot have its priority raised, and may never get a core. So idle
    // work is cancelled.
    const Lock lock(mutex_);
    queue_.resize(std::min<size_t>(queue_.size(), 1));
    ++warms_;
  }
  const size_t count = requests.size();
  const auto results = std::make_shared<std::vector<Result<ActionResult>>>(count);
  ForEachAsync(
      executor_.tasks(), count, requester.MaxJobs(executor_.cores()),
      [this, requests = std::move(requests), requester, results](size_t i,
                                                                 TaskRunner::Task finished) {
        Requester own = requester;
        own.environment = std::make_shared<Environment>(requests[i].environment);
        own.priority = Priority::kAhead;
        Make(requests[i].make, std::move(own),
             [this, request = requests[i], results, i,
              finished = std::move(finished)](Result<ActionResult> made) {
               if (made) SavePchRequest(request, store_.index());
               (*results)[i] = std::move(made);
               finished();
             });
      },
      [results, done = std::move(done)] { done(std::move(*results)); });
}

std::string PchCache::InBackground() {
  const Lock lock(mutex_);
  return queue_.empty() ? "" : queue_.front().op;
}

}  // namespace opkiln
