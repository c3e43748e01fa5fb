#ifndef OPKILN_COMMON_BASE_PROCESS_H_
#define OPKILN_COMMON_BASE_PROCESS_H_

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/text.h"

namespace opkiln {

struct Command {
  Strings argv;  // argv[0] is a path.
  Strings environment;
  int input = -1;  // A descriptor for its standard input, which is otherwise empty.
  std::chrono::seconds timeout{0};  // Zero means no timeout.
  size_t output_limit = size_t{1} << 20;
  // If set, this receives all of the output, and `Finished::output` stays empty.
  std::function<void(std::string_view)> on_output;
  bool with_errors = true;  // Whether `output` includes standard error.
  // If set, the output goes to a terminal of this width, which passes it on unchanged.
  std::optional<unsigned> terminal_columns;
  // Polled ten times a second and after each signal. If it returns true, the command is killed and
  // RunCommand() fails with kInterrupted.
  std::function<bool()> cancelled;
};

struct Finished {
  int status = 0;  // As from waitpid().
  bool timed_out = false;
  std::string output;
};

// Runs a program in a session of its own, with default signal handling, and
// kills what remains of its process group afterwards. It does not
// fork this process, so it is cheap and safe in a training process.
Result<Finished> RunCommand(const Command& command);

// Replaces this process with the command, which is looked for on PATH. Returns
// only if it cannot.
Error Become(const Strings& command);
// Returns the exit status that a shell would give for an error from Become().
inline int StatusOfUnrunnable(const Error& error) {
  return error.code == Code::kInvalid ? 127 : 126;
}

// Returns the error for a thread or a process that could not be started. It names the limits that
// may be the cause.
std::unexpected<Error> FailToStart(const std::string& what, int error);
// Returns a sentence that gives the limit on processes, and says how to raise it.
std::string ProcessLimitAdvice();

// A null-terminated array for exec, which points into `strings`.
std::vector<char*> CStrings(const Strings& strings);

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_PROCESS_H_
