#include "daemon/toolchain/invocation.h"

#include <algorithm>
#include <string_view>

#include "common/base/files.h"
#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {
namespace {

std::unexpected<Error> Uncacheable(const std::string& reason) {
  return Fail(Code::kUncacheable, "not cached: " + reason);
}

bool PreventsCaching(const Option& option, const Invocation& call) {
  if (option.meaning == Meaning::kLanguage) {
    // g++ applies -x only to the sources after it, and the planned command has the source last.
    return option.value.contains("header") ||
           (call.dialect == Dialect::kGnu && !call.source.empty());
  }
  return option.Has(Trait::kMakesNoObject) || HasOrForwards(option, Trait::kUsesOutputName);
}

std::string WithExtension(std::string_view path, std::string_view extension) {
  const size_t dot = BaseName(path).rfind('.');
  if (dot != std::string_view::npos) path.remove_suffix(BaseName(path).size() - dot);
  return std::string(path).append(extension);
}

}  // namespace

Result<Invocation> ParseInvocation(const Strings& argv) {
  const auto unfit = [](const std::string& arg) {
    return Trim(arg).empty() || arg.contains('\0') || arg.size() > kMaxFlagBytes;
  };
  if (argv.empty() || !argv[0].starts_with('/') || argv.size() > kMaxFlags ||
      std::ranges::any_of(argv, unfit)) {
    return Uncacheable("it needs a compiler's absolute path, and arguments within the limits");
  }
  Invocation call{.compiler = argv[0],
                  .dialect = BaseName(argv[0]) == "nvcc" ? Dialect::kNvcc : Dialect::kGnu};
  bool compiles = false;
  bool wants_dependencies = false;
  bool names_target = false;
  for (Option& option : TRY(ParseOptions({argv.begin() + 1, argv.end()}, call.dialect))) {
    if (option.meaning == Meaning::kOutput) {
      call.output = option.value;
    } else if (PreventsCaching(option, call)) {
      return Uncacheable("it has " + option.name);
    } else if (option.meaning == Meaning::kCompile) {
      compiles = true;
    } else if (option.meaning == Meaning::kCompileRelocatable) {
      compiles = true;
      call.options.push_back(Recognize("-rdc=true", Dialect::kNvcc));
    } else if (option.Has(Trait::kNamesDependencyFile)) {
      call.dependency_output = option.value;
    } else if (!option.name.starts_with('-')) {
      if (!call.source.empty() || LanguageOf(option.name) == Language::kUnknown)
        return Uncacheable("cannot tell its source");
      call.source = option.name;
    } else {
      names_target = names_target || option.Has(Trait::kNamesDependencyTarget);
      wants_dependencies = wants_dependencies || option.Has(Trait::kAsksForDependencies);
      call.options.push_back(std::move(option));
    }
  }
  if (call.output.empty()) call.output = WithExtension(BaseName(call.source), ".o");
  if (!compiles || call.source.empty() || call.output == "-" || call.output.starts_with("/dev/") ||
      call.dependency_output == "-" || (!wants_dependencies && !call.dependency_output.empty())) {
    return Uncacheable("it does not compile one source to a file");
  }
  if (wants_dependencies && call.dependency_output.empty())
    call.dependency_output = WithExtension(call.output, ".d");
  if (wants_dependencies && !names_target) {
    call.options.push_back(Recognize(call.dialect == Dialect::kNvcc ? "-MT" : "-MQ", call.dialect));
    call.options.back().value = call.output;
  }
  return call;
}

Action PlanInvocation(const Invocation& invocation, Action action) {
  action.kind = Action::Kind::kCompile;
  action.label = "compiling " + std::string(BaseName(invocation.source));
  action.source = Absolute(invocation.source, action.directory);
  action.uses_shell = invocation.dialect == Dialect::kNvcc;
  action.for_launcher = true;
  action.Add({invocation.compiler});
  for (const Option& option : invocation.options) {
    action.is_large =
        action.is_large || option.value.contains("torch") || option.value.contains("cutlass");
    for (const std::string& flag : Render({option}))
      action.argv.push_back(option.meaning == Meaning::kThreads ? Arg::Unkeyed(flag) : Arg(flag));
  }
  if (!invocation.dependency_output.empty()) {
    action.outputs.emplace_back("object.d");
    action.argv.insert(action.argv.end(), {"-MF", Arg::Output(action.outputs.back())});
  }
  AddCompile(action, Arg::Path(invocation.source), "object.o");
  return action;
}

Action PlanDeviceOnly(Invocation invocation, const CudaCode& code, Action base) {
  TakeCudaCodes(invocation.options, {});
  Take(invocation.options, Meaning::kDependencies);
  invocation.dependency_output.clear();
  invocation.options.push_back(Recognize(code.flag(), Dialect::kNvcc));
  Action action = PlanInvocation(invocation, std::move(base));
  action.label = "trying " + code.name();
  action.source.clear();
  SetMode(action, code.ptx ? "-ptx" : "-cubin");
  return action;
}

}  // namespace opkiln
