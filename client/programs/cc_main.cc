// opkiln-cc COMPILER ARGS...: the compiler launcher. A build starts it once for each source, so it
// links only the small client library that the Python package uses.

#include <unistd.h>

#include "client/rpc/drop_in.h"
#include "client/rpc/launcher.h"
#include "client/rpc/progress_display.h"
#include "common/base/process.h"

namespace {

// Replaces this process with the command. Returns only if it cannot.
opkiln::Error BecomePlainCommand(const opkiln::Strings& command,
                                 const opkiln::Environment& environment) {
  const auto preload = environment.find("LD_PRELOAD");
  preload == environment.end() ? unsetenv("LD_PRELOAD")
                               : setenv("LD_PRELOAD", preload->second.c_str(), /*replace=*/1);
  return opkiln::Become(command);
}

}  // namespace

int main(int argc, char** argv) {
  const opkiln::Strings command(argv + 1, argv + argc);
  if (command.empty() || command[0].starts_with('-')) {
    opkiln::Say("name the compiler, as in: opkiln cc g++ -c a.cpp -o a.o");
    return 2;
  }
  opkiln::Environment environment = opkiln::ProcessEnvironment();
  opkiln::RemoveInterceptor(environment);
  if (const auto package = opkiln::Package::OfThisProgram()) {
    opkiln::MarkDropInSeen(environment);
    if (const auto status = opkiln::CompileThroughDaemon(*package, command, environment))
      return *status;
  }
  const opkiln::Error error = BecomePlainCommand(command, environment);
  opkiln::Say(error.message);
  return opkiln::StatusOfUnrunnable(error);
}
