#include <unistd.h>

#include <cstdlib>

#include "client/cli/commands.h"
#include "client/rpc/drop_in.h"
#include "client/rpc/progress_display.h"
#include "client/support/process.h"

namespace opkiln {

Result<int> RunCommandWithDropIn(const Package& package, const Strings& command) {
  if (command.empty()) {
    Say("name the job, as in: opkiln run -- python train.py");
    return kUsageError;
  }
  const Environment environment = ProcessEnvironment();
  // Better now than in each rank.
  TRY(Settings::From(environment));
  for (const auto& [name, value] : DropInVariables(package, environment)) {
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  }
  execvp(command[0].c_str(), CStrings(command).data());
  // A shell's exit statuses.
  const int status = errno == ENOENT ? 127 : 126;
  Say(FailErrno("cannot run " + command[0]).error().message);
  return status;
}

}  // namespace opkiln
