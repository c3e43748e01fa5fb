// The subcommands of `opkiln`. Each returns the program's exit status.
#ifndef OPKILN_CLIENT_CLI_COMMANDS_H_
#define OPKILN_CLIENT_CLI_COMMANDS_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/output.h"
#include "client/rpc/client.h"
#include "common/config/config.h"

namespace opkiln {

inline constexpr int kUsageError = 2;

struct BuildOptions {
  Strings ops;
  Request request;  // The options that all ops share. It names no op.
  bool json = false;
  bool verbose = false;
};
Result<int> BuildCommand(const Client& client, const BuildOptions& options);
// Builds each op in `options`. Prints the error of each one that fails, and calls `built` for each
// one that succeeds.
Result<int> BuildEach(const Client& client, const BuildOptions& options,
                      const std::function<void(const Answer&)>& built);
Result<int> WarmCommand(const Client& client, const BuildOptions& options);
Result<int> AvailableCommand(const Client& client, const BuildOptions& options);
Result<int> DoctorCommand(const Client& client, const BuildOptions& options);
Result<int> FingerprintCommand(const Client& client, const BuildOptions& options);

struct StatusOptions {
  bool json = false;
  bool watch = false;
  bool prometheus = false;
};
Result<int> StatusCommand(const Client& client, const StatusOptions& options);

struct HistoryOptions {
  std::string op;
  std::string job;
  std::string since;
  std::string until;
  std::optional<std::string> trace;
  bool json = false;
};
Result<int> ListCommand(const Client& client, const HistoryOptions& options);
Result<int> WhyCommand(const Client& client, const HistoryOptions& options);
Result<int> LogCommand(const Client& client, const HistoryOptions& options);

Result<int> StartCommand(const Client& client);
Result<int> StopCommand(const Client& client);
Result<int> GcCommand(const Client& client, const std::string& op, const std::string& max_size);

Result<int> ExportCommand(const Client& client, const BuildOptions& options, const std::string& job,
                          const std::string& file);
Result<int> ImportCommand(const Client& client, const std::string& file, const Strings& trusted,
                          bool json);
Result<int> KeyCommand(const Client& client, bool json);

// Applies one `--set KEY=VALUE` by setting the environment variable of that setting. Returns the
// variable's name.
Result<std::string> ApplyFlag(const std::string& assignment);
// Warns of each key in the config files that is not a setting.
void ComplainOfConfig(const Config& config);
Result<> BecomeUser(const std::string& name);
Result<int> ConfigCommand(const Config& config, const Strings& set_by_flag, bool json);
// `action` is "enable" or "disable".
Result<int> EnableCommand(const Package& package, const std::string& action,
                          const std::string& python);
Result<int> EnvCommand(const Package& package, const Config& config, bool for_slurm);

// Runs `command` with the import hook on. Returns its exit status, or kills this process with the
// signal that killed it. With `compilers`, all its compiler calls go to the launcher.
Result<int> RunCommandWithDropIn(const Package& package, const Config& config,
                                 const Strings& command, const Strings& gpus, bool compilers);

// Sends the query to every store in the home, and returns all answers. A home has one store for
// each view of the file system, such as a container's.
template <typename Message>
Result<std::vector<Message>> AskAll(const Client& client, std::string_view method,
                                    const std::string& request) {
  std::vector<Message> answers;
  for (const std::string& encoded : TRY(client.QueryEachStore(method, request))) {
    answers.push_back(TRY(Decode<Message>(encoded)));
  }
  return answers;
}

}  // namespace opkiln

#endif  // OPKILN_CLIENT_CLI_COMMANDS_H_
