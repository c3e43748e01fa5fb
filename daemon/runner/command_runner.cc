#include "daemon/runner/command_runner.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/base/files.h"
#include "common/base/process.h"
#include "daemon/base/bounded_log.h"
#include "daemon/tracer/tracer.h"

namespace opkiln {
namespace {

constexpr size_t kMaxLogBytes = 1 << 20;

}  // namespace

Result<ProcessResult> TracingRunner::Run(const Action& action, Scratch scratch,
                                         const RunOptions& options) {
  records::RunnerJob job;
  const bool in_scratch = action.directory.empty();
  for (const Arg& arg : action.argv) {
    job.add_argv(arg.in_scratch() && !in_scratch ? Absolute(arg.text, scratch.folder()) : arg.text);
  }
  Environment variables = action.environment;
  variables.insert(options.inherited.begin(), options.inherited.end());
  // opkiln reads the messages of its own commands, so they must not be translated.
  if (!action.for_launcher || action.is_probe()) variables["LANGUAGE"] = "C";
  // A compiler may be a script that goes through the launcher.
  variables["OPKILN_DISABLE"] = "1";
  variables["TMPDIR"] = scratch.folder();
  // gcc asks its standard input for the terminal's width, unless this variable says it.
  if (options.terminal && options.terminal->input_columns() > 0 && action.runs_gcc())
    variables.emplace("COLUMNS", std::to_string(options.terminal->input_columns()));
  for (const char* name : {"PATH", "LD_LIBRARY_PATH"}) {
    variables[name] = Join(PathList(options.inherited, name), ":");
    if (variables[name].empty()) variables.erase(name);
  }
  for (const std::string& assignment : Assignments(variables)) job.add_environment(assignment);
  job.set_directory(in_scratch ? scratch.folder() : action.directory);
  job.set_scratch(scratch.folder());
  job.set_preload_library(package_.preload_library());
  // The logging library would keep calls from a library that the caller preloads.
  if (!action.is_probe() && !variables.contains("LD_PRELOAD"))
    job.set_logging_library(package_.logging_library());

  job.mutable_cpus()->Assign(options.cpus.begin(), options.cpus.end());
  job.set_idle(options.idle);
  job.set_nice(options.nice);
  job.set_for_launcher(action.for_launcher);
  job.set_as_given(action.as_given);
  for (const Limit& limit : options.limits) {
    records::RunnerLimit& entry = *job.add_limits();
    entry.set_resource(limit.resource);
    entry.set_soft(limit.soft);
    entry.set_hard(limit.hard);
  }
  const std::string report_path = scratch.folder() + std::string(kReportSuffix);
  // The job holds the caller's variables, which belong in no file.
  const Fd job_file(memfd_create("job", MFD_CLOEXEC));
  if (!job_file) return FailErrno("cannot create a file in memory");
  TRY(WriteAll(job_file.get(), job.SerializeAsString()));
  BoundedLog log(kMaxLogBytes);
  Result<Finished> ran = RunCommand({
      .argv = {package_.runner(), report_path, std::to_string(getpid())},
      .input = job_file.get(),
      .timeout = timeout_,
      .on_output = [&](std::string_view piece) { log.Add(piece); },
      .terminal_columns = options.terminal.transform(&v1::Terminal::columns),
      .cancelled = options.cancelled,
  });
  if (!scratch.Exists()) return Fail(Code::kUnavailable, "the daemon's folder was removed");
  const Finished finished = TRY(std::move(ran));
  if (finished.timed_out) {
    return Fail(Code::kCompile,
                fmt::format("{} did not finish in {} s and was stopped. If it needs longer, raise "
                            "OPKILN_COMPILE_TIMEOUT and run `opkiln stop`",
                            action.label, timeout_.count()));
  }
  ProcessResult process{
      .scratch = std::move(scratch), .log = log.Text(), .log_is_whole = log.is_whole()};
  if (WIFSIGNALED(finished.status)) {
    process.report.set_exit_code(128 + WTERMSIG(finished.status));
    process.report.set_killed(true);
  } else if (WEXITSTATUS(finished.status) == kExitNoProcesses) {
    return Fail(Code::kNoProcesses, std::string(Trim(process.log)));
  } else if (finished.status != 0) {
    return Fail(process.scratch.IsFull() ? Code::kNoSpace : Code::kSystem,
                std::string(Trim(process.log)));
  } else if (!process.report.ParseFromString(TRY(ReadFile(report_path)))) {
    return Fail(Code::kSystem, "cannot read " + report_path);
  }
  return process;
}

}  // namespace opkiln
