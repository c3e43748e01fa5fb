#include "daemon/paths/command_paths.h"

#include "daemon/toolchain/gpu_flags.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {

CommandPaths::CommandPaths(const Action& action) : others({action.argv[0].text}) {
  const Dialect dialect = action.is_nvcc() ? Dialect::kNvcc : Dialect::kGnu;
  Strings flags;
  for (size_t i = 1; i < action.argv.size(); ++i) {
    const Arg& arg = action.argv[i];
    if (arg.role == Arg::Role::kSource && !arg.in_scratch()) source = arg.text;
    if (arg.role == Arg::Role::kSource) has_device_code = LanguageOf(arg.text) == Language::kCuda;
    // A blank argument drops the option that it is the value of.
    flags.push_back(arg.in_scratch() || arg.role == Arg::Role::kSource ? "" : arg.text);
  }
  const Result<Options> options = ParseOptions(flags, dialect);
  if (!options) texts.emplace_back("a flag", Join(flags, " "));
  for (const Option& option : options.value_or(Options())) Add(option, dialect);

  for (const auto& [name, value] : action.environment) {
    if (dialect == Dialect::kNvcc && name.starts_with("NVCC_")) {
      for (const Option& option : NvccOptionsIn(action.environment, name)) Add(option, dialect);
    } else if (name == "CPATH" || name.ends_with("_INCLUDE_PATH")) {
      Append(include_dirs, Split(value, ":"));
    } else if (name.ends_with("PATH") || name == "CONDA_BUILD_SYSROOT") {
      Append(others, Split(value, ":"));
    } else if (name != "PWD") {
      texts.emplace_back("the variable " + name, value);
    }
  }
  has_device_line_info = has_device_line_info && (has_device_code || !action.is_nvcc());
}

// NOLINTNEXTLINE(misc-no-recursion): only nvcc's options forward others.
void CommandPaths::Add(const Option& option, Dialect dialect) {
  if (option.Has(Trait::kTurnsDebugInfoOn)) has_debug_info = true;
  if (option.Has(Trait::kTurnsDebugInfoOff)) has_debug_info = false;
  if (option.meaning == Meaning::kLanguage) has_device_code = option.value == "cu";
  if (option.Has(Trait::kDeviceLineInfo)) has_device_line_info = true;
  if (option.Has(Trait::kHidesPaths))
    flag_that_hides_paths = option.name.substr(0, option.name.find('='));
  if (option.Has(Trait::kNamesResponseFile)) has_response_file = true;
  // The outputs of a call that runs as given are searched for their paths afterwards.
  if (option.meaning == Meaning::kOutput) return;
  const std::string& value = option.value;
  const auto paths = [&] {
    return Split(value, dialect == Dialect::kGnu ? "" : value.starts_with('"') ? "\"" : ",");
  };
  if (option.meaning == Meaning::kToHost && dialect == Dialect::kNvcc) {
    const Result<Options> forwarded = ParseOptions(HostFlags(option), Dialect::kGnu);
    if (!forwarded) texts.emplace_back("the flag " + option.name, value);
    for (const Option& flag : forwarded.value_or(Options())) Add(flag, Dialect::kGnu);
  } else if (option.meaning == Meaning::kIncludeDir ||
             option.meaning == Meaning::kSystemIncludeDir) {
    Append(include_dirs, paths());
    if (option.meaning == Meaning::kSystemIncludeDir) Append(system_include_dirs, paths());
  } else if (option.meaning == Meaning::kIncludeFile || option.meaning == Meaning::kLibraryDir ||
             option.meaning == Meaning::kHostCompiler || option.meaning == Meaning::kToolDir ||
             (option.meaning == Meaning::kOtherPath && option.name != "@")) {
    Append(others, paths());
  } else if (option.meaning == Meaning::kPrefixMap) {
    // Compilers differ in which '=' divides the two, so a value with several maps no known folder.
    const size_t equals = value.find('=');
    mapped_prefixes.push_back(value.substr(0, equals));
    if (!option.name.contains("debug") && equals == value.rfind('='))
      macro_prefixes.push_back(mapped_prefixes.back());
    texts.emplace_back("the flag " + option.name, value.substr(equals + 1));
  } else if (option.meaning != Meaning::kDependencies ||
             (option.name == "-MT" && value.find_first_of(" #$") != std::string::npos)) {
    // A dependency file has each path escaped, except for the target of -MT.
    // The description leaves out a macro's value, which may be a secret.
    const std::string text = option.name + (option.separate ? " " : "") + value;
    texts.emplace_back("the flag " + text.substr(0, text.find_first_of("=/")), text);
  }
}

}  // namespace opkiln
