#include "daemon/engine/build_handler.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "common/base/files.h"
#include "daemon/base/utf8.h"
#include "daemon/engine/build_report.h"
#include "daemon/inputs/durability.h"

namespace opkiln {
namespace {

// After this many builds, an op whose inputs keep changing is served without being cached.
constexpr int kMaxTries = 3;

bool HasOutcome(const Response& response, v1::Outcome outcome) {
  return response.result && response.result->outcome() == outcome;
}

bool FailedWith(const Response& response, Code code) {
  return !response.result && response.result.error().code == code;
}

}  // namespace

// The build that all callers with one key share. Each round answers the callers for whom its
// response is valid. One task at a time uses a SharedBuild.
struct BuildHandler::SharedBuild {
  Digest key;
  std::shared_ptr<const ParsedRequest> request;
  std::shared_ptr<BuildProgress> progress;

  // The members below are reset for each round.
  Requester requester;
  int tries = 0;
  int evictions = 0;
  bool has_built = false;
};

void BuildHandler::Build(ParsedRequest request) {
  const auto cached = parts_.cache.Find(request.key);
  if (cached && cached->environment.KnownToMatch(*request.caller.environment)) {
    Deliver(request.caller, request, *cached, /*is_first=*/true);
    return;
  }
  const Digest key = request.JoinKey();
  const std::shared_ptr<Reply> reply = request.caller.reply;
  const Result<WaitList::Joined> joined = parts_.admission.Enter(key, std::move(request.caller));
  if (!joined) return reply->Finish(std::unexpected(joined.error()));
  if (!joined->is_first) return;
  const auto build = std::make_shared<SharedBuild>(
      SharedBuild{key, std::make_shared<ParsedRequest>(std::move(request)), joined->progress});
  parts_.tasks.Post([this, build] { StartRound(build); });
}

// NOLINTBEGIN(misc-no-recursion): each step only queues the next.
void BuildHandler::StartRound(const Shared& build) {
  const std::vector<Caller> callers = parts_.wait_list.Callers(build->key);
  if (callers.empty()) {
    // A caller may have joined since the line above.
    if (!parts_.wait_list.EndIfEmpty(build->key)) StartRound(build);
    return;
  }
  // The latest arrival is used instead of the present time, so that file checks which other builds
  // have made since then can be reused.
  const Time since = std::ranges::max(callers, {}, &Caller::arrived).arrived;
  const v1::BuildRequest& message = build->request->message;
  Requester& requester = build->requester = callers.front().AsRequester(since, build->progress);
  requester.cached_only = message.cached_only();
  if (message.has_invocation())
    requester.owner = {.is_build_tool = true, .id = callers.front().session};
  if (message.invocation().has_terminal()) requester.terminal = message.invocation().terminal();
  build->tries = build->evictions = 0;
  build->has_built = false;

  const auto cached = parts_.cache.Find(build->request->key);
  if (!cached || !cached->environment.Matches(*requester.environment)) return Try(build);
  Response response = *cached;
  response.as_of = since;
  EndRound(build, response);
}

void BuildHandler::Try(const Shared& build) {
  parts_.attempts.Run(
      build->request, build->requester,
      [this, build](const WatchSets& plan) { return Proceed(*build, plan); },
      [this, build](Response response) { OnResponse(build, std::move(response)); });
}

void BuildHandler::OnResponse(const Shared& build, Response response) {
  const auto try_again = [&](std::optional<uint64_t> shrink_to) {
    parts_.tasks.Post([this, build, shrink_to] {
      if (shrink_to) parts_.evictor.ShrinkTo(*shrink_to);
      build->requester.since = SteadyClock::now();
      Try(build);
    });
  };
  build->has_built = build->has_built || HasOutcome(response, v1::OUTCOME_BUILT);
  if (FailedWith(response, Code::kNoSpace)) {
    // The first retry evicts the older half of the store, and the second all that is not in use.
    if (++build->evictions <= 2)
      return try_again(build->evictions == 1 ? parts_.store.Bytes() / 2 : 0);
    response.result.error().message += fmt::format(
        ". The disk of {} is full, even without the files that opkiln could evict. Free some "
        "space, or set OPKILN_HOME to a folder on a larger disk",
        parts_.store.folder());
  } else if (!response.changed.empty() && ++build->tries < kMaxTries) {
    return try_again(std::nullopt);
  } else if (!response.changed.empty() && response.result) {
    response.result->add_notes(
        ValidUtf8(fmt::format("{} is not kept, because {} changed during each of {} builds",
                              response.op, response.changed, kMaxTries)));
  }
  if (build->has_built && response.result && !HasOutcome(response, v1::OUTCOME_FAILED))
    response.result->set_outcome(v1::OUTCOME_BUILT);
  if (build->has_built || FailedWith(response, Code::kCompile))
    spdlog::info("{}: {}", response.op, response.result ? response.result->path() : "failed");
  if (response.is_cacheable) parts_.cache.Add(build->request->key, response);
  EndRound(build, response);
}

void BuildHandler::EndRound(const Shared& build, const Response& response) {
  // Matches() may read the tools' files, so it is called outside the wait list's lock.
  std::set<std::shared_ptr<const Environment>> fitting = {build->requester.environment};
  for (const Caller& caller : parts_.wait_list.Callers(build->key)) {
    if (!fitting.contains(caller.environment) && response.environment.Matches(*caller.environment))
      fitting.insert(caller.environment);
  }
  // Those who came too late for this response, or have other variables, stay for the next round.
  const std::vector<Caller> served = parts_.wait_list.Take(build->key, [&](const Caller& caller) {
    return caller.arrived <= response.as_of && fitting.contains(caller.environment);
  });
  const bool is_over = parts_.wait_list.EndIfEmpty(build->key);
  bool is_first = true;
  for (const Caller& caller : served) {
    if (Deliver(caller, *build->request, response, is_first)) is_first = false;
  }
  if (!is_over) parts_.tasks.Post([this, build] { StartRound(build); });
}
// NOLINTEND(misc-no-recursion)

Result<> BuildHandler::Proceed(const SharedBuild& build, const WatchSets& plan) {
  TRY(parts_.admission.CheckOwnPrograms());
  const std::vector<Caller> turned_away = parts_.wait_list.Take(
      build.key,
      [&](const Caller& caller) { return parts_.admission.SeesOtherFiles(caller, plan); });
  for (const Caller& caller : turned_away) caller.reply->Finish(OtherView());
  // A build goes on after its callers disconnect, but it ends if all of them were refused here.
  return !turned_away.empty() && parts_.wait_list.Callers(build.key).empty() ? OtherView()
                                                                             : Result<>();
}

bool BuildHandler::Deliver(const Caller& caller, const ParsedRequest& request,
                           const Response& response, bool is_first) {
  if (parts_.admission.SeesOtherFiles(caller, response.watch_sets)) {
    caller.reply->Finish(OtherView());
    return false;
  }
  Result<v1::Result> result = response.result;
  if (result && !is_first) {
    KeepOnlyWhatAllGet(*result);
    if (result->outcome() == v1::OUTCOME_BUILT || result->outcome() == v1::OUTCOME_FETCHED)
      result->set_outcome(v1::OUTCOME_JOINED);
  }
  if (result && result->outcome() == v1::OUTCOME_BUILT && !told_of_home_.exchange(true)) {
    const std::string note = ShortLivedHomeNote(std::string(DirName(parts_.store.folder())),
                                                *parts_.tree.mounts(), caller.id.job());
    if (!note.empty()) result->add_notes(note);
  }
  const bool runs_plainly = RunsPlainlyAfter(result, request.message);
  if (runs_plainly) {
    const PlainCause cause = PlainCause::Of(result.error().message);
    ++plain_calls_[static_cast<size_t>(cause.reason)];
    result = RunsPlainly(cause.reason, cause.detail);
  }
  if (result || runs_plainly || IsBuildFailure(result.error())) {
    const v1::Outcome outcome = result         ? result->outcome()
                                : runs_plainly ? v1::OUTCOME_PLAIN
                                               : v1::OUTCOME_FAILED;
    ++outcomes_[outcome];
    if (outcome == v1::OUTCOME_HIT || outcome == v1::OUTCOME_FETCHED)
      seconds_saved_ += response.seconds;
    if (!response.op.empty()) {
      parts_.history.Add(History::Event{.time = WallSeconds(),
                                        .op = response.op,
                                        .outcome = outcome,
                                        .key = result ? result->key() : "",
                                        .path = result ? result->path() : "",
                                        .job = caller.id.job(),
                                        .seconds = Seconds(SteadyClock::now() - caller.arrived)});
    }
  }
  caller.reply->Finish(std::move(result));
  return true;
}

void BuildHandler::Describe(v1::Status& status) const {
  const auto count = [&](v1::Outcome outcome) { return static_cast<double>(outcomes_[outcome]); };
  status.set_hits(count(v1::OUTCOME_HIT));
  status.set_misses(count(v1::OUTCOME_BUILT));
  status.set_joined(count(v1::OUTCOME_JOINED));
  status.set_fetched(count(v1::OUTCOME_FETCHED));
  status.set_failures(count(v1::OUTCOME_FAILED));
  status.set_seconds_saved(seconds_saved_);
  for (const auto& [name, calls] : std::views::zip(kPlainReasonNames, plain_calls_))
    (*status.mutable_plain_by_reason())[std::string(name)] = static_cast<double>(calls);
}

}  // namespace opkiln
