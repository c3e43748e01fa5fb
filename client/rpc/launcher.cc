#include "client/rpc/launcher.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string_view>

#include "client/rpc/client.h"
#include "client/rpc/delivery.h"
#include "client/rpc/progress_display.h"
#include "common/base/files.h"
#include "common/base/plain_reason.h"

namespace opkiln {
namespace {

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return std::filesystem::equivalent(a, b, ignored);
}

// Fails if the command needs something that only this process has.
Result<> CheckArguments(const Strings& command, const Environment& environment) {
  for (const std::string& argument : command) {
    if (argument.contains("/dev/fd/") || argument.contains("/proc/self/fd/"))
      return RunsPlainly(PlainReason::kStream, "an argument names a descriptor");
    // nvcc gives its arguments to a shell, and so may a wrapper. That shell would read a variable
    // whose name is in no program.
    for (const auto& [name, value] : argument.contains('$') ? environment : Environment()) {
      if (argument.contains("$" + name) || argument.contains("${" + name))
        return RunsPlainly(PlainReason::kVariable,
                           "a shell could expand $" + name + " in an argument");
    }
  }
  return {};
}

std::optional<Terminal> TerminalOfMessages(const Environment& environment) {
  if (isatty(STDERR_FILENO) == 0) return std::nullopt;
  const auto columns = [](int fd) {
    winsize size{};
    return ioctl(fd, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0U;
  };
  Terminal terminal{columns(STDERR_FILENO), columns(STDIN_FILENO)};
  for (const char* name : {"TERM", "COLORTERM", "TERM_URLS", "COLUMNS"})
    terminal.variables.append(Get(environment, name)).push_back('\n');
  return terminal;
}

// Returns the variables that go into the call's key, beyond those of the allow-list.
Strings KeyedVariables(const Environment& environment) {
  Strings variables;
  for (const auto& [name, value] : environment) {
    // These choose the language, the quotation marks and the colours of the warnings.
    const bool for_warnings =
        MatchesAny("LANG LANGUAGE LC_ALL LC_CTYPE LC_MESSAGES GCC_COLORS", name);
    // The allow-list makes folders absolute, which would show in the dependency file.
    const bool is_folder_list =
        name.ends_with("PATH") && RoleOf(name, environment) == Role::kCompiler;
    if (for_warnings || is_folder_list) variables.push_back(name + "=" + value);
  }
  return variables;
}

Request RequestFor(const Strings& command, const Environment& environment) {
  Request request{.argv = command, .directory = Absolute("."), .quiet = true};
  // Debug information names the working folder by $PWD, which may go through symlinks.
  if (const std::string logical(Get(environment, "PWD"));
      logical.starts_with('/') && logical != request.directory && IsSameFile(logical, ".")) {
    request.directory = logical;
    request.call_variables.push_back("PWD=" + logical);
  }
  request.argv[0] = Which(command[0], environment);
  Append(request.gpus, Split(Get(environment, "OPKILN_CC_GPUS"), ","));
  Append(request.call_variables, KeyedVariables(environment));
  request.terminal = TerminalOfMessages(environment);
  return request;
}

// Has the daemon count a call that runs plainly for a reason which it does not know.
void ReportPlainCall(const Client& client, Request request, const Error& reason) {
  request.runs_plainly = reason.message;
  std::ignore = client.Ask("Build", request);
}

}  // namespace

std::optional<int> CompileThroughDaemon(const Package& package, const Strings& command,
                                        const Environment& environment) {
  const Result<Client> client = Client::Create(package, environment);
  if (!client || client->settings().disable) return std::nullopt;
  const Request request = RequestFor(command, environment);
  if (const Result<> fit = CheckArguments(command, environment); !fit) {
    ReportPlainCall(*client, request, fit.error());
    return std::nullopt;
  }
  const Result<Answer> answer = client->Ask("Build", request);
  if (!answer && answer.error().code == Code::kInvalid) {
    // The daemon could not read the request, so this one leaves the arguments out.
    ReportPlainCall(*client, {.argv = {request.argv[0]}, .directory = "/", .quiet = true},
                    RunsPlainly(PlainReason::kArguments, answer.error().message).error());
  }
  if (!answer) return std::nullopt;
  if (const Result<> delivered = DeliverFiles(answer->compiled); !delivered) {
    ReportPlainCall(*client, request,
                    RunsPlainly(PlainReason::kOutput, delivered.error().message).error());
    return std::nullopt;
  }
  std::ignore = WriteAll(STDOUT_FILENO, answer->compiled.standard_output);
  std::ignore = WriteAll(STDERR_FILENO, answer->compiled.log);
  for (const std::string& note : answer->notes) Say(note);
  return answer->compiled.exit_code;
}

Result<std::string> WrapCompiler(const Package& package, const Strings& compiler,
                                 const Environment& environment) {
  const std::string folder = TRY(Client::Create(package, environment)).home().compilers_folder();
  std::string program = Which(compiler[0], environment);
  if (IsWithin(program, folder)) return program;
  if (program.empty()) return Fail(Code::kToolchain, "there is no " + compiler[0] + " on PATH");
  std::string text =
      "#!/bin/sh\nexec " + ShellQuote(package.launcher()) + " " + ShellQuote(program);
  for (size_t i = 1; i < compiler.size(); ++i) text += " " + ShellQuote(compiler[i]);
  text += " \"$@\"\n";
  // Build systems tell compilers apart by their names.
  std::string path = folder + "/" + std::to_string(std::hash<std::string>()(text)) + "/" +
                     std::string(BaseName(program));
  if (ShellQuote(path) != path)
    return Fail(Code::kInvalid, path + " is not one word; set OPKILN_HOME to a plainer path");
  if (ReadFile(path) == text) return path;
  TRY(MakeFolders(std::string(DirName(path))));
  TRY(ReplaceFile(path, text, 0700));
  return path;
}

}  // namespace opkiln
