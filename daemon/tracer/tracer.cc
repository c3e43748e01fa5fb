#include "daemon/tracer/tracer.h"

#include <sched.h>
#include <seccomp.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <unordered_map>
#include <unordered_set>

#include "daemon/tracer/call_filter.h"
#include "daemon/tracer/stopped_call.h"

namespace opkiln {
namespace {

constexpr int kCannotTrace = 111;

bool LoadFilter() {
  const CallFilter filter = MakeCallFilter(seccomp_arch_native());
  return filter && seccomp_load(filter.get()) == 0;
}

// Waits for the next event of a traced process. File calls come in bursts, and waking a core costs
// more than handling a call. So this polls for 200 microseconds, yielding the core between polls,
// before it blocks.
pid_t NextEvent(int& status) {
  const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  do {
    if (const pid_t pid = waitpid(-1, &status, __WALL | WNOHANG); pid != 0) return pid;
    sched_yield();
  } while (std::chrono::steady_clock::now() < until);
  return TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL));
}

// The processes of one command.
class Tracees {
 public:
  Tracees(pid_t first, Recorder& recorder) : known_({first}), recorder_(recorder) {}

  // Handles a ptrace stop, and resumes the process unless the recorder has stopped the command.
  void OnStop(pid_t pid, int status) {
    const int event = status >> 16;
    const bool has_returned = WSTOPSIG(status) == (SIGTRAP | 0x80);
    if (auto call = redirected_.extract(pid); call && has_returned) call.mapped().Restore();
    if (event == PTRACE_EVENT_SECCOMP) {
      unsigned long row = 0;  // NOLINT(google-runtime-int): the type that ptrace writes.
      ptrace(PTRACE_GETEVENTMSG, pid, nullptr, &row);
      StoppedCall call(pid);
      call.Record(kSyscalls[row < kSyscalls.size() ? row : 0], recorder_);
      if (call.is_redirected()) redirected_.emplace(pid, std::move(call));
    }
    if (event == PTRACE_EVENT_EXEC) recorder_.Forget(pid);
    if (recorder_.stopped()) return;
    // The kernel stops each newly traced process with a SIGSTOP, which must not be delivered.
    const bool first_stop = WSTOPSIG(status) == SIGSTOP && known_.insert(pid).second;
    ptrace(redirected_.contains(pid) ? PTRACE_SYSCALL : PTRACE_CONT, pid, nullptr,
           event != 0 || first_stop || has_returned ? 0 : WSTOPSIG(status));
  }

  void OnExit(pid_t pid) {
    known_.erase(pid);
    redirected_.erase(pid);
    recorder_.Forget(pid);
  }

 private:
  std::unordered_set<pid_t> known_;
  std::unordered_map<pid_t, StoppedCall> redirected_;  // The calls that have yet to return.
  Recorder& recorder_;
};

}  // namespace

std::optional<Exit> Trace(const std::function<void()>& exec, Recorder& recorder) {
  const pid_t child = fork();
  if (child == 0) {
    // The child stops only after it has loaded the filter, so the stop tells the parent that both
    // ptrace and seccomp work.
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0 || !LoadFilter()) _exit(kCannotTrace);
    raise(SIGSTOP);
    exec();
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFSTOPPED(status)) return std::nullopt;
  constexpr int kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                           PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL |
                           PTRACE_O_TRACESYSGOOD;
  if (ptrace(PTRACE_SETOPTIONS, child, nullptr, kOptions) != 0) {
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    return std::nullopt;
  }
  ptrace(PTRACE_CONT, child, nullptr, nullptr);

  Exit exit;
  Tracees tracees(child, recorder);
  while (true) {
    const pid_t pid = NextEvent(status);
    if (pid < 0) return Exit{.status = SIGKILL, .killed = true};
    if (WIFSTOPPED(status)) {
      tracees.OnStop(pid, status);
      // The process is not resumed, so it never makes the call. PTRACE_O_EXITKILL kills all of the
      // command's processes when the runner exits.
      if (recorder.stopped()) return Exit{.status = SIGKILL};
      continue;
    }
    tracees.OnExit(pid);
    exit.killed = exit.killed || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    if (pid == child) {
      exit.status = status;
      return exit;
    }
  }
}

}  // namespace opkiln
