#include "daemon/build/executor.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "client/support/files.h"
#include "daemon/inputs/traced_inputs.h"
#include "daemon/plan/nvcc_quoting.h"

namespace opkiln {
namespace {

// Enough to go back and forth between branches without compiling.
constexpr int kMaxRunsPerKey = 8;

// Without ptrace, only the compiler driver's words tell of a killed child.
bool WasKilled(const Launched& launched) {
  return launched.report.exit_code() != 0 &&
         (launched.report.killed() || launched.log.contains("Killed signal terminated") ||
          launched.log.contains("unable to execute command: Killed") ||
          launched.log.contains("died due to signal 9") || launched.log.contains("Killed\n"));
}

}  // namespace

Executor::Executor(Store& store, Inputs& inputs, const Package& package,
                   std::chrono::seconds timeout, int cores)
    : store_(store), inputs_(inputs), package_(package), timeout_(timeout), scheduler_(cores) {}

Result<Ran> Executor::Run(const Action& action, const Requester& requester) {
  const Digest key = action.Key();
  while (true) {
    if (std::optional<Ran> stored = Lookup(key, requester)) return *std::move(stored);
    if (requester.cached_only && !action.is_probe())
      return Fail(Code::kNotCached, "the op is not built");

    std::promise<Result<Ran>> promise;
    std::unique_lock lock(mutex_);
    const auto [flight, first] = in_flight_.try_emplace(key, promise.get_future());
    const std::shared_future<Result<Ran>> future = flight->second;
    lock.unlock();

    if (first) {
      // A flight may have landed since the lookup.
      std::optional<Ran> stored = Lookup(key, requester);
      Result<Ran> ran = stored ? *std::move(stored) : Execute(action, key, requester);
      lock.lock();
      in_flight_.erase(key);
      promise.set_value(ran);
      return ran;
    }
    const Activity::Step step = requester.activity.Begin(action.label);
    Ran ran = TRY(future.get());
    // It ran with another requester's PATH, and perhaps before an edit.
    Survey survey(inputs_, requester.since);
    if (ran.changed.empty() && Fits(ran.run, requester.environment, survey)) {
      if (ran.source == Ran::Source::kRun) ran.source = Ran::Source::kOthersRun;
      return ran;
    }
  }
}

std::optional<Ran> Executor::Lookup(const Digest& key, const Requester& requester) {
  const auto record = store_.index().Get<records::ActionRecord>(key.bytes());
  if (!record) return std::nullopt;
  Survey survey(inputs_, requester.since);
  for (const records::Run& run : record->runs()) {
    if (Fits(run, requester.environment, survey)) return Ran{.run = run};
  }
  return std::nullopt;
}

bool Executor::Fits(const records::Run& run, const Environment& environment, Survey& survey) {
  if (!SearchesHold(run.searches(), environment, survey) || !survey.Holds(run.manifest()))
    return false;
  return !run.has_output() || (store_.blobs().Touch(run.output()) &&
                               IsIntact(store_.blobs().PathOf(run.output()), run.output(), survey));
}

Result<Ran> Executor::Execute(const Action& action, const Digest& key, const Requester& requester) {
  const std::string folder = store_.scratch_folder() + "/" + ShortHex(key.bytes());
  if (action.uses_shell && !IsSafeInQuotes(folder)) {
    return Fail(Code::kInvalid, "nvcc cannot work in " + ShellQuote(store_.folder()) +
                                    "; set OPKILN_HOME to a path without $, `, \\ and quotes");
  }
  // A command that is killed, as for memory, gets more of the node each time.
  for (const int share :
       {1, std::max(2, scheduler_.slots() / 2), std::max(2, scheduler_.slots())}) {
    // Probes are short, and the op that asks cannot be planned without them.
    Activity::Step step = requester.activity.Begin("waiting for a core");
    Scheduler::Slots slots = action.is_probe() ? nullptr : scheduler_.Acquire(share);
    step = requester.activity.Begin(action.label);
    if (cancelled_) return Fail(Code::kInterrupted, "interrupted");

    const Scratch scratch = TRY(Scratch::Create(folder, action, store_.blobs()));
    ++started_[static_cast<size_t>(action.kind)];
    Launched launched = TRY(Launch(action, requester.environment, scratch, package_, timeout_,
                                   [this] { return cancelled_.load(); }));
    slots.reset();
    if (WasKilled(launched)) {
      spdlog::warn("{}: {} was killed", requester.op, Printable(action.label));
      continue;
    }
    Ran ran = TRY(Harvest(action, scratch, std::move(launched), requester));
    if (ran.exit_code == 0 && ran.changed.empty() && ran.untracked.empty()) {
      TRY(Keep(key, ran.run, action.is_probe() ? "" : requester.op));
    }
    return ran;
  }
  return Fail(Code::kCompile,
              action.label +
                  " was killed three times, the last with no other compile beside it. "
                  "It is probably short of memory: give the job more, or split the file");
}

Result<Ran> Executor::Harvest(const Action& action, const Scratch& scratch, Launched launched,
                              const Requester& requester) {
  Ran ran{.source = Ran::Source::kRun, .exit_code = launched.report.exit_code()};
  if (ran.exit_code != 0 && (scratch.IsFull() || launched.log.contains("No space left on device") ||
                             launched.log.contains("Disk quota exceeded"))) {
    return Fail(Code::kNoSpace, action.label + " ran out of space");
  }
  if (ran.exit_code == 0 && !action.output.empty()) {
    const std::string file = Absolute(action.output, scratch.folder());
    if (access(file.c_str(), F_OK) == 0) {
      *ran.run.mutable_output() = TRY(
          store_.blobs().Add(file, action.output, /*served=*/action.kind == Action::Kind::kLink));
    } else {
      ran.exit_code = 1;
      launched.log += fmt::format("error: {} wrote no {}; check the flags\n", action.argv[0].text,
                                  action.output);
    }
  }
  // The linker resolves its objects' links into the store. Those are in the key,
  // and their eviction must not undo the library.
  auto& accesses = *launched.report.mutable_accesses();
  const auto in_store = [&](const auto& access) {
    return IsWithin(access.path(), store_.folder());
  };
  accesses.erase(std::remove_if(accesses.begin(), accesses.end(), in_store), accesses.end());
  TracedInputs traced = TRY(RecordInputs(launched.report, requester.environment,
                                         action.kind == Action::Kind::kPythonProbe, inputs_));
  ran.run.set_manifest(traced.manifest);
  ran.run.mutable_searches()->Swap(&traced.searches);
  ran.run.set_log(std::move(launched.log));
  ran.changed = std::move(traced.changed);
  ran.untracked = std::move(traced.untracked);
  return ran;
}

Result<> Executor::Keep(const Digest& key, const records::Run& run, const std::string& op) {
  records::ActionRecord record;
  record.set_op(op);
  record.set_time(static_cast<int64_t>(WallSeconds()));
  *record.add_runs() = run;
  const auto earlier =
      store_.index().Get<records::ActionRecord>(key.bytes()).value_or(records::ActionRecord());
  for (const records::Run& other : earlier.runs()) {
    if (record.runs_size() < kMaxRunsPerKey) *record.add_runs() = other;
  }
  return store_.index().Put(key.bytes(), record);
}

}  // namespace opkiln
