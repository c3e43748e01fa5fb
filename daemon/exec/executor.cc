#include "daemon/exec/executor.h"

#include <spdlog/spdlog.h>

#include <set>
#include <utility>

#include "common/base/files.h"
#include "common/base/process.h"
#include "daemon/exec/harvest.h"
#include "daemon/inputs/disk.h"

namespace opkiln {
namespace {

constexpr int kMaxKills = 3;
// How often a compile starts over because its source was edited.
constexpr int kMaxRestarts = 2;

std::unexpected<Error> Interrupted() { return Fail(Code::kInterrupted, "interrupted"); }

// Whether a requester may take the result of a command that ran for another. These are the
// conditions that ActionCache::Adopt() cannot check from the run.
bool MayShare(const ActionResult& result, const Requester& requester) {
  // Without a full list of inputs, only a command that began after the request is sure to have
  // seen each edit from before it.
  if (!result.changed.empty() || (!result.untracked.empty() && result.started < requester.since))
    return false;
  return result.exit_code == 0 || result.limits == requester.limits;
}

// The index key for the time and memory of an action's last run. It stays the same across edits.
std::string CostKey(const Action& action, const std::string& op) {
  if (action.kind == Action::Kind::kHeader) return std::string(action.Key().bytes());
  // A generated source has another path each time.
  return action.source.empty() || !action.keyed_files.empty() ? op + " " + action.label
                                                              : action.source;
}

Digest PlaceOf(const Digest& key, const PathMap& paths) {
  if (paths.empty()) return key;
  Hasher place;
  for (const auto& [name, root] : paths.roots()) place.Field(root.folder, root.real);
  return place.Add(key.bytes()).Finish();
}

// Returns the roots whose folders the action's result is expected to depend on.
PathMap FixedRoots(const Action& action) {
  PathMap fixed;
  for (const auto& [name, root] : action.paths.roots()) {
    if (action.pinned_roots.contains(name) || action.real_roots.contains(name))
      fixed.Add(name, root.folder, root.real);
  }
  return fixed;
}

// Tells whether an action's source differs from when this was made. Thread-safe.
class SourceWatch {
 public:
  SourceWatch(Inputs& inputs, std::string path)
      : inputs_(inputs), path_(std::move(path)), first_(Content()) {}

  // The digest of the source when this was made.
  const std::string& first() const { return first_; }
  bool Changed() const { return Content() != first_; }
  // Like Changed(), but checks at most once a second, and returns false in between.
  bool ChangedLately() {
    Time looked = looked_;
    const Time now = SteadyClock::now();
    if (now - looked < std::chrono::seconds(1) || !looked_.compare_exchange_strong(looked, now))
      return false;
    return Changed();
  }

 private:
  std::string Content() const {
    return path_.empty() ? ""
                         : RecordingFileSystem(inputs_).Record(path_, records::USE_READ).content();
  }

  Inputs& inputs_;
  const std::string path_;
  const std::string first_;
  std::atomic<Time> looked_ = SteadyClock::now();
};

}  // namespace

// One requester's wait for one action. One task at a time uses an Execution.
struct Executor::Execution {
  Action action;
  Digest key;
  Requester requester;
  Done done;
  Shortcut shortcut;
  std::string folder;
  Digest place;  // The key together with the roots' folders.
  // The key together with the source's contents and the fixed roots, while an execution in other
  // folders may serve.
  std::optional<Digest> anywhere;

  BuildProgress::Step step;
  Scheduler::Job job;
  std::shared_ptr<const Allocation> allocation;
  int kills = 0;
  int restarts = 0;
  Time started = Time::max();  // Of its last command.
  bool could_not_fork = false;
  int wrong_guesses = 0;
};

void Executor::Run(Action action, Requester requester, Done done, Shortcut shortcut) {
  const Digest key = action.Key();
  const Digest place = PlaceOf(key, action.paths);
  std::optional<Digest> anywhere;
  if (const PathMap fixed = FixedRoots(action); fixed != action.paths) {
    const std::string source = SourceWatch(parts_.inputs, action.source).first();
    anywhere = Hasher().Add(PlaceOf(key, fixed).bytes()).Add(source).Finish();
  }
  JoinOrLead(std::make_shared<Execution>(
      Execution{std::move(action), key, std::move(requester), std::move(done), std::move(shortcut),
                parts_.store.scratch_folder() + "/" + ShortHex(place.bytes()), place, anywhere}));
}

void Executor::GuessRealRoots(Action& action) {
  if (action.mapped_roots.empty()) return;
  const auto record = parts_.store.index()
                          .Get<records::ActionRecord>(action.Key().bytes())
                          .value_or(records::ActionRecord());
  const auto last = std::ranges::find(record.runs(), action.paths,
                                      [](const records::Run& run) { return PathMap(run.roots()); });
  action.real_roots =
      parts_.relocator.GuessRealRoots(action, last == record.runs().end() ? nullptr : &*last);
}

// NOLINTBEGIN(misc-no-recursion): each step only queues the next.
void Executor::JoinOrLead(const Shared& execution) {
  const Action& action = execution->action;
  const Requester& requester = execution->requester;
  const auto fail = [&](const std::unexpected<Error>& error) {
    parts_.tasks.Post([execution, error] { execution->done(error); });
  };
  if (requester.cached_only && !action.is_probe())
    return fail(Fail(Code::kNotCached, "the op is not built"));
  const std::optional<Digest> anywhere = execution->anywhere;
  const double patience = anywhere ? 1 + (2 * ExpectedSeconds(action, requester.op)) : 0;
  {
    const Lock lock(mutex_);
    auto waiters = running_.find(execution->place);
    if (waiters == running_.end() && anywhere) {
      const auto [other, is_new] = places_.try_emplace(*anywhere, execution->place);
      if (!is_new) waiters = running_.find(other->second);
    }
    if (waiters != running_.end()) {
      if (!requester.may_join) return fail(Interrupted());
      execution->step = requester.progress->Begin(action.label);
      waiters->second.push_back(execution);
      if (waiters->first != execution->place) LimitWait(execution, waiters->first, patience);
      return;
    }
    running_[execution->place];
  }
  // An equal action may have ended since the caller looked.
  std::optional<ActionResult> stored = parts_.cache.Lookup(execution->key, action.paths, requester);
  const Result<> can_run = parts_.tuner.CheckScratch(action, execution->folder);
  if (!stored && can_run) return Enqueue(execution);
  parts_.tasks.Post([=, this] {
    Finish(execution, stored ? Result<ActionResult>(*stored) : std::unexpected(can_run.error()));
  });
}

void Executor::LimitWait(const Shared& waiter, const Digest& place, double seconds) {
  const auto limit = std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
  parts_.tasks.After(limit, [this, weak = std::weak_ptr(waiter), place] {
    const Shared execution = weak.lock();
    if (!execution) return;
    {
      const Lock lock(mutex_);
      const auto waiters = running_.find(place);
      if (waiters == running_.end() || std::erase(waiters->second, execution) == 0) return;
    }
    execution->anywhere.reset();
    parts_.tasks.Post([this, execution] { JoinOrLead(execution); });
  });
}

void Executor::Enqueue(const Shared& execution) {
  const auto run = [this, execution] {
    Result<std::optional<ActionResult>> result = RunOnce(*execution);
    // What is still held ends after the next command has been queued.
    const std::shared_ptr<const Allocation> held = std::move(execution->allocation);
    if (!result) return Finish(execution, std::unexpected(result.error()));
    std::optional<ActionResult>& ended = *result;
    ended ? Finish(execution, *std::move(ended)) : Enqueue(execution);
  };
  const bool as_probe = execution->action.is_probe() && !execution->could_not_fork;
  auto admitted = [this, execution, run, as_probe](std::shared_ptr<const Allocation> allocation) {
    const bool has_cores = allocation != nullptr && !as_probe;
    execution->allocation = std::move(allocation);
    has_cores ? parts_.tasks.Start(run) : parts_.tasks.Post(run);
  };
  if (as_probe) return parts_.scheduler.EnqueueProbe(std::move(admitted));
  execution->step = execution->requester.progress->BeginWaiting();
  execution->job = JobOf(*execution);
  parts_.scheduler.Enqueue(execution->job, std::move(admitted));
}

void Executor::Finish(const Shared& leader, Result<ActionResult> result) {
  leader->step.reset();
  std::vector<Shared> waiters;
  {
    const Lock lock(mutex_);
    waiters = std::move(running_.extract(leader->place).mapped());
    if (const std::optional<Digest> anywhere = leader->anywhere) places_.erase(*anywhere);
  }
  const auto shared =
      waiters.empty() ? nullptr : std::make_shared<const Result<ActionResult>>(result);
  for (const Shared& waiter : waiters) {
    const Requester& requester = waiter->requester;
    const bool is_here = waiter->place == leader->place;
    // A waiter tries one other place. If all differed, they would otherwise compile one by one.
    if (!is_here) waiter->anywhere.reset();
    const bool would_fail_alike = is_here && leader->started >= requester.since &&
                                  leader->requester.limits == requester.limits;
    parts_.tasks.Post([=, this] { Resume(waiter, *shared, would_fail_alike); });
  }
  leader->done(std::move(result));
}

void Executor::Resume(const Shared& waiter, const Result<ActionResult>& result,
                      bool would_fail_alike) {
  waiter->step.reset();
  // If only the leader was cancelled, the waiter goes on.
  if (!result && (cancelled_ || (would_fail_alike && result.error().code != Code::kInterrupted)))
    return waiter->done(result);
  // The command ran with another requester's variables and folders, and perhaps before an edit.
  const PathMap& paths = waiter->action.paths;
  if (result && MayShare(*result, waiter->requester)) {
    if (Result<ActionResult> adopted = parts_.cache.Adopt(result->run, paths, waiter->requester)) {
      ActionResult joined = *result;
      joined.run = std::move(adopted->run);
      std::ranges::move(adopted->pins, std::back_inserter(joined.pins));
      if (joined.source == ActionResult::Source::kRan)
        joined.source = ActionResult::Source::kJoined;
      return waiter->done(std::move(joined));
    }
  }
  if (auto stored = parts_.cache.Lookup(waiter->key, paths, waiter->requester))
    return waiter->done(*std::move(stored));
  JoinOrLead(waiter);
}

Result<std::optional<ActionResult>> Executor::RunOnce(Execution& execution) {
  const Action& action = execution.action;
  const Requester& requester = execution.requester;
  if (!execution.allocation || HasGivenUp(requester)) return Interrupted();
  execution.step = requester.progress->Begin(action.label);
  const Time started = execution.started = SteadyClock::now();
  const double began = WallSeconds();
  // opkiln's own scripts get the variables in their key, and no others.
  const Environment inherited = action.kind == Action::Kind::kPythonProbe
                                    ? VariablesFor(Role::kSearch, *requester.environment)
                                    : parts_.environments.Inherited(*requester.environment);
  SourceWatch source(parts_.inputs, action.source);
  ++started_[static_cast<size_t>(action.kind)];

  // A probe keeps the default Job, with normal priority. At idle priority it would hold up a rank
  // that joins it.
  const Scheduler::Job& job = execution.job;
  const bool is_callers_command = action.for_launcher && !action.is_probe();
  const auto run = [&](const std::optional<v1::Terminal>& terminal, const Action& command,
                       std::string_view suffix,
                       const std::function<bool()>& cancelled) -> Result<ProcessResult> {
    const std::string folder = execution.folder + std::string(suffix);
    const Action mapped = parts_.relocator.WithPrefixMaps(command, folder);
    Scratch scratch = TRY(Scratch::Create(folder, mapped, parts_.store.blobs()));
    const auto must_end = [&] {
      return HasGivenUp(requester) || (cancelled && cancelled()) ||
             parts_.scheduler.MustYield(job.priority) ||
             (execution.restarts < kMaxRestarts && source.ChangedLately());
    };
    ProcessResult process = TRY(parts_.commands.Run(
        mapped, std::move(scratch),
        {inherited, job.cpus, job.priority == Priority::kIdle, job.priority == Priority::kAhead,
         requester.limits, terminal, must_end}));
    TRY(parts_.relocator.RestoreRealPaths(command, process));
    return process;
  };
  // After a kill the command runs as it was given, which takes the least memory.
  const bool is_first = execution.kills == 0 && !execution.could_not_fork;
  const Action tuned =
      is_first ? parts_.tuner.Tune(action, *execution.allocation, requester.limits) : action;
  const CommandSlot slot{std::bind_front(run, std::nullopt),
                         [&](const Action& probe) { return RunProbeWithin(execution, probe); }};
  std::optional<ProcessResult> quick =
      execution.shortcut && is_first ? execution.shortcut(tuned, slot) : std::nullopt;
  const auto terminal = is_callers_command ? requester.terminal : std::nullopt;
  // A shortcut's messages lack the terminal's colours.
  if (quick && terminal && !quick->log.empty()) quick.reset();
  const bool by_shortcut = quick.has_value();
  Result<ProcessResult> process =
      quick ? Result<ProcessResult>(*std::move(quick)) : run(terminal, tuned, "", {});
  const double seconds = Seconds(SteadyClock::now() - started);
  // An op's compile keeps its core until the op's next command is in the queue. Otherwise another
  // build would take it, and the link would wait for the whole of that build's compile.
  if (action.kind != Action::Kind::kCompile || requester.owner.is_build_tool)
    execution.allocation.reset();
  if (!process && process.error().code == Code::kNoProcesses &&
      !std::exchange(execution.could_not_fork, true))
    return std::nullopt;
  if (!process && process.error().code == Code::kInterrupted &&
      requester.priority != Priority::kIdle && !HasGivenUp(requester)) {
    // The command may also have yielded its memory, which it can do any number of times.
    if (source.Changed()) ++execution.restarts;
    return std::nullopt;
  }

  std::optional<ActionResult> result = TRY(Evaluate(execution, TRY(std::move(process)), inherited));
  if (!result) return std::nullopt;
  result->started = started;
  result->began = began;
  result->run.set_seconds(seconds);
  if (is_callers_command && !result->run.log().empty())
    result->run.set_terminal(requester.EncodedTerminal());
  result->by_shortcut = by_shortcut;
  shortcuts_ += by_shortcut ? 1 : 0;
  // A complete trace shows an edit of the source. With an incomplete one, it is checked here.
  if (!result->untracked.empty() && source.Changed()) result->changed = action.source;
  TRY(Keep(execution, *result));
  return result;
}

Result<ActionResult> Executor::RunProbeWithin(const Execution& outer, const Action& probe) {
  if (auto stored = parts_.cache.Lookup(probe, outer.requester)) return *std::move(stored);
  // This does not join an equal probe, since that one may be queued behind this thread.
  Execution execution{.action = probe,
                      .key = probe.Key(),
                      .requester = outer.requester,
                      .folder = outer.folder + "-probe"};
  while (true) {
    execution.allocation = std::make_shared<const Allocation>();
    if (std::optional<ActionResult> result = TRY(RunOnce(execution))) return *std::move(result);
  }
}
// NOLINTEND(misc-no-recursion)

Result<std::optional<ActionResult>> Executor::Evaluate(Execution& execution, ProcessResult process,
                                                       const Environment& inherited) {
  const Action& action = execution.action;
  const Requester& requester = execution.requester;
  if (const bool killed = WasKilled(process); killed || CouldNotFork(process)) {
    const std::string what = action.label + (killed ? " was killed" : " could not start a process");
    spdlog::warn("{}{}", requester.op.empty() ? "" : requester.op + ": ", Printable(what));
    // A killed precompile is not retried, since it could exhaust the job's memory again.
    if (action.kind == Action::Kind::kHeader && killed)
      return Fail(Code::kCompile, "the compiler was killed, probably for memory");
    // g++ tries to fork for 15 s, so after that failure the next try is the last.
    if (killed ? ++execution.kills < kMaxKills : !std::exchange(execution.could_not_fork, true))
      return std::nullopt;
    if (!killed) return Fail(Code::kNoProcesses, what + ". " + ProcessLimitAdvice());
    return Fail(Code::kCompile,
                what +
                    " three times, the last with no other compile beside it. "
                    "It is probably short of memory: give the job more, or split the file");
  }
  ActionResult result = TRY(Harvest(action, std::move(process), *requester.environment,
                                    parts_.store, parts_.inputs, parts_.environments));
  // If a tool names a variable that was withheld from the command, run it again with that variable.
  for (const records::Variable& variable : result.run.environment().variables()) {
    if (!inherited.contains(variable.name())) return std::nullopt;
  }
  RootNames real_roots = parts_.relocator.Examine(action, *requester.environment, result);
  if (real_roots != action.real_roots && result.changed.empty()) {
    // A second wrong guess means that the files change, or that what they include depends on it.
    if (++execution.wrong_guesses > 1)
      real_roots.insert(action.real_roots.begin(), action.real_roots.end());
    if (std::exchange(execution.action.real_roots, real_roots) != real_roots) return std::nullopt;
  }
  result.limits = requester.limits;
  return result;
}

Result<> Executor::Keep(const Execution& execution, ActionResult& result) {
  const Action& action = execution.action;
  const std::string& op = execution.requester.op;
  Index& index = parts_.store.index();
  if (const auto earlier = index.Get<records::ActionRecord>(execution.key.bytes()))
    result.earlier.assign(earlier->runs().begin(), earlier->runs().end());
  if (result.exit_code != 0) return {};
  if (!action.is_probe()) {
    records::Cost cost;
    cost.set_seconds(result.run.seconds());
    // A compile with a shortcut keeps the earlier estimate, since the next one may run plainly.
    cost.set_memory(result.by_shortcut
                        ? std::max(result.memory, execution.job.resources.memory / 11 * 10)
                        : result.memory);
    cost.set_time(result.began);
    std::ignore = index.Put(CostKey(action, op), cost);
  }
  if (!result.changed.empty() || !result.untracked.empty()) return {};
  const bool is_shared = action.is_probe() || action.kind == Action::Kind::kHeader;
  Result<> kept = parts_.store.Keep(execution.key.bytes(), result.run, is_shared ? "" : op);
  // A lack of space is returned, so that the build evicts and tries again. After any other error
  // the output is still good.
  if (kept || kept.error().code == Code::kNoSpace) return kept;
  spdlog::warn("{}: {}", op, Printable(kept.error().message));
  return {};
}

bool Executor::HasGivenUp(const Requester& requester) const {
  return cancelled_ || (requester.cancelled && requester.cancelled());
}

void Executor::Cancel() {
  cancelled_ = true;
  parts_.scheduler.Close();
}

double Executor::ExpectedSeconds(const Action& action, const std::string& op) {
  if (const auto cost = parts_.store.index().Get<records::Cost>(CostKey(action, op)))
    return cost->seconds();
  // Of two files that need the same memory, the larger takes longer.
  const double gigabytes = static_cast<double>(parts_.tuner.Estimate(action).memory) / 1e9;
  return (8 * gigabytes) +
         (action.source.empty() ? 0 : static_cast<double>(Look(action.source).identity.size) / 1e4);
}

Scheduler::Job Executor::JobOf(const Execution& execution) {
  const Requester& requester = execution.requester;
  Scheduler::Job job{parts_.tuner.Estimate(execution.action), requester.priority, requester.owner,
                     requester.since};
  if (execution.action.is_probe()) job.priority = Priority::kRank;
  Resources& resources = job.resources;
  if (const auto cost =
          parts_.store.index().Get<records::Cost>(CostKey(execution.action, requester.op)))
    resources.memory = cost->memory() / 10 * 11;
  resources.useful_cores = requester.MaxJobs(resources.useful_cores);
  // A command that was killed, as for memory, gets more of the node each time.
  if (execution.kills > 0)
    resources.cores = std::max(2, execution.kills == 1 ? cores() / 2 : cores());
  if (execution.could_not_fork) resources.cores = cores();
  std::set<int> cpus;
  for (const std::string& cgroup : requester.progress->cgroups()) {
    const Cpus of_job = CpusOfCgroup(cgroup);
    if (of_job.empty()) return job;
    cpus.insert(of_job.begin(), of_job.end());
  }
  job.cpus.assign(cpus.begin(), cpus.end());
  return job;
}

}  // namespace opkiln
