// The subcommands that are about the daemon and its store.

#include <fmt/core.h>

#include <ctime>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/rpc/progress_display.h"
#include "opkiln.pb.h"

namespace opkiln {

Result<int> StartCommand(const Client& client) {
  PrintLine(TRY(Decode<v1::Status>(client.Start())).socket());
  return 0;
}

Result<int> StopCommand(const Client& client) {
  const std::vector<Instance> running = client.Running();
  if (running.empty()) Say("no daemon is running in " + client.home().folder());
  for (const Instance& instance : running) TRY(client.Stop(instance));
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
