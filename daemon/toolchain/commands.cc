#include "daemon/toolchain/commands.h"

#include <algorithm>
#include <filesystem>

#include "common/base/files.h"
#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/debug_info.h"
#include "daemon/toolchain/nvcc_quoting.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {
namespace {

// gcc resolves each system header's path with some ten readlink calls, each of
// which the tracer has to stop for.
constexpr const char* kKeepHeaderPaths = "-fno-canonical-system-headers";

void Extend(Options& options, const Options& more) {
  options.insert(options.end(), more.begin(), more.end());
}

// Returns a name for the source's object that needs no quoting, whatever the source is called.
std::string ObjectName(std::string_view source) {
  std::string name(BaseName(source).substr(0, 100));
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return name + ".o";
}

// Where hipify's copy of a path lies in the scratch folder. Empty if no copy can lie there.
std::string Mirrored(const std::string& path, const ResolvedOp& resolved) {
  const std::string clean = Absolute(std::filesystem::path(path).lexically_normal().native(), "/");
  const std::string& root = resolved.translated_root;
  return IsWithin(clean, root) ? "hipified" + clean.substr(root == "/" ? 0 : root.size()) : "";
}

bool Defines(const Options& options, std::string_view macro) {
  return std::ranges::contains(ValuesOf(options, Meaning::kMacro), macro);
}

bool AsksForOpenMp(const Options& options) {
  return std::ranges::any_of(options, [](const Option& option) {
    return std::ranges::contains(HostFlags(option), "-fopenmp");
  });
}

// Returns the macros that every compiler gets ahead of the op's own flags.
Options CommonOptions(const ResolvedOp& resolved, const Options& own) {
  Options options;
  const bool rocm_torch = !resolved.op.torch().hip_version().empty();
  if ((!resolved.from_torch_call || rocm_torch) && !Defines(own, "__ENABLE_CUDA__") &&
      !Defines(own, "__DISABLE_CUDA__")) {
    options.push_back(
        {Meaning::kMacro, "-D",
         resolved.backend == v1::BACKEND_CUDA ? "__ENABLE_CUDA__" : "__DISABLE_CUDA__"});
  }
  if (resolved.backend == v1::BACKEND_ROCM && !resolved.op.has_torch()) {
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

Options AllOptions(const ResolvedOp& resolved, const Options& own, Dialect dialect,
                   const CpuFlags& native) {
  Options options = CommonOptions(resolved, own);
  Extend(options, FolderOptions(Meaning::kIncludeDir, "-I", resolved.op.include_dirs(), dialect));
  Extend(options, own);
  Extend(options, FolderOptions(Meaning::kSystemIncludeDir, "-isystem",
                                resolved.toolkit.include_dirs, dialect));
  // A compiler ignores -I for a folder that is also given as a system folder, and so would search
  // it last.
  Strings fallback_dirs = resolved.fallback_include_dirs;
  for (const std::string& folder : ValuesOf(options, Meaning::kIncludeDir))
    std::erase(fallback_dirs, Absolute(folder, "/"));
  Extend(options, FolderOptions(Meaning::kSystemIncludeDir,
                                dialect == Dialect::kNvcc ? "-isystem" : "-idirafter",
                                fallback_dirs, dialect));
  options = LimitDebugInfo(std::move(options), dialect, resolved.debug_info);
  if (resolved.keeps_native) return options;
  return ReplaceNative(std::move(options), dialect, native,
                       /*add_macro=*/!resolved.from_torch_call);
}

void AddOptions(Action& action, const Options& options, const ResolvedOp& resolved) {
  for (const Option& option : options) {
    if (option.meaning == Meaning::kIncludeDir && !resolved.translated.empty()) {
      if (const std::string copy = Mirrored(option.value, resolved); !copy.empty())
        action.argv.insert(action.argv.end(), {option.name, Arg::Input(copy)});
    }
    for (std::string& flag : Render({option})) {
      action.argv.push_back(option.meaning == Meaning::kThreads ? Arg::Unkeyed(flag) : Arg(flag));
    }
  }
}

Action NewAction(Action::Kind kind, const ResolvedOp& resolved) {
  return {.kind = kind,
          .directory = resolved.from_torch_call ? "" : resolved.op.directory(),
          .environment = CompilerVariables(resolved.environment),
          .hardware = HardwareKey(resolved.cpu),
          .is_large = resolved.op.has_torch()};
}

void UseCxx(Action& action, const ResolvedOp& resolved, Language language) {
  Options options = AllOptions(resolved, resolved.cxx_options, Dialect::kGnu, resolved.cxx_native);
  action.Add(resolved.cxx.command);
  action.tool = resolved.cxx.tool();
  // Torch compiles .c files as C++.
  const bool as_c = language == Language::kC && !resolved.from_torch_call;
  if (as_c) action.Add({"-x", "c"});
  std::erase_if(options, [&](const Option& option) {
    return option.meaning == Meaning::kStandard && IsCxxStandard(option) == as_c;
  });
  if (!std::ranges::contains(Render(options), "-fPIC")) action.Add({"-fPIC"});
  if (resolved.cxx.family == Compiler::Family::kGcc) action.Add({kKeepHeaderPaths});
  AddOptions(action, options, resolved);
}

Result<> UseNvcc(Action& action, const ResolvedOp& resolved) {
  Options options = HostCompilerOptions(resolved.gpu_host);
  options.push_back({Meaning::kToHost, "-Xcompiler", "-fPIC", /*separate=*/true});
  if (resolved.gpu_host.family == Compiler::Family::kGcc) {
    options.back().value.append(",").append(kKeepHeaderPaths);
  }
  Extend(options, AllOptions(resolved, resolved.gpu_options, Dialect::kNvcc, resolved.gpu_native));
  for (const Option& option : resolved.gpu_options) {
    if (option.meaning == Meaning::kRelocatable && option.value == "true" &&
        !resolved.from_torch_call) {
      return Fail(Code::kInvalid,
                  "-rdc=true needs a device link, which opkiln does not make; put device functions "
                  "that call each other in one source");
    }
  }
  action.Add({resolved.toolkit.compiler});
  AddOptions(action, TRY(QuoteForNvcc(std::move(options))), resolved);
  action.Add(resolved.gpu_targets);
  action.Add({"-x", "cu"});
  action.uses_shell = true;
  action.tool = NvccTool(resolved.gpu_host.family);
  return {};
}

void UseHipcc(Action& action, const ResolvedOp& resolved) {
  action.Add({resolved.toolkit.compiler, "-fPIC"});
  AddOptions(action, AllOptions(resolved, resolved.gpu_options, Dialect::kGnu, resolved.gpu_native),
             resolved);
  action.Add(resolved.gpu_targets);
  action.Add({"-x", "hip"});
  action.tool = Action::Tool::kHipcc;
  action.environment.insert(resolved.toolkit.environment.begin(),
                            resolved.toolkit.environment.end());
}

// Returns the argument that names the source, and adds to the action any file that the argument
// needs.
Result<Arg> SourceArg(Action& action, const ResolvedOp& resolved, const v1::Source& source) {
  for (const auto& [path, text] : resolved.translated)
    action.files[Mirrored(path, resolved)] = text;
  const std::string& path = source.path();
  if (action.files.contains(Mirrored(path, resolved))) return Arg::Input(Mirrored(path, resolved));
  if (action.uses_shell && !IsSafeInQuotes(path)) {
    if (source.has_text() || path.contains('"') || path.contains('\n')) {
      return Fail(Code::kInvalid, "nvcc cannot compile " + ShellQuote(path) + "; rename it");
    }
    action.files["source.cu"] = "#include \"" + path + "\"\n";
    return Arg::Input("source.cu");
  }
  if (!source.has_text()) return Arg::Path(path);
  action.files[path] = source.text();
  return Arg::Input(path);
}

}  // namespace

Options HostCompilerOptions(const Compiler& host) {
  Options options = {{Meaning::kHostCompiler, "-ccbin", host.command[0], /*separate=*/true}};
  for (size_t i = 1; i < host.command.size(); ++i) {
    options.push_back({Meaning::kToHost, "-Xcompiler", host.command[i], /*separate=*/true});
  }
  return options;
}

Result<std::vector<Action>> PlanCompiles(const ResolvedOp& resolved) {
  std::vector<Action> actions;
  for (const v1::Source& source : resolved.op.sources()) {
    Action action = NewAction(Action::Kind::kCompile, resolved);
    action.label = "compiling " + std::string(BaseName(source.path()));
    if (!source.has_text()) action.source = source.path();
    if (!IsGpuSource(source)) {
      UseCxx(action, resolved, LanguageOf(source.path()));
    } else if (resolved.backend == v1::BACKEND_CUDA) {
      TRY(UseNvcc(action, resolved));
    } else if (resolved.backend == v1::BACKEND_ROCM) {
      UseHipcc(action, resolved);
    } else {
      return Fail(Code::kInvalid, source.path() +
                                      " is GPU code, and the backend is cpu. Choose "
                                      "cuda or rocm, or leave the source out");
    }
    Arg input = TRY(SourceArg(action, resolved, source));
    AddCompile(action, std::move(input), ObjectName(source.path()));
    actions.push_back(std::move(action));
  }
  return actions;
}

Action PlanLink(const ResolvedOp& resolved, const std::vector<records::Blob>& objects) {
  Action action = NewAction(Action::Kind::kLink, resolved);
  action.outputs = {resolved.op.name() + (resolved.op.executable() ? "" : ".so")};
  action.label = "linking " + action.outputs[0];
  action.Add(resolved.cxx.command);
  for (const records::Blob& object : objects) {
    std::string name = object.name();
    if (action.blobs.contains(name)) name.insert(0, std::to_string(action.blobs.size()) + ".");
    action.blobs[name] = object;
    action.argv.push_back(Arg::Input(name));
  }
  const Strings flags =
      Render(resolved.keeps_native ? resolved.link_options
                                   : ReplaceNative(resolved.link_options, Dialect::kGnu,
                                                   resolved.cxx_native, /*add_macro=*/false));
  if (!resolved.op.executable() && !std::ranges::contains(flags, "-shared"))
    action.Add({"-shared"});
  // Without -fopenmp, an op that uses OpenMP links and then fails to load.
  if (!resolved.from_torch_call &&
      (AsksForOpenMp(resolved.cxx_options) || AsksForOpenMp(resolved.gpu_options))) {
    action.Add({"-fopenmp"});
  }
  action.Add(flags);
  action.argv.insert(action.argv.end(), {"-o", Arg::Output(action.outputs[0])});
  return action;
}

}  // namespace opkiln
