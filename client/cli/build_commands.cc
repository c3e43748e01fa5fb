// The subcommands that are about an op and its target.

#include <future>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/rpc/progress_display.h"
#include "client/support/files.h"
#include "opkiln.pb.h"

namespace opkiln {
namespace {

// The daemon limits the compiles. This only limits connections.
constexpr size_t kMaxOpsAtOnce = 32;

Request RequestFor(const BuildOptions& options, const std::string& op) {
  Request request = options.request;
  if (!op.empty()) request.op_file = Absolute(op);
  if (!request.target_file.empty()) request.target_file = Absolute(request.target_file);
  return request;
}

void Print(const Answer& answer, const BuildOptions& options) {
  if (options.request.dry_run) {
    for (const std::string& command : answer.commands) {
      PrintLine(options.json ? JsonObject({{"name", answer.name}, {"command", command}}) : command);
    }
    return;
  }
  if (options.verbose) {
    for (const std::string& command : answer.commands) Say(command);
  }
  if (!answer.warnings.empty()) Say(answer.name + ":\n" + std::string(Trim(answer.warnings)));
  PrintLine(options.json ? JsonObject({{"name", answer.name},
                                       {"path", answer.path},
                                       {"key", answer.key},
                                       {"outcome", answer.outcome}})
                         : answer.path);
}

const char* VerdictName(v1::CheckResult::Verdict verdict) {
  if (verdict == v1::CheckResult::VERDICT_OK) return "ok";
  return verdict == v1::CheckResult::VERDICT_ABSENT ? "absent" : "FAILED";
}

}  // namespace

Result<int> BuildCommand(const Client& client, const BuildOptions& options) {
  // The ops are built side by side, and reported in the order given.
  const Strings& ops = options.ops;
  std::vector<std::future<Result<Answer>>> answers;
  int status = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    while (answers.size() < std::min(ops.size(), i + kMaxOpsAtOnce)) {
      answers.push_back(std::async(ops.size() == 1 ? std::launch::deferred : std::launch::async,
                                   &Client::Ask, &client, "Build",
                                   RequestFor(options, Absolute(ops[answers.size()]))));
    }
    const Result<Answer> answer = answers[i].get();
    if (answer) {
      Print(*answer, options);
    } else {
      const bool named = ops.size() == 1 || answer.error().message.contains(Absolute(ops[i]) + ":");
      Say((named ? "" : ops[i] + ": ") + answer.error().message);
      status = 1;
    }
  }
  return status;
}

Result<int> DoctorCommand(const Client& client, const BuildOptions& options) {
  const Answer answer =
      TRY(client.Ask("Check", RequestFor(options, options.ops.empty() ? "" : options.ops[0])));
  const auto result = TRY(Decode<v1::Result>(answer.encoded));
  std::vector<Strings> rows = {{"home", "ok", client.home().folder()}};
  int status = 0;
  for (const v1::CheckResult& check : result.checks()) {
    rows.push_back({check.name(), VerdictName(check.verdict()), check.detail()});
    if (check.verdict() == v1::CheckResult::VERDICT_FAILED) status = 1;
  }
  if (!options.json) {
    PrintTable(rows);
    return status;
  }
  for (const Strings& row : rows) {
    PrintLine(JsonObject({{"name", row[0]},
                          {"verdict", row[1] == "FAILED" ? "failed" : row[1]},
                          {"detail", row[2]}}));
  }
  return status;
}

Result<int> FingerprintCommand(const Client& client, const BuildOptions& options) {
  const Answer answer = TRY(client.Ask("Describe", RequestFor(options, "")));
  PrintLine(ToJson(TRY(Decode<v1::Result>(answer.encoded)).fingerprint(), /*indented=*/true));
  return 0;
}

}  // namespace opkiln
