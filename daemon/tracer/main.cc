// opkiln-runner REPORT DAEMON_PID <JOB
//
// Runs the command of one RunnerJob, follows its file calls, and writes a
// RunnerReport. The command inherits standard output and standard error.

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <tuple>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "daemon/tracer/tracer.h"

namespace opkiln {
namespace {

// Applies the job's CPU affinity and priority. If the kernel refuses, the command keeps the
// daemon's.
void TakePlace(const records::RunnerJob& job) {
  std::array<cpu_set_t, 8> cpus{};
  for (const int cpu : job.cpus()) CPU_SET_S(cpu, sizeof(cpus), cpus.data());
  if (!job.cpus().empty()) sched_setaffinity(0, sizeof(cpus), cpus.data());
  const sched_param none{};
  // SCHED_IDLE also gives the process the idle I/O class.
  if (job.idle()) sched_setscheduler(0, SCHED_IDLE, &none);
  if (job.nice()) setpriority(PRIO_PROCESS, 0, 15);
  // With autogroups, the kernel divides CPU time among sessions before it looks at a process's
  // priority. The runner is a session of its own, so lower that session's priority too.
  if (job.idle() || job.nice())
    std::ignore = WriteFile("/proc/self/autogroup", job.idle() ? "19" : "15");
}

// Applies the job's resource limits, capped by this process's hard limits. The limits on processes
// and on file size are left out, since the runner's own work would count against them.
void TakeLimits(const records::RunnerJob& job) {
  for (const records::RunnerLimit& wanted : job.limits()) {
    const auto resource = static_cast<int>(wanted.resource());
    rlimit limit{};
    if (resource == RLIMIT_NPROC || resource == RLIMIT_FSIZE || getrlimit(resource, &limit) != 0)
      continue;
    limit.rlim_max = std::min<rlim_t>(limit.rlim_max, wanted.hard());
    limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, wanted.soft());
    setrlimit(resource, &limit);
  }
}

// A launcher call's standard input and output, as files in memory. The input holds one
// byte, so that its offset shows whether the command read from it.
class LauncherStreams {
 public:
  Result<> Open() {
    if (!input_ || !output_) return FailErrno("cannot create a file in memory");
    TRY(WriteAll(input_.get(), "\n"));
    lseek(input_.get(), 0, SEEK_SET);
    fcntl(output_.get(), F_SETFL, O_APPEND);
    dup2(input_.get(), STDIN_FILENO);
    dup2(output_.get(), STDOUT_FILENO);
    return {};
  }

  void Fill(records::RunnerReport& report, Recorder& recorder) const {
    constexpr size_t kMaxOutputBytes = 1 << 20;
    lseek(output_.get(), 0, SEEK_SET);
    const Result<std::string> output = ReadAll(output_.get(), kMaxOutputBytes);
    report.set_standard_output(output.value_or(""));
    if (!output) recorder.MarkUntracked("it prints more than 1 MiB", PlainReason::kMessages);
    if (lseek(input_.get(), 0, SEEK_CUR) != 0)
      recorder.MarkUntracked("it uses one of its caller's streams", PlainReason::kStream);
  }

 private:
  const Fd input_{memfd_create("stdin", MFD_CLOEXEC)};
  const Fd output_{memfd_create("stdout", MFD_CLOEXEC)};
};

[[noreturn]] void Exec(const records::RunnerJob& job) {
  const Strings argv(job.argv().begin(), job.argv().end());
  const Strings environment(job.environment().begin(), job.environment().end());
  // The OOM killer should pick a compiler before it picks a rank of the training job.
  std::ignore = WriteFile("/proc/self/oom_score_adj", "1000");
  TakePlace(job);
  const std::vector<char*> arguments = CStrings(argv);
  const std::vector<char*> variables = CStrings(environment);
  // A shell script can name descriptors 3 to 9. They become copies of the stand-in for standard
  // input, whose offset shows whether the command used one.
  for (int descriptor = 3; job.for_launcher() && descriptor <= 9; ++descriptor)
    dup2(STDIN_FILENO, descriptor);
  TakeLimits(job);
  execve(argv[0].c_str(), arguments.data(), variables.data());
  std::cerr << FailErrno("cannot run " + argv[0]).error().message << '\n';
  _exit(127);
}

// Returns a path to the file by way of a descriptor of this process. LD_PRELOAD cannot hold a path
// with a space, and nothing under /proc counts as an input.
std::string PathOfDescriptor(int fd) {
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd);
}

std::string PreloadPathOf(const std::string& library) {
  return PathOfDescriptor(open(library.c_str(), O_RDONLY | O_CLOEXEC));
}

// Creates the shared log, and has the job's compilers use it. Returns null if the job has none.
SharedLog* AddSharedLog(records::RunnerJob& job) {
  if (job.logging_library().empty()) return nullptr;
  // Past this limit, ftruncate() would kill the runner.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(SharedLog))
    return nullptr;
  const int fd = memfd_create("calls", MFD_CLOEXEC);
  if (ftruncate(fd, sizeof(SharedLog)) != 0) return nullptr;
  void* memory = mmap(nullptr, sizeof(SharedLog), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory == MAP_FAILED) return nullptr;
  job.add_environment("LD_PRELOAD=" + PreloadPathOf(job.logging_library()));
  job.add_environment(std::string(kSharedLogVariable) + "=" + PathOfDescriptor(fd));
  return static_cast<SharedLog*>(memory);
}

Result<Exit> RunPreloaded(records::RunnerJob job, Recorder& recorder) {
  if (job.as_given()) {
    recorder.MarkUntracked(
        "ptrace is not allowed here, and the call writes files of its own choice");
    return Exit{.status = SIGKILL};
  }
  const std::string log = job.scratch() + std::string(kLogSuffix);
  TRY(WriteFile(log, ""));
  recorder.Before(Touch::kRun, job.argv(0));
  const std::string library = PreloadPathOf(job.preload_library());
  const auto callers = std::ranges::find_if(
      *job.mutable_environment(),
      [](const std::string& variable) { return variable.starts_with("LD_PRELOAD="); });
  if (callers == job.mutable_environment()->end()) {
    job.add_environment("LD_PRELOAD=" + library);
  } else {
    callers->append(":" + library);
  }
  job.add_environment(std::string(kScratchVariable) + "=" + job.scratch());
  if (job.for_launcher()) job.add_environment(std::string(kLauncherVariable) + "=1");
  const pid_t child = fork();
  if (child < 0) return FailToStart(job.argv(0), errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Exec(job);
  }
  Exit exit;
  TEMP_FAILURE_RETRY(waitpid(child, &exit.status, 0));
  exit.killed = WIFSIGNALED(exit.status) && WTERMSIG(exit.status) == SIGKILL;
  recorder.Replay(ReadFile(log).value_or(""));
  unlink(log.c_str());
  return exit;
}

Result<> Run(const std::string& report_path) {
  records::RunnerJob job;
  lseek(STDIN_FILENO, 0, SEEK_SET);
  if (!job.ParseFromString(TRY(ReadAll(STDIN_FILENO))) || job.argv().empty()) {
    return Fail(Code::kSystem, "the runner cannot read its job");
  }
  dup2(Fd(open("/dev/null", O_RDONLY | O_CLOEXEC)).get(), STDIN_FILENO);
  if (chdir(job.directory().c_str()) != 0) return FailErrno("cannot enter " + job.directory());

  std::optional<LauncherStreams> streams;
  if (job.for_launcher()) TRY(streams.emplace().Open());
  // The launcher applies its caller's umask to the modes that the command asks for.
  if (job.as_given()) umask(0);
  records::RunnerJob traced = job;
  Recorder recorder(job.scratch(), job.for_launcher(), AddSharedLog(traced));
  recorder.Before(Touch::kStat, job.directory());
  std::optional<Exit> exit = Trace([&] { Exec(traced); }, recorder);
  if (!exit) exit = TRY(RunPreloaded(job, recorder));

  records::RunnerReport report;
  report.set_exit_code(WIFEXITED(exit->status) ? WEXITSTATUS(exit->status)
                                               : 128 + WTERMSIG(exit->status));
  report.set_killed(exit->killed);
  rusage used{};
  getrusage(RUSAGE_CHILDREN, &used);
  report.set_peak_memory(static_cast<uint64_t>(used.ru_maxrss) << 10);
  if (streams) streams->Fill(report, recorder);
  recorder.Fill(report);
  return WriteFile(report_path, report.SerializeAsString());
}

}  // namespace
}  // namespace opkiln

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "opkiln-runner is started by opkilnd, not by hand\n";
    return 2;
  }
  // No compiler may outlive the daemon. When the daemon dies, this process gets SIGTERM and kills
  // its process group, which holds the compilers.
  std::signal(SIGTERM, [](int) { kill(0, SIGKILL); });
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (opkiln::ParseInteger<pid_t>(argv[2]) != getppid()) return 1;

  const opkiln::Result<> done = opkiln::Run(argv[1]);
  if (!done) std::cerr << done.error().message << '\n';
  if (done) return 0;
  return done.error().code == opkiln::Code::kNoProcesses ? opkiln::kExitNoProcesses : 1;
}
