#include "daemon/engine/build_report.h"

#include <algorithm>

#include "daemon/base/bounded_log.h"
#include "daemon/base/utf8.h"

namespace opkiln {
namespace {

// Keeps an answer within the 4 MB that gRPC clients take by default.
constexpr size_t kMaxWarningBytes = 256 << 10;
constexpr size_t kMaxCommandBytes = 2 << 20;
constexpr size_t kMaxLoggedBytes = 32 << 10;

v1::CommandReport ReportOf(const Action& action, const ActionResult& result) {
  v1::CommandReport command;
  command.set_label(ValidUtf8(action.label));
  command.set_command(ValidUtf8(action.CommandLine()));
  command.set_output(ValidUtf8(Excerpt(result.run.log(), kMaxLoggedBytes)));
  command.set_stored(result.source != ActionResult::Source::kRan);
  command.set_exit_code(result.exit_code);
  command.set_began(result.began);
  command.set_seconds(result.run.seconds());
  command.set_memory_bytes(static_cast<double>(result.memory));
  command.set_manifest(result.run.manifest());
  command.set_source(action.source);
  command.set_with_header(result.by_shortcut);
  for (const auto& [tag, value] : action.Fields()) {
    const bool is_data = tag.starts_with("file ") || tag.starts_with("object ");
    command.add_fields(
        ValidUtf8(tag + "\t" + (is_data ? ShortHex(Digest::Of(value).bytes()) : value)));
  }
  return command;
}

v1::Outcome OutcomeOf(const GraphResult& graph) {
  using Source = ActionResult::Source;
  const auto has = [&](Source source) {
    return std::ranges::any_of(graph.steps,
                               [&](const GraphStep& step) { return step.result.source == source; });
  };
  if (has(Source::kRan)) return v1::OUTCOME_BUILT;
  if (has(Source::kJoined)) return v1::OUTCOME_JOINED;
  return graph.whole && graph.whole->source == Source::kFetched ? v1::OUTCOME_FETCHED
                                                                : v1::OUTCOME_HIT;
}

}  // namespace

v1::Result ReportFor(const GraphResult& graph, const std::string& op) {
  v1::Result report;
  report.set_name(op);
  report.set_outcome(OutcomeOf(graph));
  if (graph.whole) report.set_key(graph.whole->run.key());
  for (const std::string& note : graph.notes) report.add_notes(ValidUtf8(note));
  size_t command_bytes = 0;
  for (const auto& [action, result] : graph.steps) {
    if (result.source != ActionResult::Source::kRan) continue;
    if (command_bytes < kMaxCommandBytes)
      command_bytes += (*report.add_commands() = ValidUtf8(action.CommandLine())).size();
    if (!result.run.log().empty())
      report.set_warnings(
          ValidUtf8(Excerpt(report.warnings() + result.run.log(), kMaxWarningBytes)));
  }
  return report;
}

std::optional<History::Build> HistoryFor(const GraphResult& graph, const Requester& requester,
                                         const std::string& error) {
  const v1::Outcome outcome = OutcomeOf(graph);
  if (error.empty() && outcome != v1::OUTCOME_BUILT && outcome != v1::OUTCOME_FETCHED)
    return std::nullopt;
  History::Build build;
  v1::BuildReport& report = build.report;
  for (const auto& [action, result] : graph.steps) {
    *report.add_commands() = ReportOf(action, result);
    if (result.source != ActionResult::Source::kRan) continue;
    build.evidence.push_back({action.label, action.source, action.kind == Action::Kind::kLink,
                              result.untracked, result.run, result.earlier});
  }
  if (!graph.other_path.empty()) report.add_changes()->set_detail(ValidUtf8(graph.other_path));
  const bool command_failed = graph.failed() != nullptr;
  report.set_op(requester.op);
  report.set_job(requester.progress->job());
  report.set_outcome(command_failed || !error.empty() ? v1::OUTCOME_FAILED : outcome);
  if (!command_failed) report.set_error(ValidUtf8(error));
  report.set_time(WallSeconds());
  report.set_seconds(Seconds(SteadyClock::now() - requester.since));
  return build;
}

History::Build HistoryOfPlainCall(const GraphResult& graph, const Requester& requester,
                                  const Error& error) {
  const PlainCause cause = PlainCause::Of(error.message);
  v1::BuildReport report =
      HistoryFor(graph, requester, error.message).value_or(History::Build()).report;
  report.set_outcome(v1::OUTCOME_PLAIN);
  report.clear_error();
  report.clear_changes();
  report.set_reason(cause.name());
  v1::Change& change = *report.add_changes();
  change.set_reason(cause.name());
  change.set_detail(ValidUtf8(cause.detail));
  return {std::move(report)};
}

bool RunsPlainlyAfter(const Result<v1::Result>& result, const v1::BuildRequest& request) {
  return !result && request.has_invocation() &&
         (result.error().code == Code::kUncacheable || IsBuildFailure(result.error()));
}

bool IsBuildFailure(const Error& error) {
  constexpr std::array kCodes = {Code::kSystem,  Code::kInvalid, Code::kToolchain,
                                 Code::kCompile, Code::kNoSpace, Code::kNoProcesses};
  return std::ranges::contains(kCodes, error.code);
}

}  // namespace opkiln
