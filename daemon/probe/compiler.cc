#include "daemon/probe/compiler.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/files.h"
#include "daemon/base/bounded_log.h"
#include "daemon/inputs/searches.h"
#include "daemon/probe/node.h"

namespace opkiln {
namespace {

std::string_view Macro(std::string_view report, const std::string& name) {
  return After(report, "#define " + name + " ");
}

// Returns the machine's name as a target triple spells it.
std::string TripleMachine(const std::string& machine) {
  return machine == "ppc64le" ? "powerpc64le" : machine;
}

Result<Compiler> Inspect(const Strings& command, const ProbeContext& context) {
  Action action = ToolProbe(command, context);
  action.Add({"-x", "c++", "-E", "-dM", "-v", "/dev/null"});
  const ProbeOutput output = TRY(context.run(action));
  if (!output.ok) {
    return Fail(Code::kToolchain,
                fmt::format("{} does not work as a C++ compiler: {}. Install g++, "
                            "or set CXX to another compiler",
                            command[0], FirstDiagnostic(output.log)));
  }
  Compiler compiler = ParseCompilerReport(output.log);
  compiler.command = command;
  return compiler;
}

}  // namespace

Result<Strings> ResolveCommand(std::string_view command, std::string_view origin,
                               const ProbeContext& context) {
  Strings words;
  if (command.starts_with('/') && context.fs.IsProgram(command)) {
    words.emplace_back(command);  // A path with spaces.
  } else {
    Append(words, Split(command, " \t"));
  }
  // ccache and sccache are dropped, since they would hide the compiler's file calls from the
  // tracer.
  while (words.size() > 1 &&
         std::ranges::contains(Split("ccache sccache", " "), BaseName(words[0]))) {
    words.erase(words.begin());
  }
  if (words.empty())
    return Fail(Code::kInvalid, fmt::format("{} is blank; name a compiler", origin));
  const std::string program = words[0].contains('/')
                                  ? Absolute(words[0], "/")
                                  : FindOnPath(words[0], context.environment, context.fs);
  if (program.empty() || !context.fs.IsProgram(program)) {
    return Fail(Code::kToolchain,
                fmt::format("{} names the compiler '{}', and there is no such program{}. Install "
                            "it, or set {} to one that exists",
                            origin, words[0],
                            program.empty()
                                ? " on PATH (" + std::string(Get(context.environment, "PATH")) + ")"
                                : "",
                            origin));
  }
  words[0] = program;
  return words;
}

Action ToolProbe(const Strings& command, const ProbeContext& context, const Environment& more) {
  Action action{.label = "probing " + std::string(BaseName(command[0])),
                .environment = CompilerVariables(context.environment)};
  action.environment.insert(more.begin(), more.end());
  action.Add(command);
  return action;
}

std::string FirstDiagnostic(std::string_view log) {
  constexpr size_t kMaxLength = 500;
  const auto lines = Split(log, "\n");
  for (const std::string_view line : lines) {
    if (IsErrorLine(line)) return std::string(Trim(line).substr(0, kMaxLength));
  }
  return lines.empty() ? "it printed nothing" : std::string(Trim(lines[0]).substr(0, kMaxLength));
}

// Each macro that this reads must also be listed in RedactCompilerReport().
Compiler ParseCompilerReport(std::string_view report) {
  const auto defined = [&](const std::string& name) { return !Macro(report, name).empty(); };
  const auto version = [&](const std::string& first, const std::string& second) {
    return Version(fmt::format("{}.{}", Macro(report, first), Macro(report, second)));
  };
  Compiler compiler;
  if (defined("__clang__")) {
    compiler.family = Compiler::Family::kClang;
    compiler.version = version("__clang_major__", "__clang_minor__");
  } else if (defined("__GNUC__") && !defined("__INTEL_COMPILER") && !defined("__NVCOMPILER")) {
    compiler.family = Compiler::Family::kGcc;
    compiler.version = version("__GNUC__", "__GNUC_MINOR__");
  }
  if (defined("__x86_64__")) compiler.machine = "x86_64";
  if (defined("__aarch64__")) compiler.machine = "aarch64";
  if (defined("__powerpc64__")) compiler.machine = "ppc64le";

  bool in_search_list = false;
  for (const std::string_view line : Split(report, "\n")) {
    if (in_search_list && line.starts_with(" /"))
      compiler.include_dirs.push_back(Absolute(Trim(line), "/"));
    if (!line.starts_with(' ')) in_search_list = line.starts_with("#include <...>");
  }
  for (const auto folder : Split(After(report, "\nLIBRARY_PATH="), ":")) {
    if (folder.starts_with('/')) compiler.library_dirs.push_back(Absolute(folder, "/"));
  }
  return compiler;
}

std::string RedactCompilerReport(std::string_view report) {
  constexpr std::string_view kMacros =
      "__clang__ __clang_major__ __clang_minor__ __GNUC__ __GNUC_MINOR__ __INTEL_COMPILER "
      "__NVCOMPILER __x86_64__ __aarch64__ __powerpc64__";
  std::string kept = "\n";
  for (const std::string_view name : Split(kMacros, " ")) {
    if (const std::string_view value = Macro(report, std::string(name)); !value.empty())
      kept += fmt::format("#define {} {}\n", name, value);
  }
  const Compiler compiler = ParseCompilerReport(report);
  kept += "#include <...>\n";
  for (const std::string& folder : compiler.include_dirs) kept += " " + folder + "\n";
  return kept + "LIBRARY_PATH=" + Join(compiler.library_dirs, ":") + "\n";
}

Result<Compiler> InspectCompiler(std::string_view command, std::string_view origin,
                                 const std::string& machine, const ProbeContext& context) {
  Strings words = TRY(ResolveCommand(command, origin, context));
  Compiler compiler = TRY(Inspect(words, context));
  const auto fits = [&] { return compiler.machine.empty() || compiler.machine == machine; };
  if (!fits() && compiler.family == Compiler::Family::kClang) {
    words.push_back("--target=" + TripleMachine(machine) + "-linux-gnu");
    compiler = TRY(Inspect(words, context));
  }
  if (fits()) return compiler;
  return Fail(Code::kToolchain,
              fmt::format("{} builds for {}, and the target is {}. Install a cross compiler (apt: "
                          "g++-{}-linux-gnu), and unset {} or set it to that compiler",
                          compiler.Describe(), compiler.machine, machine,
                          machine == "x86_64" ? "x86-64" : TripleMachine(machine), origin));
}

Result<Compiler> FindCxx(const std::string& machine, const ProbeContext& context) {
  if (const auto named = Trim(Get(context.environment, "CXX")); !named.empty()) {
    return InspectCompiler(named, "CXX", machine, context);
  }
  Strings names;
  if (machine != LocalCpu().machine()) {
    names = {TripleMachine(machine) + "-linux-gnu-g++",
             TripleMachine(machine) + "-conda-linux-gnu-g++"};
  }
  Append(names, {"c++", "g++", "clang++"});
  for (const std::string& name : names) {
    const std::string program = FindOnPath(name, context.environment, context.fs);
    if (!program.empty()) return InspectCompiler(program, "CXX", machine, context);
  }
  return Fail(Code::kToolchain,
              fmt::format("found no C++ compiler: none of {} is on PATH ({}). Install g++ (apt), "
                          "gcc-c++ (dnf) or cxx-compiler (conda), or set CXX",
                          Join(names, ", "), Get(context.environment, "PATH")));
}

Result<int> CxxStandardWith(const Compiler& compiler, const Strings& flags,
                            const ProbeContext& context) {
  Action action = ToolProbe(compiler.command, context);
  action.Add(flags);
  action.Add({"-x", "c++", "-E", "-dM", "/dev/null"});
  const ProbeOutput output = TRY(context.run(action));
  return output.ok ? Version(Macro(output.log, "__cplusplus")).first() : 0;
}

Result<CpuFlags> ProbeCpuFlags(const Strings& command, const Environment& variables,
                               const v1::Cpu& cpu, const ProbeContext& context) {
  Result<> status;
  CpuFlags flags = FlagsForCpu(cpu, [&](const Strings& candidates) {
    Action action = ToolProbe(command, context, variables);
    action.Add(candidates);
    action.Add({"-fsyntax-only", "/dev/null"});
    const Result<ProbeOutput> output = context.run(action);
    if (!output) status = std::unexpected(output.error());
    // On some machines, clang only warns of a CPU that it does not know.
    return output && output->ok && !output->log.contains("not a recognized");
  });
  TRY(status);
  return flags;
}

}  // namespace opkiln
