#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>

#include "client/cli/commands.h"
#include "client/rpc/drop_in.h"
#include "client/rpc/progress_display.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/program_names.h"
#include "common/config/config.h"

namespace opkiln {
namespace {

// The signals that `opkiln run` forwards to the job. The job-control signals are left out, so that
// they stop this process too and a shell sees the job stop.
sigset_t PassedSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&signals, number);
  return signals;
}

pid_t ForkBound() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(1);
  return child;
}

// Waits for the job, and forwards the signals that were sent to this process alone. A terminal or
// Slurm signals every process, and the job must not get such a signal twice. To tell the two cases
// apart, this forks an idle bystander: a signal that reaches it too was sent to every process.
int Supervise(pid_t job, const sigset_t& signals) {
  std::array<int, 2> ends{};
  const pid_t bystander = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0 ? ForkBound() : -1;
  if (bystander == 0) {
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(fd);
    while (true) {
      const char number = static_cast<char>(sigwaitinfo(&signals, nullptr));
      std::ignore = write(ends[1], &number, 1);
    }
  }
  int status = 0;
  for (std::string broadcast; waitpid(job, &status, WNOHANG) == 0;) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number <= 0 || number == SIGCHLD) continue;
    pollfd heard{.fd = ends[0], .events = POLLIN, .revents = 0};
    for (char other = 0; bystander > 0 && !broadcast.contains(static_cast<char>(number)) &&
                         poll(&heard, 1, 50) > 0 && read(ends[0], &other, 1) == 1;) {
      broadcast += other;
    }
    // A job in another process group does not get the terminal's signals, so forward them all.
    if (std::erase(broadcast, static_cast<char>(number)) == 0 || getpgid(job) != getpgrp())
      kill(job, number);
  }
  if (bystander > 0 && kill(bystander, SIGKILL) == 0) waitpid(bystander, nullptr, 0);
  return status;
}

int EndLike(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

Result<Environment> VariablesForGpus(const Strings& gpus, const Environment& environment) {
  Strings cuda;
  Strings rocm;
  for (const std::string& gpu : gpus) {
    const size_t digits = std::min(gpu.find_first_not_of("0123456789", 3), gpu.size());
    if (gpu.starts_with("gfx")) {
      rocm.push_back(gpu);
    } else if (gpu.starts_with("sm_") && digits >= 5) {
      cuda.push_back(gpu.substr(3, digits - 4) + "." + gpu.substr(digits - 1));
    } else {
      return Fail(Code::kInvalid, "--gpu is '" + gpu + "'; write it like sm_80 or gfx90a");
    }
  }
  Environment variables;
  if (!rocm.empty()) variables["PYTORCH_ROCM_ARCH"] = Join(rocm, ";");
  if (cuda.empty()) return variables;
  variables["OPKILN_CC_GPUS"] = Join(gpus, ",");
  // Without this variable, torch queries a GPU for its architecture.
  if (Get(environment, "TORCH_CUDA_ARCH_LIST").empty())
    variables["TORCH_CUDA_ARCH_LIST"] = Join(cuda, ";");
  return variables;
}

// Waits for pending uploads, since Slurm kills a daemon that a job step started when that step
// ends.
void FinishUploads(const Package& package, const Config& config) {
  const Result<Client> client = Client::FromConfig(package, config);
  if (!client) return;
  for (const Instance& instance : client->Running())
    std::ignore = client->Query(instance, "Flush", "", /*patient=*/true);
}

}  // namespace

Result<int> RunCommandWithDropIn(const Package& package, const Config& config,
                                 const Strings& command, const Strings& gpus, bool compilers) {
  if (command.empty()) {
    Say("name the job, as in: opkiln run -- python train.py");
    return kUsageError;
  }
  const Environment& environment = config.given();
  if (config.disabled()) {
    const Error error = Become(command);
    Say(error.message);
    return StatusOfUnrunnable(error);
  }
  // A bad setting is reported once here, and not later by every rank.
  TRY(config.Check());
  Environment variables = TRY(VariablesForGpus(gpus, environment));
  std::string marker =
      Absolute("opkiln-run-XXXXXX",
               Get(environment, "TMPDIR").starts_with('/') ? Get(environment, "TMPDIR") : "/tmp");
  variables.merge(DropInVariables(package, config));
  if (compilers) variables["LD_PRELOAD"] = TRY(PreloadForCompilers(package, environment));
  // A build that is up to date starts no compiler, which is no cause for a warning.
  if (!compilers && Fd(mkostemp(marker.data(), O_CLOEXEC))) variables[kMarkerVariable] = marker;

  const sigset_t signals = PassedSignals();
  sigset_t before;
  sigprocmask(SIG_BLOCK, &signals, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t job = ForkBound();
  if (job < 0) return FailErrno("cannot start the job");
  if (job == 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), /*replace=*/1);
    Strings words = command;
    // The library is not in this process.
    if (compilers && (IsCompilerDriver(words[0]) || IsLinker(words[0])))
      words.insert(words.begin(), package.launcher());
    const Error error = Become(words);
    Say(error.message);
    unlink(marker.c_str());
    _exit(StatusOfUnrunnable(error));
  }
  const int status = Supervise(job, signals);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (unlink(marker.c_str()) == 0) {
    Say("no Python process on this node picked up the hook, so no op was served. One that runs in "
        "a "
        "container, with -I or -E, or with its own PYTHONPATH needs `opkiln enable`. A build with "
        "make, ninja or CMake needs `opkiln run --compilers`");
  }
  if (!config.settings().shared.empty()) FinishUploads(package, config);
  return EndLike(status);
}

}  // namespace opkiln
