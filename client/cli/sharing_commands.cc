// The subcommands that move ops between nodes.

#include <fmt/core.h>

#include <filesystem>
#include <string>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/subjects.h"
#include "client/cli/summaries.h"
#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "opkiln.pb.h"

namespace opkiln {
namespace {

Result<v1::Result> Ask(const Client& client, std::string_view method,
                       const google::protobuf::Message& request) {
  return Decode<v1::Result>(TRY(client.AskEncoded(method, request.SerializeAsString())).encoded);
}

Result<int> PrintTransferred(const v1::Result& result, bool json) {
  for (const v1::OpSummary& op : Summaries(result.transferred(), !json)) {
    PrintLine(json ? JsonObject({{"name", op.name()}, {"key", op.key()}})
                   : op.name() + "  " + op.key().substr(0, 12));
  }
  return 0;
}

// Whether the word is a name from `opkiln list`, and not an op that has to be built first.
bool NamesStoredResults(const Package& package, const std::string& word) {
  std::error_code ignored;
  const bool is_op_file = std::filesystem::is_regular_file(word, ignored) &&
                          !MatchesAny("*.c *.cc *.cpp *.cxx *.cu *.hip *.o *.so", word);
  return !is_op_file && !word.ends_with(".toml") && !word.starts_with('/') &&
         !word.starts_with('.') && !word.substr(0, word.find('/')).contains(':') &&
         !std::filesystem::exists(package.LocateOp(word) + "/op.toml", ignored);
}

}  // namespace

Result<int> ExportCommand(const Client& client, const BuildOptions& options, const std::string& job,
                          const std::string& file) {
  if (options.ops.empty() && job.empty())
    return Fail(Code::kInvalid, "name the ops to export, or a job with --job");
  v1::ExportRequest request;
  request.set_path(Absolute(file));
  request.set_job(job);
  BuildOptions to_build = options;
  to_build.ops.clear();
  for (const std::string& op : options.ops) {
    NamesStoredResults(client.package(), op) ? request.add_names(op) : to_build.ops.push_back(op);
  }
  if (TRY(BuildEach(client, to_build,
                    [&](const Answer& answer) { request.add_keys(answer.key); })) != 0)
    return 1;
  return PrintTransferred(TRY(Ask(client, "Export", request)), options.json);
}

Result<int> ImportCommand(const Client& client, const std::string& file, const Strings& trusted,
                          bool json) {
  v1::ImportRequest request;
  request.set_path(Absolute(file));
  request.mutable_trusted_keys()->Assign(trusted.begin(), trusted.end());
  return PrintTransferred(TRY(Ask(client, "Import", request)), json);
}

Result<int> KeyCommand(const Client& client, bool json) {
  const std::string key = TRY(Ask(client, "GetKey", v1::KeyRequest())).key();
  PrintLine(json ? JsonObject({{"public_key", key}, {"file", client.settings().signing_key}})
                 : key);
  return 0;
}

}  // namespace opkiln
