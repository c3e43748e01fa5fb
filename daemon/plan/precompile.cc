#include "daemon/plan/precompile.h"

#include <algorithm>
#include <vector>

#include "client/support/files.h"
#include "daemon/plan/op_rules.h"
#include "daemon/plan/options.h"
#include "daemon/plan/preprocessed.h"

namespace opkiln {
namespace {

constexpr size_t kTailSize = 4;  // -c SOURCE -o OUTPUT

// These bring in text ahead of the source, record how it was read, or write more files.
bool ForbidsHeader(const Option& option) {
  if (option.meaning == Meaning::kIncludeFile || option.meaning == Meaning::kOtherPath) return true;
  return std::ranges::any_of(
      Split("-x -include -Wp, -Xpreprocessor -g3 -ggdb3 -gsplit-dwarf -flto -fmodule -fprofile "
            "--coverage -ftest-coverage -fplugin -save-temps -frandom-seed",
            " "),
      [&](std::string_view name) { return option.name.starts_with(name); });
}

// A setup.py names these by -I, like the op's own.
bool IsFolderOfTorchs(const std::string& folder, const TextOf& text_of) {
  return std::ranges::any_of(
      Split("torch/extension.h torch/all.h Python.h cuda_runtime.h", " "),
      [&](std::string_view header) { return text_of(Absolute(header, folder)).has_value(); });
}

void Insert(Action& compile, const std::vector<Arg>& args) {
  compile.argv.insert(compile.argv.end() - kTailSize, args.begin(), args.end());
}

}  // namespace

std::optional<HeaderPlan> PlanHeader(const Action& compile, const TextOf& text_of) {
  if (compile.tool != Action::Tool::kGcc && compile.tool != Action::Tool::kClang)
    return std::nullopt;
  const Arg& input = compile.argv[compile.argv.size() - kTailSize + 1];
  if (LanguageOf(input.text) != Language::kCxx || compile.files.size() > 1 ||
      !compile.movable_folder.empty())
    return std::nullopt;
  Strings flags;
  for (size_t i = 1; i + kTailSize < compile.argv.size(); ++i)
    flags.push_back(compile.argv[i].text);
  Result<Options> options = ParseOptions(flags, Dialect::kGnu);
  if (!options || std::ranges::any_of(*options, ForbidsHeader)) return std::nullopt;

  const auto full = [&](const std::string& path) { return Absolute(path, compile.directory); };
  const TextOf text_at = [&](const std::string& path) { return text_of(full(path)); };
  Strings own_dirs = ValuesOf(*options, Meaning::kIncludeDir);
  std::erase_if(own_dirs, [&](const auto& dir) { return IsFolderOfTorchs(full(dir), text_of); });
  const std::optional<std::string> source =
      input.in_scratch ? compile.files.at(input.text) : text_at(input.text);
  const std::optional<Prefix> prefix =
      FindPrefix(source.value_or(""), input.in_scratch ? "" : std::string(DirName(input.text)),
                 own_dirs, text_at);
  const auto is_relative = [](const std::string& path) { return !path.starts_with('/'); };
  // The header is made in another folder.
  if (!prefix || (prefix->has_own_headers && ((!input.in_scratch && is_relative(input.text)) ||
                                              std::ranges::any_of(own_dirs, is_relative))))
    return std::nullopt;
  if (compile.tool == Action::Tool::kClang && Contains(flags, "-w")) return std::nullopt;

  std::erase_if(*options, [&](const Option& option) {
    if (option.meaning == Meaning::kIncludeDir)
      return !prefix->has_own_headers && Contains(own_dirs, option.value);
    return option.meaning == Meaning::kDependencies ||
           (option.meaning == Meaning::kMacro && option.value.starts_with("TORCH_EXTENSION_NAME="));
  });
  Strings command = {compile.argv[0].text};
  Append(command, Render(*options));
  // Otherwise clang goes back to the header, which is gone with its scratch folder.
  if (compile.tool == Action::Tool::kClang)
    Append(command, {"-Xclang", "-fmodules-embed-all-files"});
  Action make = HeaderAction(compile.tool, command, prefix->text);
  make.environment = compile.environment;
  make.hardware = compile.hardware;
  return HeaderPlan{std::move(make), prefix->is_common};
}

Action HeaderAction(Action::Tool tool, const Strings& command, const std::string& text) {
  const std::string name(kPrefixHeader);
  Action make{.kind = Action::Kind::kHeader,
              .tool = tool,
              .label = "precompiling torch's headers",
              .files = {{name, text}},
              .output = name + ".gch"};
  make.Add(command);
  make.argv.insert(make.argv.end(), {"-x", "c++-header", "-c", Arg::InScratch(name), "-o",
                                     Arg::InScratch(make.output)});
  return make;
}

Action Preprocessing(Action action) {
  action.kind = Action::Kind::kProbe;
  action.output = "preprocessed.ii";
  action.argv.back() = Arg::InScratch(action.output);
  action.argv[action.argv.size() - kTailSize] = "-E";
  Insert(action, {"-dD"});
  return action;
}

Action WithHeader(Action compile, const Action& make, const records::Blob& header) {
  compile.objects[make.output] = header;
  if (compile.tool == Action::Tool::kGcc) {
    // The header itself is not there, so one that g++ rejects is an error.
    Insert(compile, {"-include", Arg::InScratch(std::string(kPrefixHeader))});
  } else {
    // clang's own check goes by timestamps, and the manifest has made a better one.
    // It keeps no push_macro in a header, and says so at the pop.
    Insert(compile, {"-Werror=ignored-pragmas", "-Xclang", "-fno-validate-pch", "-include-pch",
                     Arg::InScratch(make.output)});
  }
  return compile;
}

Action PreprocessingWithHeader(const Action& compile, const Action& make,
                               const records::Blob& header) {
  const bool gcc = compile.tool == Action::Tool::kGcc;
  Action action = Preprocessing(gcc ? WithHeader(compile, make, header) : compile);
  if (gcc) {
    Insert(action, {"-fpch-preprocess"});
  } else {
    // clang's preprocessor does not read precompiled headers.
    action.files.insert(make.files.begin(), make.files.end());
    Insert(action, {"-include", Arg::InScratch(std::string(kPrefixHeader))});
  }
  return action;
}

std::string WarningsOfHeader(std::string_view log) {
  std::string kept;
  bool ours = false;
  for (const std::string_view line : Split(log, "\n")) {
    // Indented lines quote the source.
    if (!line.starts_with(' '))
      ours =
          line.substr(0, line.find(':')).ends_with(kPrefixHeader) && !line.starts_with("In file");
    if (!ours) kept.append(line).append("\n");
  }
  return kept;
}

}  // namespace opkiln
