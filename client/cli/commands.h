// The subcommands of `opkiln`. Each returns the program's exit status.

#ifndef OPKILN_CLIENT_CLI_COMMANDS_H_
#define OPKILN_CLIENT_CLI_COMMANDS_H_

#include <string>

#include "client/rpc/client.h"

namespace opkiln {

inline constexpr int kUsageError = 2;

struct BuildOptions {
  Strings ops;
  Request request;  // Without its op.
  bool json = false;
  bool verbose = false;
};

Result<int> BuildCommand(const Client& client, const BuildOptions& options);
Result<int> WarmCommand(const Client& client, const BuildOptions& options);
Result<int> AvailableCommand(const Client& client, const BuildOptions& options);
Result<int> DoctorCommand(const Client& client, const BuildOptions& options);
Result<int> FingerprintCommand(const Client& client, const BuildOptions& options);

Result<int> StartCommand(const Client& client);
Result<int> StopCommand(const Client& client);
Result<int> StatusCommand(const Client& client, bool json);
Result<int> ListCommand(const Client& client, bool json);
Result<int> GcCommand(const Client& client, const std::string& op, const std::string& max_size);

// Becomes the command, so signals and the exit status need no passing on.
Result<int> RunCommandWithDropIn(const Package& package, const Strings& command);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_CLI_COMMANDS_H_
