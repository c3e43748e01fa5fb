// The subcommands that read the history.

#include <fmt/chrono.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/summaries.h"
#include "client/rpc/progress_display.h"
#include "common/base/files.h"
#include "opkiln.pb.h"

namespace opkiln {
namespace {

// Parses an age such as "2h", or a local time such as "2027-01-02" or "2027-01-02 14:30", into
// seconds since the epoch.
Result<double> ParseTime(const std::string& text, const char* flag) {
  if (text.empty()) return 0;
  for (const char* format : {"%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    std::tm parts{.tm_isdst = -1};
    const std::string spaced = Replaced(text, "T", " ");
    if (const char* end = strptime(spaced.c_str(), format, &parts); end != nullptr && *end == '\0')
      return static_cast<double>(std::mktime(&parts));
  }
  const Result<std::chrono::seconds> ago = ParseDuration(text);
  if (!ago || ParseInteger<uint64_t>(text))
    return Fail(Code::kInvalid,
                fmt::format("{} is '{}'; write it like 2h or 2027-01-02 14:30", flag, text));
  return static_cast<double>(std::time(nullptr) - ago->count());
}

Result<std::string> QueryOf(const HistoryOptions& options) {
  v1::HistoryQuery query;
  query.set_op(options.op);
  query.set_job(options.job);
  query.set_since(TRY(ParseTime(options.since, "--since")));
  query.set_until(TRY(ParseTime(options.until, "--until")));
  return query.SerializeAsString();
}

std::string Ago(double time) {
  return HumanSeconds(static_cast<double>(std::time(nullptr)) - time);
}

Result<v1::BuildReport> LastBuild(const Client& client, const HistoryOptions& options) {
  v1::BuildReport last;
  for (v1::BuildReport& report :
       TRY(AskAll<v1::BuildReport>(client, "GetBuild", TRY(QueryOf(options))))) {
    if (report.time() > last.time()) last = std::move(report);
  }
  if (last.time() > 0 && !options.op.empty()) return last;
  Strings names;
  for (const v1::OpList& list : TRY(AskAll<v1::OpList>(client, "List", ""))) {
    for (const v1::OpSummary& op : list.ops()) names.push_back(op.name());
  }
  const Suggestion nearest = Nearest(options.op, {names.begin(), names.end()});
  return Fail(Code::kInvalid, "the history has no such build of '" + options.op + "'; " +
                                  (nearest.is_close && nearest.word != options.op
                                       ? "did you mean '" + std::string(nearest.word) + "'?"
                                       : "`opkiln list` shows the ops"));
}

std::string Headline(const v1::BuildReport& build) {
  if (build.outcome() == v1::OUTCOME_PLAIN)
    return fmt::format("{}: ran plainly {} ago", build.op(), Ago(build.time()));
  return fmt::format("{}: {} {} ago{}, in {:.1f} s{}", build.op(), OutcomeName(build.outcome()),
                     Ago(build.time()), build.job().empty() ? "" : " for job " + build.job(),
                     build.seconds(), build.error().empty() ? "" : "\n" + build.error());
}

// Returns the build in Chrome's trace event format. Commands that overlap get separate lanes.
std::string Timeline(const v1::BuildReport& build) {
  std::vector<v1::CommandReport> commands(build.commands().begin(), build.commands().end());
  std::erase_if(commands, [](const auto& command) { return command.stored(); });
  std::ranges::sort(commands, {}, &v1::CommandReport::began);
  const auto event = [&](const std::string& name, double began, double seconds, size_t lane,
                         const std::string& args) {
    return JsonObject(
        {{"name", name}, {"ph", "X"}},
        {{"ts", fmt::format("{:.0f}", (began - build.time() + build.seconds()) * 1e6)},
         {"dur", fmt::format("{:.0f}", seconds * 1e6)},
         {"pid", "1"},
         {"tid", std::to_string(lane + 1)},
         {"args", args}});
  };
  Strings events = {event(build.op(), build.time() - build.seconds(), build.seconds(), 0, "{}")};
  std::vector<double> lane_ends;
  for (const v1::CommandReport& command : commands) {
    const size_t lane =
        std::ranges::find_if(lane_ends, [&](double end) { return end <= command.began(); }) -
        lane_ends.begin();
    lane_ends.resize(std::max(lane_ends.size(), lane + 1));
    lane_ends[lane] = command.began() + command.seconds();
    events.push_back(event(command.label(), command.began(), command.seconds(), lane + 1,
                           JsonObject({{"command", command.command()},
                                       {"memory", HumanBytes(command.memory_bytes())}})));
  }
  return "{\"traceEvents\":[\n" + Join(events, ",\n") + "\n]}\n";
}

}  // namespace

Result<int> ListCommand(const Client& client, const HistoryOptions& options) {
  const std::string query = TRY(QueryOf(options));
  std::vector<Strings> rows = {{"OP", "LAST", "AGO", "REQUESTS", "BUILDS", "KEY"}};
  for (const v1::OpList& list : TRY(AskAll<v1::OpList>(client, "Find", query))) {
    for (const v1::OpSummary& op : Summaries(list.ops(), !options.json && options.op.empty())) {
      const std::string outcome = OutcomeName(op.outcome());
      if (options.json) {
        PrintLine(JsonObject(
            {{"name", op.name()}, {"path", op.path()}, {"key", op.key()}, {"outcome", outcome}},
            {{"time", fmt::format("{:.3f}", op.time())},
             {"requests", std::to_string(op.requests())},
             {"builds", std::to_string(op.builds())}}));
      }
      rows.push_back({op.name(), outcome, Ago(op.time()), std::to_string(op.requests()),
                      std::to_string(op.builds()), op.key().substr(0, 12)});
    }
  }
  if (!options.json)
    rows.size() > 1 ? PrintTable(rows)
                    : Say(query.empty() ? "no op has been built yet" : "no request matches");
  return 0;
}

Result<int> WhyCommand(const Client& client, const HistoryOptions& options) {
  v1::BuildReport build = TRY(LastBuild(client, options));
  build.clear_commands();
  if (options.json) {
    PrintLine(ToJson(build));
    return 0;
  }
  PrintLine(Headline(build));
  std::vector<Strings> rows;
  for (const v1::Change& change : build.changes())
    rows.push_back({change.reason(), change.detail()});
  if (!rows.empty()) PrintLine(FormatTable(rows, /*wrap=*/true));
  return 0;
}

Result<int> LogCommand(const Client& client, const HistoryOptions& options) {
  const v1::BuildReport build = TRY(LastBuild(client, options));
  if (options.trace) {
    const std::string path =
        options.trace->empty() ? std::string(BaseName(build.op())) + ".trace.json" : *options.trace;
    TRY(WriteFile(path, Timeline(build)));
    Say("wrote " + path + ", which Perfetto opens");
    return 0;
  }
  if (options.json) {
    PrintLine(ToJson(build));
    return 0;
  }
  PrintLine(Headline(build));
  for (const v1::CommandReport& command : build.commands()) {
    const std::string cost = command.stored() ? "from the store"
                                              : fmt::format("{:.1f} s, {}", command.seconds(),
                                                            HumanBytes(command.memory_bytes()));
    PrintLine(fmt::format("\n{}: {}{}{}", command.label(), cost,
                          command.with_header() ? ", with a precompiled header" : "",
                          command.exit_code() != 0 ? ", failed" : ""));
    PrintLine("  " + WrapCommand(command.command()));
    if (!command.output().empty()) PrintLine(Trim(command.output()));
  }
  return 0;
}

}  // namespace opkiln
