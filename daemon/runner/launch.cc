#include "daemon/runner/launch.h"

#include <fmt/core.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "client/support/files.h"
#include "client/support/process.h"
#include "daemon/runner/file_calls.h"

namespace opkiln {
namespace {

// Beside the scratch folder, where no name of the action can meet them.
constexpr std::string_view kJobSuffix = ".job";
constexpr std::string_view kReportSuffix = ".report";

}  // namespace

Result<Scratch> Scratch::Create(std::string folder, const Action& action, const Blobs& blobs) {
  RemoveTree(folder);
  TRY(MakeFolders(folder));
  Scratch scratch(std::move(folder));
  for (const auto& [name, text] : action.files) {
    const std::string path = Absolute(name, scratch.folder_);
    TRY(MakeFolders(std::string(DirName(path))));
    TRY(WriteFile(path, text));
  }
  for (const auto& [name, blob] : action.objects) {
    const std::string path = Absolute(name, scratch.folder_);
    if (symlink(blobs.PathOf(blob).c_str(), path.c_str()) != 0) {
      return FailErrno("cannot create " + path);
    }
  }
  return scratch;
}

Scratch::Scratch(std::string folder)
    : folder_(std::move(folder)), handle_(open(folder_.c_str(), O_PATH | O_CLOEXEC)) {}

Scratch::~Scratch() {
  if (!Exists()) return;
  for (const std::string_view suffix :
       {std::string_view(), kJobSuffix, kReportSuffix, kLogSuffix}) {
    RemoveTree(folder_ + std::string(suffix));
  }
}

bool Scratch::Exists() const {
  struct stat info{};
  return handle_ && fstat(handle_.get(), &info) == 0 && info.st_nlink > 0;
}

uint64_t Scratch::FreeBytes() const {
  struct statvfs disk{};
  if (statvfs(folder_.c_str(), &disk) != 0 || disk.f_blocks == 0) return UINT64_MAX;
  return disk.f_files > 0 && disk.f_favail == 0 ? 0 : disk.f_bavail * disk.f_frsize;
}

Result<Launched> Launch(const Action& action, const Environment& environment,
                        const Scratch& scratch, const Package& package, const Placement& placement,
                        std::chrono::seconds timeout, std::function<bool()> cancelled) {
  records::RunnerJob job;
  const bool in_scratch = action.directory.empty();
  for (const Arg& arg : action.argv) {
    job.add_argv(arg.in_scratch && !in_scratch ? Absolute(arg.text, scratch.folder()) : arg.text);
  }
  Environment variables = action.environment;
  // A compiler may be a script that goes through the launcher.
  variables["OPKILN_DISABLE"] = "1";
  variables["TMPDIR"] = scratch.folder();
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
    const Strings folders = PathList(environment, name);
    if (!folders.empty()) variables[name] = Join(folders, ":");
  }
  for (const std::string& assignment : Assignments(variables)) job.add_environment(assignment);
  job.set_directory(in_scratch ? scratch.folder() : action.directory);
  job.set_scratch(scratch.folder());
  job.set_preload_library(package.preload_library());

  job.mutable_cpus()->Assign(placement.cpus.begin(), placement.cpus.end());
  job.set_idle(placement.idle);
  job.set_nice(placement.nice);
  const std::string job_path = scratch.folder() + std::string(kJobSuffix);
  const std::string report_path = scratch.folder() + std::string(kReportSuffix);
  TRY(WriteFile(job_path, job.SerializeAsString()));
  Finished finished = TRY(RunCommand({
      .argv = {package.runner(), job_path, report_path, std::to_string(getpid())},
      .timeout = timeout,
      .cancelled = std::move(cancelled),
  }));
  if (finished.timed_out) {
    return Fail(Code::kCompile,
                fmt::format("{} did not finish in {} s and was stopped. If it needs longer, raise "
                            "OPKILN_COMPILE_TIMEOUT and run `opkiln stop`",
                            action.label, timeout.count()));
  }
  Launched launched{.log = std::move(finished.output)};
  if (WIFSIGNALED(finished.status)) {
    launched.report.set_exit_code(128 + WTERMSIG(finished.status));
    launched.report.set_killed(true);
  } else if (finished.status != 0) {
    return Fail(scratch.IsFull() ? Code::kNoSpace : Code::kSystem, std::string(Trim(launched.log)));
  } else if (!launched.report.ParseFromString(TRY(ReadFile(report_path)))) {
    return Fail(Code::kSystem, "cannot read " + report_path);
  }
  return launched;
}

}  // namespace opkiln
