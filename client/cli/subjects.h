// From what a user names (op.toml, cpu_adam, deepspeed:all) to requests.
#ifndef OPKILN_CLIENT_CLI_SUBJECTS_H_
#define OPKILN_CLIENT_CLI_SUBJECTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "client/rpc/client.h"

namespace opkiln {

struct Subject {
  std::string label;  // As the user would name it.
  Request request;
  std::string problem;    // Why there is no request.
  bool optional = false;  // It came from FRAMEWORK:all, so a problem is no failure.
  bool absent = false;    // Its framework is not installed.
};

// In the order of `names`, but that a framework's ops come last. `base` has the
// target and the mode.
Result<std::vector<Subject>> FindSubjects(const Client& client, const Strings& names,
                                          const Request& base);

// Calls main() of one of the package's modules, in the Python on PATH or in
// `python`, and returns what it prints.
Result<std::string> RunPython(const Package& package, std::string python, std::string_view module,
                              const Strings& args);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_CLI_SUBJECTS_H_
