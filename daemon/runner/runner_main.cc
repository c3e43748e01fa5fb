// opkiln-runner JOB REPORT DAEMON_PID
//
// Runs the command of one RunnerJob, follows its file calls, and writes a
// RunnerReport. The command inherits standard output and standard error.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <tuple>

#include "client/support/files.h"
#include "client/support/process.h"
#include "daemon/runner/tracer.h"

namespace opkiln {
namespace {

// Where the kernel refuses, the command runs where the daemon does.
void TakePlace(const records::RunnerJob& job) {
  std::array<cpu_set_t, 8> cpus{};
  for (const int cpu : job.cpus()) CPU_SET_S(cpu, sizeof(cpus), cpus.data());
  if (!job.cpus().empty()) sched_setaffinity(0, sizeof(cpus), cpus.data());
  const sched_param none{};
  // The disk's idle class comes with it.
  if (job.idle()) sched_setscheduler(0, SCHED_IDLE, &none);
  if (job.nice()) setpriority(PRIO_PROCESS, 0, 15);
  // With autogroups, the kernel shares cores among sessions first, and this is one.
  if (job.idle() || job.nice())
    std::ignore = WriteFile("/proc/self/autogroup", job.idle() ? "19" : "15");
}

[[noreturn]] void Exec(const records::RunnerJob& job, const Strings& more_environment) {
  const Strings argv(job.argv().begin(), job.argv().end());
  Strings environment = more_environment;
  Append(environment, job.environment());
  // Under memory pressure a compiler should go before a rank does.
  std::ignore = WriteFile("/proc/self/oom_score_adj", "1000");
  TakePlace(job);
  execve(argv[0].c_str(), CStrings(argv).data(), CStrings(environment).data());
  std::cerr << FailErrno("cannot run " + argv[0]).error().message << '\n';
  _exit(127);
}

Result<Exit> RunPreloaded(const records::RunnerJob& job, Recorder& recorder) {
  const std::string log = job.scratch() + std::string(kLogSuffix);
  TRY(WriteFile(log, ""));
  recorder.Before(Touch::kRun, job.argv(0));
  // By a descriptor, because LD_PRELOAD cannot hold a path with a space.
  const std::string library =
      "/proc/" + std::to_string(getpid()) + "/fd/" +
      std::to_string(open(job.preload_library().c_str(), O_RDONLY | O_CLOEXEC));
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot start " + job.argv(0));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Exec(job, {"LD_PRELOAD=" + library, std::string(kScratchVariable) + "=" + job.scratch()});
  }
  Exit exit;
  TEMP_FAILURE_RETRY(waitpid(child, &exit.status, 0));
  exit.killed = WIFSIGNALED(exit.status) && WTERMSIG(exit.status) == SIGKILL;
  recorder.Replay(ReadFile(log).value_or(""));
  unlink(log.c_str());
  return exit;
}

Result<> Run(const std::string& job_path, const std::string& report_path) {
  records::RunnerJob job;
  if (!job.ParseFromString(TRY(ReadFile(job_path))) || job.argv().empty()) {
    return Fail(Code::kSystem, "cannot read " + job_path);
  }
  if (chdir(job.directory().c_str()) != 0) return FailErrno("cannot enter " + job.directory());

  Recorder recorder(job.scratch());
  recorder.Before(Touch::kStat, job.directory());
  std::optional<Exit> exit = Trace([&] { Exec(job, {}); }, recorder);
  if (!exit) exit = TRY(RunPreloaded(job, recorder));

  records::RunnerReport report;
  report.set_exit_code(WIFEXITED(exit->status) ? WEXITSTATUS(exit->status)
                                               : 128 + WTERMSIG(exit->status));
  report.set_killed(exit->killed);
  rusage used{};
  getrusage(RUSAGE_CHILDREN, &used);
  report.set_peak_memory(static_cast<uint64_t>(used.ru_maxrss) << 10);
  recorder.Fill(report);
  return WriteFile(report_path, report.SerializeAsString());
}

}  // namespace
}  // namespace opkiln

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "opkiln-runner is started by opkilnd, not by hand\n";
    return 2;
  }
  // No compiler outlives the daemon. This process leads their process group.
  std::signal(SIGTERM, [](int) { kill(0, SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (opkiln::ParseInteger<pid_t>(argv[3]) != getppid()) return 1;

  const opkiln::Result<> done = opkiln::Run(argv[1], argv[2]);
  if (!done) std::cerr << done.error().message << '\n';
  return done ? 0 : 1;
}
