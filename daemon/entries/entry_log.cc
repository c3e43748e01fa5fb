#include "daemon/entries/entry_log.h"

#include <fmt/core.h>

#include <ranges>
#include <utility>

#include "common/base/entry_names.h"

namespace opkiln {
namespace {

// Each group is a label in the metrics, so further ones are counted together.
constexpr size_t kMaxGroups = 32;
constexpr int kMaxFacts = 256;
constexpr size_t kMaxFactBytes = 1024;

}  // namespace

History::Build EntryLog::Add(const EntryName& name, v1::Outcome outcome, const v1::Waiter& caller,
                             double seconds) {
  {
    std::string group(GroupOf(name.name));
    group.pop_back();
    const Lock lock(mutex_);
    ++counts_[counts_.size() < kMaxGroups || counts_.contains(group) ? group : "other"][outcome];
  }
  History::Build build;
  build.report.set_op(name.name);
  build.report.set_outcome(outcome);
  build.report.set_time(WallSeconds());
  build.report.set_seconds(seconds);
  build.report.set_job(caller.job());
  history_.Add(History::Event{.time = build.report.time(),
                              .op = name.name,
                              .outcome = outcome,
                              .key = outcome == v1::OUTCOME_FAILED ? "" : name.shown_key(),
                              .job = caller.job(),
                              .seconds = seconds});
  return build;
}

void EntryLog::Served(const EntryName& name, v1::Outcome outcome, const records::Run& run,
                      const v1::Waiter& caller, double waited_seconds) {
  History::Build build = Add(name, outcome, caller, waited_seconds);
  if (outcome == v1::OUTCOME_FETCHED) history_.Add(std::move(build));
  const Lock lock(mutex_);
  if (outcome != v1::OUTCOME_JOINED) seconds_saved_ += run.seconds();
}

void EntryLog::Compiled(const EntryName& name, const v1::NewEntry& entry,
                        const v1::Waiter& caller) {
  const double seconds = entry.seconds();
  History::Build build = Add(name, v1::OUTCOME_BUILT, caller, seconds);
  v1::CommandReport& command = *build.report.add_commands();
  command.set_label("compiling in the rank");
  command.set_began(build.report.time() - seconds);
  command.set_seconds(seconds);
  if (!name.cpu.empty()) command.add_fields("hardware\t" + name.cpu);
  for (const v1::Change& fact : entry.facts() | std::views::take(kMaxFacts)) {
    if (fact.ByteSizeLong() <= kMaxFactBytes)
      command.add_fields(fact.reason() + "\t" + fact.detail());
  }
  build.evidence.push_back({command.label()});
  history_.Add(std::move(build));
}

void EntryLog::Failed(const EntryName& name, const v1::Waiter& holder, double seconds) {
  History::Build build = Add(name, v1::OUTCOME_FAILED, holder, seconds);
  build.report.set_error(fmt::format(
      "its compile in pid {} failed or was interrupted; see that process's output", holder.pid()));
  history_.Add(std::move(build));
}

void EntryLog::Describe(v1::Status& status) {
  const Lock lock(mutex_);
  status.set_seconds_saved(status.seconds_saved() + seconds_saved_);
  for (auto& [group, counts] : counts_) {
    v1::EntryCounts& entries = *status.add_entries();
    entries.set_group(group);
    entries.set_hits(counts[v1::OUTCOME_HIT]);
    entries.set_compiled(counts[v1::OUTCOME_BUILT]);
    entries.set_joined(counts[v1::OUTCOME_JOINED]);
    entries.set_fetched(counts[v1::OUTCOME_FETCHED]);
    entries.set_failures(counts[v1::OUTCOME_FAILED]);
  }
}

}  // namespace opkiln
