#include "daemon/exec/harvest.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "common/base/files.h"
#include "daemon/base/secrets.h"
#include "daemon/exec/wrapper_scripts.h"
#include "daemon/inputs/traced_inputs.h"
#include "daemon/store/layout.h"
#include "daemon/tracer/redirects.h"

namespace opkiln {
namespace {

// Whether a line of the log has one of the phrases. Indented lines quote source, and are skipped.
bool ToolSays(std::string_view log, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(Split(log, "\n"), [&](std::string_view line) {
    const auto has = [&](std::string_view phrase) { return line.contains(phrase); };
    return !line.starts_with(' ') && std::ranges::any_of(phrases, has);
  });
}

// Whether the command failed on a full disk. A tool removes its partial output, so the disk may
// have some room again by now, and the log is checked too.
bool RanOutOfSpace(const ProcessResult& process) {
  constexpr uint64_t kLargestOutput = uint64_t{2} << 30;
  if (process.report.exit_code() == 0) return false;
  if (process.scratch.IsFull()) return true;
  // A command that writes outside the store may be speaking of another disk.
  return process.report.wrote().empty() && (ToolSays(process.log, {"Disk quota exceeded"}) ||
                                            (process.scratch.FreeBytes() < kLargestOutput &&
                                             ToolSays(process.log, {"No space left on device"})));
}

// Makes a large shared library that the link names with -l count by its symbols alone, since the
// linker does not read its code.
void CountBySymbols(const Action& link, records::Access& access) {
  constexpr int64_t kLarge = 8 << 20;
  const std::string_view name = BaseName(access.path());
  if (access.use() != records::USE_READ || !name.starts_with("lib") || !name.ends_with(".so") ||
      FileIdentity::FromBytes(access.identity()).size < kLarge) {
    return;
  }
  const std::string flag = "-l" + std::string(name.substr(3, name.size() - 6));
  if (std::ranges::contains(link.argv, flag, &Arg::text)) access.set_use(records::USE_SYMBOLS);
}

enum class Left : uint8_t { kNothing, kAsBefore, kWritten };

Left WhatIsLeft(const std::string& name, const Scratch& scratch) {
  const std::string path = Absolute(name, scratch.folder());
  if (name.empty() || access(path.c_str(), F_OK) != 0) return Left::kNothing;
  return ReadFile(path, kEarlierOutput.size()) == kEarlierOutput ? Left::kAsBefore : Left::kWritten;
}

// Describes an effect of a rewritten launcher call that depends on its outputs' paths. Returns an
// empty string if there is none.
std::string WhatTheRewriteChanged(const Action& action, const ProcessResult& process) {
  if (!process.report.written().empty())
    return "it also writes " + process.report.written(0).effect().path();
  for (const records::Access& access : process.report.accesses()) {
    if (access.opener() == records::OPENER_KERNEL && !action.is_gpu_compiler() &&
        MayActOnArguments(access.path()))
      return access.path() + " may act on the path of its output";
  }
  for (const std::string& name : ListFolder(process.scratch.folder())) {
    // hipcc leaves empty folders in TMPDIR.
    if (rmdir(Absolute(name, process.scratch.folder()).c_str()) == 0) continue;
    if (!std::ranges::contains(action.outputs, name) && !name.ends_with(".gch"))
      return "it also writes " + name;
  }
  if ((process.report.exit_code() == 0) !=
      (WhatIsLeft(action.main_output(), process.scratch) == Left::kWritten))
    return "its exit status does not tell whether it wrote its output";
  // An output can hold its own path, for example with clang's flags that record the command line.
  const std::string output = Absolute(action.main_output(), process.scratch.folder());
  if (ReadFile(output).value_or("").contains(output)) return "its output holds its own path";
  const std::string printed = process.log + process.report.standard_output();
  return printed.contains(process.scratch.folder() + "/object.")
             ? "it prints the path of its output"
             : "";
}

// Whether the file is one of clang's precompiled headers or modules. Those record when their inputs
// were modified, which no manifest does, and clang refuses them after a touch.
bool IsOfClangsAst(const std::string& path) {
  std::array<char, 4> magic{};
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && read(file.get(), magic.data(), magic.size()) == 4 &&
         magic == std::array{'C', 'P', 'C', 'H'};
}

// Fails if a launcher call did something that replaying its run would not reproduce.
Result<> CheckReplayable(const Action& action, const ProcessResult& process,
                         const Secrets& secrets) {
  const records::RunnerReport& report = process.report;
  const std::string printed = process.log + report.standard_output();
  if (!report.wrote().empty())
    return RunsPlainly(PlainReason::kUntraced,
                       "ptrace is not allowed here, and it also writes " + report.wrote());
  if (!process.log_is_whole)
    return RunsPlainly(PlainReason::kMessages, "it prints more than 1 MiB");
  if (secrets.Conceal(printed) != printed)
    return RunsPlainly(PlainReason::kMessages, "it prints a secret");
  if (printed.contains(kStandInPrefix))
    return RunsPlainly(PlainReason::kMessages, "it prints the real path of an output");
  for (const records::WrittenFile& written : report.written()) {
    if (!written.effect().removed() &&
        IsOfClangsAst(Absolute(written.stand_in(), process.scratch.folder())))
      return RunsPlainly(PlainReason::kUntraced,
                         written.effect().path() + " holds the times of its inputs");
  }
  if (!action.as_given && IsOfClangsAst(Absolute(action.main_output(), process.scratch.folder())))
    return RunsPlainly(PlainReason::kUntraced, "its output holds the times of its inputs");
  const auto is_removal = [](const auto& written) { return written.effect().removed(); };
  if (action.as_given && report.exit_code() == 0 &&
      std::ranges::all_of(report.written(), is_removal))
    return RunsPlainly(PlainReason::kNoOutput, "it writes no file");
  return {};
}

// Sets `untracked` if the launcher cannot serve its call from this result.
void CheckForLauncher(const Action& action, const ProcessResult& process, const Secrets& secrets,
                      ActionResult& result) {
  if (const Result<> replayable = CheckReplayable(action, process, secrets); !replayable) {
    const PlainCause cause = PlainCause::Of(replayable.error().message);
    result.untracked = cause.detail;
    result.plain_reason = cause.reason;
  } else if (!action.as_given) {
    result.untracked = WhatTheRewriteChanged(action, process);
    result.must_run_as_given = !result.untracked.empty();
  }
}

// Stores the files that a call which ran as given has left in their stand-ins.
Result<> StoreEffects(const ProcessResult& process, Blobs& blobs, ActionResult& result) {
  records::Run& run = result.run;
  for (const records::WrittenFile& written : process.report.written()) {
    *run.add_effects() = written.effect();
    if (written.effect().removed()) continue;
    const records::Blob blob = TRY(blobs.Add(Absolute(written.stand_in(), process.scratch.folder()),
                                             "output", /*served=*/false, result.pins));
    *(run.has_output() ? run.add_more_outputs() : run.mutable_output()) = blob;
  }
  return {};
}

Result<> StoreOutputs(const Action& action, ProcessResult& process, Blobs& blobs,
                      ActionResult& result) {
  const auto add = [&](const std::string& name) {
    return blobs.Add(Absolute(name, process.scratch.folder()), name,
                     /*served=*/action.kind == Action::Kind::kLink, result.pins);
  };
  for (const std::string& name : action.outputs) {
    const bool is_main = name == action.main_output();
    const Left left = WhatIsLeft(name, process.scratch);
    if (left == Left::kWritten && (result.exit_code == 0 || !is_main)) {
      *(is_main ? result.run.mutable_output() : result.run.add_more_outputs()) = TRY(add(name));
    } else if (is_main && result.exit_code == 0) {
      result.exit_code = 1;
      process.log +=
          fmt::format("error: {} wrote no {}; check the flags\n", action.argv[0].text, name);
    }
    if (result.exit_code != 0 && left == Left::kNothing) result.removed.push_back(name);
  }
  return {};
}

TracedInputs Trace(const Action& action, records::RunnerReport& report,
                   const Environment& environment, const Store& store, Inputs& inputs) {
  // The linker follows the symlinks to its objects into the store. Those accesses are dropped: the
  // objects are in the key, and evicting them must not invalidate the library.
  auto& accesses = *report.mutable_accesses();
  const auto in_store = [&](const auto& access) {
    return IsStorePath(access.path(), store.folder());
  };
  accesses.erase(std::remove_if(accesses.begin(), accesses.end(), in_store), accesses.end());
  if (action.kind == Action::Kind::kLink) {
    for (records::Access& access : accesses) CountBySymbols(action, access);
  }
  const CommandKind kind = action.kind == Action::Kind::kPythonProbe ? CommandKind::kPython
                           : action.kind == Action::Kind::kLink      ? CommandKind::kLink
                                                                     : CommandKind::kCompiler;
  return RecordInputs(report, environment, kind, inputs);
}

}  // namespace

// Without ptrace, only a driver's or a shell's words tell of a killed child.
bool WasKilled(const ProcessResult& process) {
  return process.report.exit_code() != 0 && !process.report.stopped() &&
         (process.report.killed() || std::ranges::contains(Split(process.log, "\n"), "Killed") ||
          ToolSays(process.log, {"Killed signal terminated", "unable to execute command: Killed",
                                 "died due to signal 9", "terminated with signal 9"}));
}

bool CouldNotFork(const ProcessResult& process) {
  // The first is EAGAIN, which g++, clang and bash print. The second is from dash.
  return process.report.exit_code() != 0 && !process.report.stopped() &&
         ToolSays(process.log, {": Resource temporarily unavailable", ": Cannot fork"});
}

Result<ActionResult> Harvest(const Action& action, ProcessResult process,
                             const Environment& environment, Store& store, Inputs& inputs,
                             EnvironmentUses& environments) {
  if (RanOutOfSpace(process)) return Fail(Code::kNoSpace, action.label + " ran out of space");
  ActionResult result{.source = ActionResult::Source::kRan,
                      .exit_code = process.report.exit_code(),
                      .memory = process.report.peak_memory()};
  TracedInputs traced = Trace(action, process.report, environment, store, inputs);
  const std::string given = action.CommandLine() + " " + Join(Assignments(action.environment), " ");
  if (action.kind != Action::Kind::kPythonProbe &&
      !environments.Record(environment, given, traced.environment) && traced.changed.empty()) {
    traced.changed = "one of the compiler's programs";
  }

  // A script may print the variables that it reads.
  Environment read = action.environment;
  for (const records::Variable& variable : traced.environment.variables())
    read.emplace(variable.name(), Get(environment, variable.name()));
  Secrets secrets;
  secrets.AddFrom(read);
  for (const Arg& arg : action.argv) {
    secrets.AddFrom(arg.text);
    if (!arg.text.starts_with('@')) continue;
    const std::string flags =
        ReadFile(Absolute(arg.text.substr(1), action.directory), 1 << 20).value_or("");
    for (const std::string_view flag : Split(flags, " \t\r\n")) secrets.AddFrom(flag);
  }
  result.untracked = std::move(traced.untracked);
  result.plain_reason = static_cast<PlainReason>(process.report.plain_reason());
  if (action.for_launcher && !action.is_probe() && result.untracked.empty())
    CheckForLauncher(action, process, secrets, result);
  TRY(action.as_given ? StoreEffects(process, store.blobs(), result)
                      : StoreOutputs(action, process, store.blobs(), result));

  result.run.set_revision(kRunRevision);
  result.run.set_manifest(traced.manifest);
  result.pins.push_back(store.PinManifest(traced.manifest));
  result.run.mutable_searches()->Swap(&traced.searches);
  result.run.mutable_environment()->Swap(&traced.environment);
  result.run.set_log(secrets.Conceal(std::move(process.log)));
  result.run.set_standard_output(secrets.Conceal(process.report.standard_output()));
  *result.run.mutable_roots() = action.paths.ToRecords();
  *result.run.mutable_builder_roots() = result.run.roots();
  result.changed = std::move(traced.changed);
  return result;
}

}  // namespace opkiln
