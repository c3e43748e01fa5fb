#include "daemon/pch/precompile.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "common/base/files.h"
#include "daemon/paths/roots.h"
#include "daemon/pch/header_flags.h"
#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/op_rules.h"
#include "daemon/toolchain/options.h"

namespace opkiln {
namespace {

// Whether the folder holds torch's, Python's or CUDA's headers. A setup.py names those by -I, just
// as it names the op's own folders.
bool IsFolderOfTorchs(const std::string& folder, const TextOf& text_of) {
  return std::ranges::any_of(
      Split("torch/extension.h torch/all.h Python.h cuda_runtime.h", " "),
      [&](std::string_view header) { return text_of(Absolute(header, folder)).has_value(); });
}

// Translates an empty source under the header's flags, to IR that no pass has touched.
Action EmptySource(Action make) {
  std::erase_if(make.argv, [](const Arg& arg) { return arg.role == Arg::Role::kLanguage; });
  make.kind = Action::Kind::kCompile;
  make.label = "checking torch's precompiled headers";
  make.files["empty.cc"] = "";
  make.is_large = true;
  AppendFlags(make, {"-g0", "-Wno-error", "-emit-llvm", "-Xclang", "-disable-llvm-passes"});
  SetMode(make, "-S");
  SetSource(make, Arg::Input("empty.cc"));
  SetMainOutput(make, "empty.ll");
  return make;
}

}  // namespace

std::optional<PchPlan> PlanHeader(const Action& compile, const TextOf& text_of) {
  if (compile.tool != Action::Tool::kGcc && compile.tool != Action::Tool::kClang)
    return std::nullopt;
  const Arg& input = SourceOf(compile);
  if (LanguageOf(input.text) != Language::kCxx || compile.files.size() > 1) return std::nullopt;
  Result<Options> options = ParseOptions(FlagsOf(compile), Dialect::kGnu);
  if (!options || !AllowHeader(*options, compile.tool)) return std::nullopt;
  // The launcher must give the same bytes as the plain compiler, debug information included.
  if (compile.for_launcher && HeaderChangesDebugInfo(*options, compile.tool)) return std::nullopt;

  const auto full = [&](const std::string& path) { return Absolute(path, compile.directory); };
  const TextOf text_at = [&](const std::string& path) { return text_of(full(path)); };
  Strings own_dirs = ValuesOf(*options, Meaning::kIncludeDir);
  std::erase_if(own_dirs, [&](const auto& dir) { return IsFolderOfTorchs(full(dir), text_of); });
  const std::optional<std::string> source =
      input.in_scratch() ? compile.files.at(input.text) : text_at(input.text);
  const std::optional<Prefix> prefix =
      FindPrefix(source.value_or(""), input.in_scratch() ? "" : std::string(DirName(input.text)),
                 own_dirs, text_at);
  const auto is_relative = [](const std::string& path) { return !path.starts_with('/'); };
  // The header is made in a scratch folder, where relative paths to the op's headers do not
  // resolve.
  if (!prefix || (prefix->has_own_headers && ((!input.in_scratch() && is_relative(input.text)) ||
                                              std::ranges::any_of(own_dirs, is_relative))))
    return std::nullopt;

  std::erase_if(*options, [&](const Option& option) {
    if (option.meaning == Meaning::kIncludeDir)
      return !prefix->has_own_headers && std::ranges::contains(own_dirs, option.value);
    return option.meaning == Meaning::kDependencies ||
           (option.meaning == Meaning::kMacro && option.value.starts_with("TORCH_EXTENSION_NAME="));
  });
  Strings command = {compile.argv[0].text};
  Append(command, Render(*options));
  Action make = HeaderAction(compile.tool, command, prefix->text);
  make.environment = compile.environment;
  make.hardware = compile.hardware;
  InheritRoots(make, compile);
  return PchPlan{std::move(make), prefix->is_common, prefix->is_generated};
}

Action HeaderAction(Action::Tool tool, const Strings& command, const std::string& text) {
  const std::string name(kPrefixHeader);
  Action make{.kind = Action::Kind::kHeader,
              .tool = tool,
              .label = "precompiling torch's headers",
              .files = {{name, text}}};
  make.Add(command);
  // Without -fmodules-embed-all-files, clang reopens the prefix header, which is gone with its
  // scratch folder. Without -fno-pch-timestamp, it rejects a file that was only touched, which the
  // manifest judges better. A command from a stored header has both flags already.
  for (const char* flag : {"-fmodules-embed-all-files", "-fno-pch-timestamp"}) {
    if (tool == Action::Tool::kClang && !std::ranges::contains(command, flag))
      make.Add({"-Xclang", flag});
  }
  for (const char* word : {"-x", "c++-header"})
    make.argv.emplace_back(word, Arg::Type::kText, Arg::Role::kLanguage);
  AddCompile(make, Arg::Input(name), name + ".gch");
  return make;
}

Action WithRoots(Action make, const std::string& empty_folder, const ProbeContext& context) {
  std::string conda_include = Absolute("include", Get(context.environment, "CONDA_PREFIX"));
  if (!std::ranges::contains(FlagsOf(make), conda_include)) {
    conda_include = empty_folder;
    // These follow the op's own flags. See HeaderAction().
    const auto added = std::ranges::find_if(
        make.argv, [](const Arg& arg) { return arg.text == "-Xclang" || arg.text == "-x"; });
    make.argv.insert(added, {"-idirafter", conda_include});
  }
  Action compile = make;
  compile.kind = Action::Kind::kCompile;
  Relocate({&compile}, {.conda_include = conda_include}, context);
  InheritRoots(make, compile);
  return make;
}

Action Preprocessing(Action action) {
  action.kind = Action::Kind::kProbe;
  SetMainOutput(action, "preprocessed.ii");
  SetMode(action, "-E");
  AppendFlags(action, {"-dD"});
  return action;
}

bool HoldsBackErrors(const Action& compile) {
  const Strings flags = FlagsOf(compile);
  return compile.tool == Action::Tool::kGcc && std::ranges::contains(flags, "-Werror") &&
         std::ranges::none_of(flags, [](auto& flag) { return flag.starts_with("-Wno-error"); });
}

Action WithHeader(Action compile, const Action& make, const records::Blob& header) {
  compile.blobs[make.outputs[0]] = header;
  if (compile.tool == Action::Tool::kGcc) {
    // Only the .gch file is there, without the header's text. So if g++ rejects it, the compile
    // fails instead of silently reading the text.
    AppendFlags(compile, {"-include", Arg::Input(std::string(kPrefixHeader))});
    if (HoldsBackErrors(compile)) AppendFlags(compile, {"-Wno-error"});
  } else {
    // -fno-validate-pch is no option: clang's validator also restores __COUNTER__, and keeps the
    // command line from defining again what the header has undefined.
    AppendFlags(compile, {"-include-pch", Arg::Input(make.outputs[0])});
  }
  return compile;
}

Action PreprocessingWithHeader(const Action& compile, const Action& make,
                               const records::Blob& header) {
  const bool gcc = compile.tool == Action::Tool::kGcc;
  Action action = Preprocessing(gcc ? WithHeader(compile, make, header) : compile);
  if (gcc) {
    AppendFlags(action, {"-fpch-preprocess"});
  } else {
    // clang's preprocessor does not read precompiled headers.
    action.files.insert(make.files.begin(), make.files.end());
    AppendFlags(action, {"-include", Arg::Input(std::string(kPrefixHeader))});
  }
  return action;
}

Action EmptySourcePlainly(const Action& make, const Strings& flags) {
  Action action = EmptySource(make);
  AppendFlags(action, {flags.begin(), flags.end()});
  AppendFlags(action, {"-include", Arg::Input(std::string(kPrefixHeader))});
  return action;
}

Action EmptySourceWithHeader(const Action& make, const records::Blob& header) {
  Action action = WithHeader(EmptySource(make), make, header);
  action.kind = Action::Kind::kProbe;
  return action;
}

Action PoppingMacros(const Action& make, const Expansion& plain) {
  std::set<std::string_view> names;
  for (const std::string_view macro : plain.macros) names.insert(MacroName(macro));
  Action action = Preprocessing(make);
  // The list of dependencies is the shortest output, and comes without warnings.
  AppendFlags(action, {"-M"});
  std::string& text = action.files.begin()->second;
  for (const std::string_view name : names) {
    text += fmt::format(
        "#undef {0}\n#define {0} 73519\n#pragma pop_macro(\"{0}\")\n#if {0} != "
        "73519\n#error\n#endif\n",
        name);
  }
  return action;
}

}  // namespace opkiln
