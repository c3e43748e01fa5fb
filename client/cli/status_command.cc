// `opkiln status`, for people, for programs and for Prometheus.

#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/rpc/progress_display.h"
#include "opkiln.pb.h"

namespace opkiln {
namespace {

// The exit status when no daemon runs, as in `systemctl status`.
constexpr int kNotRunning = 3;
constexpr size_t kMaxCallersShown = 16;

using Counts = google::protobuf::Map<std::string, double>;

// A protobuf map has no order.
std::map<std::string, double> Sorted(const Counts& counts) {
  return {counts.begin(), counts.end()};
}

// Adds a row such as "misses  2 header, 1 source", unless all counts are zero.
void AddReasons(const char* title, const Counts& counts, std::vector<Strings>& rows) {
  Strings reasons;
  for (const auto& [reason, count] : Sorted(counts)) {
    if (count > 0) reasons.push_back(fmt::format("{} {}", count, reason));
  }
  if (!reasons.empty()) rows.push_back({title, Join(reasons, ", ")});
}

std::string DescribeBuild(const v1::Progress& build) {
  std::string text = fmt::format("{}, {} waiting", build.op(), build.waiting());
  if (build.total() > 0) {
    text += fmt::format(", {} of {} done, about {} left", build.done(), build.total(),
                        HumanSeconds(std::max(build.seconds_left(), 1.0)));
  }
  std::map<std::string, Strings> by_job;
  for (const v1::Waiter& caller : build.callers()) {
    by_job[caller.job()].push_back(caller.rank().empty() ? fmt::format("pid {}", caller.pid())
                                                         : "rank " + caller.rank());
  }
  for (auto& [job, callers] : by_job) {
    std::ranges::sort(callers, {},
                      [](const std::string& name) { return std::pair(name.size(), name); });
    const size_t more = callers.size() - std::min(callers.size(), kMaxCallersShown);
    callers.resize(callers.size() - more);
    text += fmt::format("\n  {}{}{}", job.empty() ? "" : "job " + job + ": ",
                        Replaced(Join(callers, ", "), ", rank ", ", "),
                        more > 0 ? fmt::format(" and {} more", more) : "");
  }
  for (const v1::Step& step : build.steps())
    text += fmt::format("\n  {} ({})", step.label(), HumanSeconds(step.seconds()));
  return text;
}

std::string Describe(const v1::Status& status) {
  std::vector<Strings> rows = {
      {"daemon", fmt::format("pid {}, version {}, up {}", status.pid(), status.version(),
                             HumanSeconds(status.uptime_seconds()))},
      {"socket", status.socket()},
      {"requests",
       fmt::format("{} hits, {} misses, {} joined, {} fetched, {} failed", status.hits(),
                   status.misses(), status.joined(), status.fetched(), status.failures())}};
  for (const v1::EntryCounts& group : status.entries()) {
    rows.push_back(
        {group.group() + "/",
         fmt::format("{} hits, {} compiled, {} joined, {} fetched, {} failed", group.hits(),
                     group.compiled(), group.joined(), group.fetched(), group.failures())});
  }
  AddReasons("misses", status.misses_by_reason(), rows);
  AddReasons("plain calls", status.plain_by_reason(), rows);
  rows.push_back({"saved", HumanSeconds(status.seconds_saved()) + " of compile time"});
  rows.push_back(
      {"commands",
       fmt::format("{} compiles, {} links, {} probes, {} precompiled headers", status.compiles(),
                   status.links(), status.probes(), status.headers())});
  rows.push_back({"store", HumanBytes(status.store_bytes()) + " of " +
                               HumanBytes(status.store_limit_bytes())});
  for (const v1::TierStatus& tier : status.tiers()) {
    std::string text = fmt::format("{}\n  {} requests, {} in, {} out, {} errors, {} ignored",
                                   tier.location(), tier.requests(), HumanBytes(tier.bytes_in()),
                                   HumanBytes(tier.bytes_out()), tier.errors(), tier.ignored());
    if (tier.uploads_pending() > 0)
      text += fmt::format("\n  {} uploads pending", tier.uploads_pending());
    if (!tier.last_error().empty())
      text += (tier.down() ? "\n  down: " : "\n  last problem: ") + tier.last_error();
    rows.push_back({"shared", text});
  }
  for (const v1::Progress& build : status.builds())
    rows.push_back({"building", DescribeBuild(build)});
  if (!status.background().empty())
    rows.push_back({"idle work", "a precompiled header for " + status.background()});
  return FormatTable(rows, /*wrap=*/true);
}

std::string Metrics(const std::vector<v1::Status>& statuses) {
  const auto label = [](const char* name, std::string_view value) {
    return fmt::format(
        ",{}=\"{}\"", name,
        Replaced(Replaced(Replaced(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n"));
  };
  // Prometheus requires all lines of one metric to be adjacent, so they are collected by name.
  std::map<std::string, std::string> families;
  const auto add = [&](const std::string& name, const char* help, const std::string& labels,
                       double value) {
    std::string& text = families[name];
    if (text.empty())
      text = fmt::format("# HELP opkiln_{0} {1}\n# TYPE opkiln_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
    text += fmt::format("opkiln_{}{{uid=\"{}\"{}}} {}\n", name, geteuid(), labels, value);
  };
  add("daemons", "Daemons of this user that answer.", "", static_cast<double>(statuses.size()));
  for (const v1::Status& status : statuses) {
    const std::string of = label("socket", status.socket());
    for (const auto& [outcome, count] :
         std::map<std::string, double>{{"hit", status.hits()},
                                       {"built", status.misses()},
                                       {"joined", status.joined()},
                                       {"fetched", status.fetched()},
                                       {"failed", status.failures()}}) {
      add("requests_total", "Requests for ops.", of + label("outcome", outcome), count);
    }
    for (const v1::EntryCounts& group : status.entries()) {
      for (const auto& [outcome, count] :
           std::map<std::string, double>{{"hit", group.hits()},
                                         {"built", group.compiled()},
                                         {"joined", group.joined()},
                                         {"fetched", group.fetched()},
                                         {"failed", group.failures()}}) {
        add("entry_requests_total", "Requests for keyed entries.",
            of + label("group", group.group()) + label("outcome", outcome), count);
      }
    }
    for (const auto& [reason, count] : Sorted(status.misses_by_reason()))
      add("misses_total", "Builds, by their cause.", of + label("reason", reason), count);
    for (const auto& [reason, count] : Sorted(status.plain_by_reason()))
      add("plain_calls_total", "Calls that the launcher ran itself.", of + label("reason", reason),
          count);
    for (const auto& [kind, count] : std::map<std::string, double>{{"compile", status.compiles()},
                                                                   {"link", status.links()},
                                                                   {"probe", status.probes()},
                                                                   {"header", status.headers()}}) {
      add("commands_total", "Commands started.", of + label("kind", kind), count);
    }
    double waiting = 0;
    for (const v1::Progress& build : status.builds()) waiting += build.waiting();
    add("saved_seconds_total", "Compile time that requests were spared.", of,
        status.seconds_saved());
    add("builds", "Builds that run now.", of, status.builds_size());
    add("waiting_callers", "Callers that wait for a build.", of, waiting);
    add("store_bytes", "The size of the store.", of, status.store_bytes());
    add("store_limit_bytes", "The limit on the size of the store.", of, status.store_limit_bytes());
    add("uptime_seconds", "Time since the daemon started.", of, status.uptime_seconds());
    for (const v1::TierStatus& tier : status.tiers()) {
      add("shared_up", "Whether the shared tier is in use.", of + label("tier", tier.location()),
          tier.down() ? 0 : 1);
      add("shared_errors_total", "Failed uses of the shared tier.",
          of + label("tier", tier.location()), tier.errors());
    }
  }
  std::string text;
  for (const auto& [name, family] : families) text += family;
  return std::string(Trim(text));
}

Result<std::vector<v1::Status>> Gather(const Client& client) {
  std::vector<v1::Status> statuses;
  for (const Instance& instance : client.Running()) {
    const auto status = Decode<v1::Status>(client.Query(instance, "GetStatus", ""));
    if (!status && status.error().code == Code::kUnavailable) continue;
    if (!status)
      return Fail(status.error().code, status.error().message + "; `opkiln stop` ends it");
    statuses.push_back(*status);
  }
  return statuses;
}

std::string Render(const std::vector<v1::Status>& statuses, const StatusOptions& options) {
  if (options.prometheus) return Metrics(statuses);
  if (statuses.empty()) return options.json ? R"({"pid":null})" : "";
  Strings parts;
  for (const v1::Status& status : statuses)
    parts.push_back(options.json ? ToJson(status) : Describe(status));
  return Join(parts, options.json ? "\n" : "\n\n");
}

// Draws the text over the previous frame, and cuts it to the terminal's height so that nothing
// scrolls.
void Redraw(const std::string& text, const winsize& terminal) {
  std::string frame = "\x1b[H";
  int rows = 0;
  const std::string lines = Replaced(Printable(text), "\n\n", "\n \n");
  for (const std::string_view line : Split(lines, "\n")) {
    if (++rows == terminal.ws_row) break;
    frame.append(line).append("\x1b[K\n");
  }
  fmt::print("{}\x1b[J", frame);
  std::fflush(stdout);
}

}  // namespace

Result<int> StatusCommand(const Client& client, const StatusOptions& options) {
  const std::string none = "no daemon is running in " + client.home().folder();
  while (options.watch) {
    const Result<std::vector<v1::Status>> statuses = Gather(client);
    std::string text = statuses ? Render(*statuses, options) : "";
    if (!statuses && options.json)
      text = JsonObject({{"error", statuses.error().message}}, {{"pid", "null"}});
    if (text.empty()) text = statuses ? none : statuses.error().message;
    winsize terminal{};
    if (!options.json && ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) == 0) {
      Redraw(text, terminal);
    } else {
      PrintLine(options.json ? text : text + "\n");
    }
    poll(nullptr, 0, 1000);
  }
  // A Prometheus collector would keep its last good file if this command failed. So a daemon that
  // hangs is reported as not running.
  const std::vector<v1::Status> statuses =
      options.prometheus ? Gather(client).value_or(std::vector<v1::Status>()) : TRY(Gather(client));
  if (const std::string text = Render(statuses, options); !text.empty()) PrintLine(text);
  if (!statuses.empty() || options.prometheus) return 0;
  Say(none);
  return kNotRunning;
}

}  // namespace opkiln
