#include "daemon/plan/commands.h"

#include <filesystem>

#include "client/support/files.h"
#include "daemon/plan/debug_info.h"
#include "daemon/plan/nvcc_quoting.h"
#include "daemon/plan/op_rules.h"

namespace opkiln {
namespace {

// gcc resolves each system header's path with some ten readlink calls, each of
// which the tracer has to stop for.
constexpr const char* kKeepHeaderPaths = "-fno-canonical-system-headers";

void Extend(Options& options, const Options& more) {
  options.insert(options.end(), more.begin(), more.end());
}

// Safe in any command, whatever the source is called.
std::string ObjectName(std::string_view source) {
  std::string name(BaseName(source).substr(0, 100));
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return name + ".o";
}

// Where hipify's copy of a path lies in the scratch folder.
std::string Mirrored(const std::string& path) {
  return "hipified" + Absolute(std::filesystem::path(path).lexically_normal().native(), "/");
}

bool Defines(const Options& options, std::string_view macro) {
  return Contains(ValuesOf(options, Meaning::kMacro), macro);
}

bool AsksForOpenMp(const Options& options) {
  return std::ranges::any_of(
      options, [](const Option& option) { return Contains(HostFlags(option), "-fopenmp"); });
}

// What comes before the op's own flags, for every compiler.
Options CommonOptions(const Recipe& recipe, const Options& own) {
  Options options;
  const bool rocm_torch = !recipe.op.torch().hip_version().empty();
  if ((!recipe.from_torch_call || rocm_torch) && !Defines(own, "__ENABLE_CUDA__") &&
      !Defines(own, "__DISABLE_CUDA__")) {
    options.push_back(
        {Meaning::kMacro, "-D",
         recipe.backend == v1::BACKEND_CUDA ? "__ENABLE_CUDA__" : "__DISABLE_CUDA__"});
  }
  if (recipe.backend == v1::BACKEND_ROCM && !recipe.op.has_torch()) {
    options.push_back({Meaning::kMacro, "-D", "__HIP_PLATFORM_AMD__=1"});
  }
  return options;
}

Options FolderOptions(Meaning meaning, const char* name, const auto& folders, Dialect dialect) {
  Options options;
  for (const std::string& folder : folders) {
    // nvcc splits a value at commas outside quotes.
    const bool quote = dialect == Dialect::kNvcc && folder.contains(',');
    options.push_back({meaning, name, quote ? '"' + folder + '"' : folder, /*separate=*/true});
  }
  return options;
}

Options AllOptions(const Recipe& recipe, const Options& own, Dialect dialect,
                   const CpuFlags& native) {
  Options options = CommonOptions(recipe, own);
  Extend(options, FolderOptions(Meaning::kIncludeDir, "-I", recipe.op.include_dirs(), dialect));
  Extend(options, own);
  Extend(options, FolderOptions(Meaning::kSystemIncludeDir, "-isystem", recipe.toolkit.include_dirs,
                                dialect));
  Extend(options, FolderOptions(Meaning::kSystemIncludeDir,
                                dialect == Dialect::kNvcc ? "-isystem" : "-idirafter",
                                recipe.fallback_include_dirs, dialect));
  return ReplaceNative(LimitDebugInfo(std::move(options), dialect, recipe.debug_info), dialect,
                       native, /*add_macro=*/!recipe.from_torch_call);
}

void AddOptions(Action& action, const Options& options, const Recipe& recipe) {
  for (const Option& option : options) {
    if (option.meaning == Meaning::kIncludeDir && !recipe.translated.empty()) {
      action.argv.insert(action.argv.end(), {option.name, Arg::InScratch(Mirrored(option.value))});
    }
    for (std::string& flag : Render({option})) {
      action.argv.push_back(option.meaning == Meaning::kThreads ? Arg::Unkeyed(flag) : Arg(flag));
    }
  }
}

Action NewAction(Action::Kind kind, const Recipe& recipe) {
  return {.kind = kind,
          .directory = recipe.from_torch_call ? "" : recipe.op.directory(),
          .environment = CompilerVariables(recipe.environment),
          .hardware = HardwareKey(recipe.cpu),
          .is_large = recipe.op.has_torch()};
}

void UseCxx(Action& action, const Recipe& recipe, Language language) {
  Options options = AllOptions(recipe, recipe.cxx_options, Dialect::kGnu, recipe.cxx_native);
  action.Add(recipe.cxx.command);
  action.tool = recipe.cxx.tool();
  // Torch compiles .c files as C++.
  const bool as_c = language == Language::kC && !recipe.from_torch_call;
  if (as_c) action.Add({"-x", "c"});
  std::erase_if(options, [&](const Option& option) {
    return option.meaning == Meaning::kStandard && IsCxxStandard(option) == as_c;
  });
  if (!Contains(Render(options), "-fPIC")) action.Add({"-fPIC"});
  if (recipe.cxx.family == Compiler::Family::kGcc) action.Add({kKeepHeaderPaths});
  AddOptions(action, options, recipe);
}

Result<> UseNvcc(Action& action, const Recipe& recipe) {
  Options options = HostCompilerOptions(recipe.gpu_host);
  options.push_back({Meaning::kToHost, "-Xcompiler", "-fPIC", /*separate=*/true});
  if (recipe.gpu_host.family == Compiler::Family::kGcc) {
    options.back().value.append(",").append(kKeepHeaderPaths);
  }
  Extend(options, AllOptions(recipe, recipe.gpu_options, Dialect::kNvcc, recipe.gpu_native));
  for (const Option& option : recipe.gpu_options) {
    const bool relocatable =
        option.name.starts_with("-rdc") || option.name.starts_with("--relocatable");
    if (relocatable && option.value == "true" && !recipe.from_torch_call) {
      return Fail(Code::kInvalid,
                  "-rdc=true needs a device link, which opkiln does not make; put device functions "
                  "that call each other in one source");
    }
  }
  action.Add({recipe.toolkit.compiler});
  AddOptions(action, TRY(QuoteForNvcc(std::move(options))), recipe);
  action.Add(recipe.gpu_targets);
  action.Add({"-x", "cu"});
  action.uses_shell = true;
  action.tool = recipe.gpu_host.family == Compiler::Family::kGcc ? Action::Tool::kNvccOnGcc
                                                                 : Action::Tool::kNvcc;
  return {};
}

void UseHipcc(Action& action, const Recipe& recipe) {
  action.Add({recipe.toolkit.compiler, "-fPIC"});
  AddOptions(action, AllOptions(recipe, recipe.gpu_options, Dialect::kGnu, recipe.gpu_native),
             recipe);
  action.Add(recipe.gpu_targets);
  action.Add({"-x", "hip"});
  action.environment.insert(recipe.toolkit.environment.begin(), recipe.toolkit.environment.end());
}

// Puts the source where the compiler can be told of it.
Result<Arg> SourceArg(Action& action, const Recipe& recipe, const v1::Source& source) {
  for (const auto& [path, text] : recipe.translated) action.files[Mirrored(path)] = text;
  const std::string& path = source.path();
  if (action.files.contains(Mirrored(path))) return Arg::InScratch(Mirrored(path));
  if (action.uses_shell && !IsSafeInQuotes(path)) {
    if (source.has_text() || path.contains('"') || path.contains('\n')) {
      return Fail(Code::kInvalid, "nvcc cannot compile " + ShellQuote(path) + "; rename it");
    }
    action.files["source.cu"] = "#include \"" + path + "\"\n";
    return Arg::InScratch("source.cu");
  }
  if (!source.has_text()) return Arg(path);
  action.files[path] = source.text();
  return Arg::InScratch(path);
}

}  // namespace

Options HostCompilerOptions(const Compiler& host) {
  Options options = {{Meaning::kHostCompiler, "-ccbin", host.command[0], /*separate=*/true}};
  for (size_t i = 1; i < host.command.size(); ++i) {
    options.push_back({Meaning::kToHost, "-Xcompiler", host.command[i], /*separate=*/true});
  }
  return options;
}

Result<std::vector<Action>> PlanCompiles(const Recipe& recipe) {
  std::vector<Action> actions;
  for (const v1::Source& source : recipe.op.sources()) {
    Action action = NewAction(Action::Kind::kCompile, recipe);
    action.label = "compiling " + std::string(BaseName(source.path()));
    if (!source.has_text()) action.source = source.path();
    action.output = ObjectName(source.path());
    if (!IsGpuSource(source)) {
      UseCxx(action, recipe, LanguageOf(source.path()));
    } else if (recipe.backend == v1::BACKEND_CUDA) {
      TRY(UseNvcc(action, recipe));
    } else if (recipe.backend == v1::BACKEND_ROCM) {
      UseHipcc(action, recipe);
    } else {
      return Fail(Code::kInvalid, source.path() +
                                      " is GPU code, and the backend is cpu. Choose "
                                      "cuda or rocm, or leave the source out");
    }
    const Arg input = TRY(SourceArg(action, recipe, source));
    action.argv.insert(action.argv.end(), {"-c", input, "-o", Arg::InScratch(action.output)});
    actions.push_back(std::move(action));
  }
  return actions;
}

Action PlanLink(const Recipe& recipe, const std::vector<records::Blob>& objects) {
  Action action = NewAction(Action::Kind::kLink, recipe);
  action.output = recipe.op.name() + (recipe.op.executable() ? "" : ".so");
  action.label = "linking " + action.output;
  action.Add(recipe.cxx.command);
  for (const records::Blob& object : objects) {
    std::string name = object.name();
    if (action.objects.contains(name)) name.insert(0, std::to_string(action.objects.size()) + ".");
    action.objects[name] = object;
    action.argv.push_back(Arg::InScratch(name));
  }
  const Strings flags = Render(
      ReplaceNative(recipe.link_options, Dialect::kGnu, recipe.cxx_native, /*add_macro=*/false));
  if (!recipe.op.executable() && !Contains(flags, "-shared")) action.Add({"-shared"});
  // Without it the library links, and then fails to load.
  if (!recipe.from_torch_call &&
      (AsksForOpenMp(recipe.cxx_options) || AsksForOpenMp(recipe.gpu_options))) {
    action.Add({"-fopenmp"});
  }
  action.Add(flags);
  action.argv.insert(action.argv.end(), {"-o", Arg::InScratch(action.output)});
  return action;
}

}  // namespace opkiln
