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

// How often a compile starts over because its source was edited.
constexpr int kMaxRestarts = 2;

// Indented lines quote the user's source, and say nothing of the tools.
bool ToolSays(std::string_view log, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(Split(log, "\n"), [&](std::string_view line) {
    const auto has = [&](std::string_view phrase) { return line.contains(phrase); };
    return !line.starts_with(' ') && std::ranges::any_of(phrases, has);
  });
}

// Without ptrace, only a driver's or a shell's words tell of a killed child.
bool WasKilled(const Launched& launched) {
  return launched.report.exit_code() != 0 &&
         (launched.report.killed() || Contains(Split(launched.log, "\n"), "Killed") ||
          ToolSays(launched.log, {"Killed signal terminated", "unable to execute command: Killed",
                                  "died due to signal 9", "terminated with signal 9"}));
}

// A tool removes its partial output, so there is some room again by now.
bool RanOutOfSpace(const Launched& launched, const Scratch& scratch) {
  constexpr uint64_t kLargestOutput = uint64_t{2} << 30;
  return launched.report.exit_code() != 0 &&
         (scratch.IsFull() || ToolSays(launched.log, {"Disk quota exceeded"}) ||
          (scratch.FreeBytes() < kLargestOutput &&
           ToolSays(launched.log, {"No space left on device"})));
}

// Tells whether an action's source differs from when this was made.
class SourceWatch {
 public:
  SourceWatch(Inputs& inputs, std::string path)
      : inputs_(inputs), path_(std::move(path)), first_(Content()) {}

  bool Changed() const { return Content() != first_; }
  // The same, looking at most once a second.
  bool ChangedLately() {
    if (Clock::now() - looked_ < std::chrono::seconds(1)) return false;
    looked_ = Clock::now();
    return Changed();
  }

 private:
  std::string Content() const {
    return path_.empty() ? "" : Survey(inputs_).Note(path_, records::USE_READ).content();
  }

  Inputs& inputs_;
  const std::string path_;
  const std::string first_;
  Clock::time_point looked_ = Clock::now();
};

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
  const std::array shares = {1, std::max(2, scheduler_.slots() / 2),
                             std::max(2, scheduler_.slots())};
  for (size_t kills = 0, restarts = 0; kills < shares.size();) {
    // Probes are short, and the op that asks cannot be planned without them.
    Activity::Step step = requester.activity.Begin("waiting for a core");
    Scheduler::Slots slots = action.is_probe() ? nullptr : scheduler_.Acquire(shares[kills]);
    step = requester.activity.Begin(action.label);
    if (cancelled_) return Fail(Code::kInterrupted, "interrupted");

    const Scratch scratch = TRY(Scratch::Create(folder, action, store_.blobs()));
    SourceWatch source(inputs_, action.source);
    ++started_[static_cast<size_t>(action.kind)];
    Result<Launched> launched =
        Launch(action, requester.environment, scratch, package_, timeout_,
               [&] { return cancelled_ || (restarts < kMaxRestarts && source.ChangedLately()); });
    slots.reset();
    if (!scratch.Exists()) return Fail(Code::kUnavailable, "the daemon's folder was removed");
    if (!launched && launched.error().code == Code::kInterrupted) {
      ++restarts;
      continue;
    }
    if (!launched) return std::unexpected(launched.error());
    if (WasKilled(*launched)) {
      spdlog::warn("{}: {} was killed", requester.op, Printable(action.label));
      ++kills;
      continue;
    }
    Ran ran = TRY(Harvest(action, scratch, *std::move(launched), requester));
    // The trace says so too, unless the compiler escaped it.
    if (!ran.untracked.empty() && source.Changed()) ran.changed = action.source;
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
  if (RanOutOfSpace(launched, scratch))
    return Fail(Code::kNoSpace, action.label + " ran out of space");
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
  TracedInputs traced = RecordInputs(launched.report, requester.environment,
                                     action.kind == Action::Kind::kPythonProbe, inputs_);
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
