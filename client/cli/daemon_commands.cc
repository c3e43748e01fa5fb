// The subcommands that are about the daemon and its store.

#include <fmt/core.h>

#include <ctime>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/rpc/progress_display.h"
#include "opkiln.pb.h"

namespace opkiln {
namespace {

// As `systemctl status` has it.
constexpr int kNotRunning = 3;

void PrintStatus(const v1::Status& status) {
  std::vector<Strings> rows = {
      {"daemon", fmt::format("pid {}, version {}, up {}", status.pid(), status.version(),
                             HumanSeconds(status.uptime_seconds()))},
      {"socket", status.socket()},
      {"requests", fmt::format("{} hits, {} misses, {} joined, {} failed", status.hits(),
                               status.misses(), status.joined(), status.failures())},
      {"commands", fmt::format("{} compiles, {} links, {} probes", status.compiles(),
                               status.links(), status.probes())},
      {"store",
       HumanBytes(status.store_bytes()) + " of " + HumanBytes(status.store_limit_bytes())}};
  for (const v1::Progress& build : status.builds()) {
    std::string text = fmt::format("{}, {} waiting", build.op(), build.waiting());
    for (const v1::Step& step : build.steps()) {
      text += fmt::format("\n  {} ({})", step.label(), HumanSeconds(step.seconds()));
    }
    rows.push_back({"building", text});
  }
  PrintTable(rows);
}

// Each view of the files has a store of its own.
template <typename Message>
Result<std::vector<Message>> AskAll(const Client& client, std::string_view method,
                                    const std::string& request) {
  std::vector<Message> answers;
  for (const std::string& encoded : TRY(client.QueryEachStore(method, request))) {
    answers.push_back(TRY(Decode<Message>(encoded)));
  }
  return answers;
}

}  // namespace

Result<int> StartCommand(const Client& client) {
  PrintLine(TRY(Decode<v1::Status>(client.Query("GetStatus", ""))).socket());
  return 0;
}

Result<int> StopCommand(const Client& client) {
  const std::vector<Instance> running = client.Running();
  if (running.empty()) Say("no daemon is running in " + client.home().folder());
  for (const Instance& instance : running) TRY(client.Stop(instance));
  return 0;
}

Result<int> StatusCommand(const Client& client, bool json) {
  bool any = false;
  for (const Instance& instance : client.Running()) {
    const auto status = Decode<v1::Status>(client.Query(instance, "GetStatus", ""));
    if (!status && status.error().code == Code::kUnavailable) continue;
    if (!status)
      return Fail(status.error().code, status.error().message + "; `opkiln stop` ends it");
    if (std::exchange(any, true) && !json) PrintLine("");
    json ? PrintLine(ToJson(*status)) : PrintStatus(*status);
  }
  if (any) return 0;
  if (json) PrintLine(R"({"pid":null})");
  Say("no daemon is running in " + client.home().folder());
  return kNotRunning;
}

Result<int> ListCommand(const Client& client, bool json) {
  std::vector<Strings> rows = {{"OP", "LAST", "AGO", "REQUESTS", "BUILDS", "KEY"}};
  for (const v1::OpList& list : TRY(AskAll<v1::OpList>(client, "List", ""))) {
    for (const v1::OpSummary& op : list.ops()) {
      const std::string outcome = OutcomeName(op.outcome());
      if (json) {
        std::string object = JsonObject(
            {{"name", op.name()}, {"path", op.path()}, {"key", op.key()}, {"outcome", outcome}});
        object.pop_back();
        PrintLine(fmt::format(R"({},"time":{:.3f},"requests":{},"builds":{}}})", object, op.time(),
                              op.requests(), op.builds()));
      }
      rows.push_back(
          {op.name(), outcome, HumanSeconds(static_cast<double>(std::time(nullptr)) - op.time()),
           std::to_string(op.requests()), std::to_string(op.builds()), op.key().substr(0, 12)});
    }
  }
  if (!json) rows.size() == 1 ? Say("no op has been built yet") : PrintTable(rows);
  return 0;
}

Result<int> GcCommand(const Client& client, const std::string& op, const std::string& max_size) {
  v1::CollectRequest request;
  request.set_op(op);
  if (!max_size.empty()) request.set_max_bytes(TRY(ParseSize(max_size)));
  bool forgot = false;
  for (const auto& report :
       TRY(AskAll<v1::CollectReport>(client, "Collect", request.SerializeAsString()))) {
    forgot = forgot || report.forgotten_records() > 0;
    PrintLine(fmt::format("freed {}; the store holds {}", HumanBytes(report.freed_bytes()),
                          HumanBytes(report.store_bytes())));
    if (report.kept_in_use() > 0) {
      Say(fmt::format("libraries kept because they were served within the hour: {}",
                      report.kept_in_use()));
    }
  }
  if (op.empty() || forgot) return 0;
  return Fail(Code::kInvalid, "no op named '" + op + "' is stored; `opkiln list` shows the names");
}

}  // namespace opkiln
