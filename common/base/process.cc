#include "common/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <termios.h>

#include <array>
#include <csignal>

#include "common/base/fd.h"

namespace opkiln {
namespace {

// The end to read, and the end to write.
using Ends = std::pair<Fd, Fd>;

Result<Ends> OpenPipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot create a pipe");
  return Ends(Fd(ends[0]), Fd(ends[1]));
}

Result<Ends> OpenTerminal(unsigned columns) {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Fd reader(posix_openpt(kFlags));
  std::array<char, 64> name{};
  const bool is_open = reader && unlockpt(reader.get()) == 0 &&
                       ptsname_r(reader.get(), name.data(), name.size()) == 0;
  Fd writer(is_open ? open(name.data(), kFlags) : -1);
  termios mode{};
  if (!writer || tcgetattr(writer.get(), &mode) != 0) return FailErrno("cannot open a terminal");
  cfmakeraw(&mode);
  tcsetattr(writer.get(), TCSANOW, &mode);
  const winsize size{.ws_row = 24, .ws_col = static_cast<uint16_t>(columns)};
  ioctl(writer.get(), TIOCSWINSZ, &size);
  return Ends(std::move(reader), std::move(writer));
}

Result<pid_t> Spawn(const Command& command, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (command.with_errors) {
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }
  if (command.input >= 0) {
    posix_spawn_file_actions_adddup2(&actions, command.input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, command.argv[0].c_str(), &actions, &attributes,
                  CStrings(command.argv).data(), CStrings(command.environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == EAGAIN) return FailToStart(command.argv[0], error);
  if (error != 0) return FailErrno("cannot run " + command.argv[0], error);
  return pid;
}

// Leaves the zombie, which keeps the process group's number from being reused.
bool HasExited(pid_t pid, int options) {
  siginfo_t info{};
  if (waitid(P_PID, pid, &info, WEXITED | WNOWAIT | options) != 0) return errno != EINTR;
  return info.si_pid != 0;
}

}  // namespace

std::string ProcessLimitAdvice() {
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  return "The limit on this user's processes and threads (ulimit -u) is " +
         (limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur)) +
         "; raise it or the cgroup's pids.max, or end some processes";
}

std::unexpected<Error> FailToStart(const std::string& what, int error) {
  std::unexpected<Error> failure = FailErrno("cannot start " + what, error);
  if (error != EAGAIN) return failure;
  return Fail(Code::kNoProcesses, failure.error().message + ". " + ProcessLimitAdvice());
}

std::vector<char*> CStrings(const Strings& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Error Become(const Strings& command) {
  execvp(command[0].c_str(), CStrings(command).data());
  const bool absent = errno == ENOENT;
  return {absent ? Code::kInvalid : Code::kSystem,
          FailErrno("cannot run " + command[0]).error().message};
}

Result<Finished> RunCommand(const Command& command) {
  auto [reader, writer] =
      TRY(command.terminal_columns ? OpenTerminal(*command.terminal_columns) : OpenPipe());
  const pid_t pid = TRY(Spawn(command, Fd(std::move(writer)).get()));

  const auto deadline = std::chrono::steady_clock::now() + command.timeout;
  Finished finished;
  bool cancelled = false;
  // The loop also checks for the exit, since a stray child may keep the pipe from reaching EOF.
  for (bool exited = false; !cancelled && !finished.timed_out;) {
    pollfd readable{.fd = reader.get(), .events = POLLIN, .revents = 0};
    if (poll(&readable, 1, exited ? 0 : 100) > 0) {
      std::array<char, 16384> buffer;
      const ssize_t count = TEMP_FAILURE_RETRY(read(reader.get(), buffer.data(), buffer.size()));
      if (count <= 0 && HasExited(pid, 0)) break;
      const std::string_view piece(buffer.data(), std::max<ssize_t>(count, 0));
      if (command.on_output) {
        command.on_output(piece);
      } else {
        finished.output.append(piece.substr(0, command.output_limit - finished.output.size()));
      }
    } else if (exited) {
      break;
    } else {
      exited = HasExited(pid, WNOHANG);
    }
    cancelled = command.cancelled && command.cancelled();
    finished.timed_out = command.timeout.count() > 0 && std::chrono::steady_clock::now() > deadline;
  }
  kill(-pid, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid, &finished.status, 0));
  if (cancelled) return Fail(Code::kInterrupted, "interrupted");
  return finished;
}

}  // namespace opkiln
