#include "daemon/toolchain/invocation.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "common/base/files.h"
#include "common/base/plain_reason.h"
#include "common/base/program_names.h"
#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {
namespace {

// Include folders with these names hold libraries whose headers take gigabytes to compile.
constexpr std::string_view kLargeLibraries = "torch cutlass composable_kernel";

std::string WithExtension(std::string_view path, std::string_view extension) {
  const size_t dot = BaseName(path).rfind('.');
  if (dot != std::string_view::npos) path.remove_suffix(BaseName(path).size() - dot);
  return std::string(path).append(extension);
}

// Recognize() gives an object or a library no name, and takes any other bare word for an option.
bool IsLinkInput(const Option& option) { return option.name.empty(); }
bool IsOtherFile(const Option& option) {
  return option.meaning == Meaning::kUnknown && !option.name.starts_with('-');
}

bool IsStream(std::string_view output) {
  return output == "-" || (output.starts_with("/dev/") && !output.starts_with("/dev/shm/"));
}

// Fails if the call's point is to print, or if it names one of the caller's streams.
Result<> CheckMakesFiles(const Options& options) {
  const Strings outputs = ValuesOf(options, Meaning::kOutput);
  bool names_output = !outputs.empty();
  std::string preprocesses;
  bool has_input = false;
  for (const Option& option : options) {
    if (HasOrForwards(option, Trait::kOnlyReports))
      return RunsPlainly(PlainReason::kNoOutput, "it has " + option.name);
    if (option.name == "-") return RunsPlainly(PlainReason::kStream, "it reads standard input");
    const bool is_output =
        option.meaning == Meaning::kOutput || option.Has(Trait::kNamesDependencyFile);
    if (is_output && IsStream(option.value))
      return RunsPlainly(PlainReason::kNoOutput, "it writes to " + option.value);
    names_output = names_output || is_output || option.Has(Trait::kUsesOutputName);
    if (option.Has(Trait::kPrintsByDefault)) preprocesses = option.name;
    has_input = has_input || IsLinkInput(option) || IsOtherFile(option) ||
                option.meaning == Meaning::kLibrary;
  }
  if (!preprocesses.empty() && !names_output)
    return RunsPlainly(PlainReason::kNoOutput, "it has " + preprocesses + " and no -o");
  if (!has_input && !names_output) return RunsPlainly(PlainReason::kNoOutput, "it names no file");
  return {};
}

// Fills in the source, the objects and the output of a call that runs as given.
void FindFiles(const Options& options, Invocation& call) {
  for (const Option& option : options) {
    if (option.meaning == Meaning::kOutput) call.output = option.value;
    if (IsLinkInput(option) && !option.value.contains(".so")) call.objects.push_back(option.value);
    // A word of no known language may be the value of an option that opkiln does not know.
    if (IsOtherFile(option) && !IsLinker(call.compiler) &&
        LanguageOf(call.source) == Language::kUnknown)
      call.source = option.name;
  }
}

bool PreventsRewrite(const Option& option, const Invocation& call) {
  if (option.meaning == Meaning::kLanguage) {
    // g++ applies -x only to the sources after it, and the planned command has the source last.
    return option.value.contains("header") ||
           (call.dialect == Dialect::kGnu && !call.source.empty());
  }
  return option.Has(Trait::kMakesNoObject) || HasOrForwards(option, Trait::kUsesOutputName);
}

// Returns the call in the form that opkiln rewrites, or nullopt if it does not have that form.
std::optional<Invocation> Rewritten(const Invocation& given) {
  Invocation call{.compiler = given.compiler,
                  .dialect = given.dialect,
                  .in_response_files = given.in_response_files};
  bool wants_dependencies = false;
  bool names_target = false;
  for (const Option& option : given.options) {
    if (option.meaning == Meaning::kOutput) {
      call.output = option.value;
    } else if (option.meaning == Meaning::kCompileForDevice && call.dialect == Dialect::kNvcc) {
      if (!call.mode.empty()) return std::nullopt;
      call.mode = option.name.substr(option.name.rfind('-'));
    } else if (PreventsRewrite(option, call)) {
      return std::nullopt;
    } else if (option.meaning == Meaning::kCompile ||
               option.meaning == Meaning::kCompileRelocatable) {
      if (!call.mode.empty() && call.mode != "-c") return std::nullopt;
      call.mode = "-c";
      if (option.meaning == Meaning::kCompileRelocatable)
        call.options.push_back(Recognize("-rdc=true", Dialect::kNvcc));
    } else if (option.Has(Trait::kNamesDependencyFile)) {
      call.dependency_output = option.value;
    } else if (!option.name.starts_with('-')) {
      if (!call.source.empty() || LanguageOf(option.name) == Language::kUnknown)
        return std::nullopt;
      call.source = option.name;
    } else {
      names_target = names_target || option.Has(Trait::kNamesDependencyTarget);
      wants_dependencies = wants_dependencies || option.Has(Trait::kAsksForDependencies);
      call.options.push_back(option);
    }
  }
  const auto shapes_outputs = [&](const Option& option) {
    return PreventsRewrite(option, call) || option.meaning == Meaning::kDependencies ||
           !option.name.starts_with('-');
  };
  if (call.mode.empty() || call.source.empty() ||
      (!wants_dependencies && !call.dependency_output.empty()) ||
      std::ranges::any_of(call.in_response_files, shapes_outputs))
    return std::nullopt;
  if (call.output.empty()) {
    // nvcc puts the architecture into the default name of some device outputs.
    if (call.mode != "-c") return std::nullopt;
    call.names_output = false;
    call.output = WithExtension(BaseName(call.source), ".o");
  }
  if (wants_dependencies && call.dependency_output.empty())
    call.dependency_output = WithExtension(call.output, ".d");
  if (wants_dependencies && !names_target) {
    call.options.push_back(Recognize(call.dialect == Dialect::kNvcc ? "-MT" : "-MQ", call.dialect));
    call.options.back().value = call.output;
  }
  return call;
}

}  // namespace

Options Invocation::WithResponseFiles() const {
  Options all = options;
  all.append_range(in_response_files);
  return all;
}

Result<Invocation> ParseInvocation(const Strings& argv, const ReadText& read, bool as_given) {
  const auto unfit = [](const std::string& arg) {
    return Trim(arg).empty() || arg.contains('\0') || arg.size() > kMaxFlagBytes;
  };
  if (argv.empty() || !argv[0].starts_with('/'))
    return RunsPlainly(PlainReason::kArguments, "it needs a compiler's absolute path");
  if (argv.size() > kMaxFlags || std::ranges::any_of(argv, unfit))
    return RunsPlainly(PlainReason::kArguments,
                       "it has a blank argument, or arguments past the limits");
  Invocation call{.compiler = argv[0],
                  .dialect = BaseName(argv[0]) == "nvcc" ? Dialect::kNvcc : Dialect::kGnu,
                  .as_given = true};
  const auto with_reason = [](const Error& error) {
    return RunsPlainly(PlainReason::kArguments, error.message).error();
  };
  call.options =
      TRY(ParseOptions({argv.begin() + 1, argv.end()}, call.dialect).transform_error(with_reason));
  if (read)
    call.in_response_files =
        TRY(OptionsInResponseFiles(call.options, call.dialect, read).transform_error(with_reason));
  const Options all = call.WithResponseFiles();
  TRY(CheckMakesFiles(all));
  if (std::optional<Invocation> rewritten = as_given ? std::nullopt : Rewritten(call))
    return *std::move(rewritten);
  FindFiles(all, call);
  return call;
}

Action PlanInvocation(const Invocation& invocation, Action action) {
  const bool links = invocation.source.empty();
  action.kind = links ? Action::Kind::kLink : Action::Kind::kCompile;
  action.label =
      links ? "linking " +
                  std::string(BaseName(invocation.output.empty() ? "a.out" : invocation.output))
            : "compiling " + std::string(BaseName(invocation.source));
  if (!links) action.source = Absolute(invocation.source, action.directory);
  action.uses_shell = invocation.dialect == Dialect::kNvcc;
  action.for_launcher = true;
  action.as_given = invocation.as_given;
  action.Add({invocation.compiler});
  for (const Option& option : invocation.options) {
    for (const std::string_view library : Split(kLargeLibraries, " "))
      action.is_large = action.is_large || option.value.contains(library);
    for (const std::string& flag : Render({option}))
      action.argv.push_back(option.meaning == Meaning::kThreads ? Arg::Unkeyed(flag) : Arg(flag));
    if (IsOtherFile(option) && option.name == invocation.source)
      action.argv.back() = {option.name, Arg::Type::kPath, Arg::Role::kSource};
  }
  if (invocation.as_given) return action;
  if (!invocation.dependency_output.empty()) {
    action.outputs.emplace_back("object.d");
    action.argv.insert(action.argv.end(), {"-MF", Arg::Output(action.outputs.back())});
  }
  const std::string extension = invocation.mode == "-c" ? "o" : invocation.mode.substr(1);
  AddCompile(action, Arg::Path(invocation.source), "object." + extension);
  SetMode(action, invocation.mode);
  return action;
}

Action PlanDeviceOnly(Invocation invocation, const CudaCode& code, Action base) {
  TakeCudaCodes(invocation.options, {});
  Take(invocation.options, Meaning::kDependencies);
  invocation.dependency_output.clear();
  invocation.options.push_back(Recognize(code.flag(), Dialect::kNvcc));
  invocation.mode = code.ptx ? "-ptx" : "-cubin";
  Action action = PlanInvocation(invocation, std::move(base));
  action.label = "trying " + code.name();
  action.source.clear();
  return action;
}

}  // namespace opkiln
