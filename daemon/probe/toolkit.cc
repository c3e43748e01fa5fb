#include "daemon/probe/toolkit.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/files.h"
#include "daemon/inputs/searches.h"
#include "daemon/probe/compiler.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {
namespace {

struct Vendor {
  const char* name;
  const char* compiler;
  const char* companion;  // A file that lies beside the real compiler.
  const char* runtime_header;
  std::array<const char*, 2> variables;
  const char* usual_root;
  const char* packages;
};

constexpr Vendor kCuda = {"CUDA",
                          "nvcc",
                          "nvcc.profile",
                          "cuda_runtime.h",
                          {"CUDA_HOME", "CUDA_PATH"},
                          "/usr/local/cuda",
                          "cuda-nvcc (conda) or nvidia-cuda-nvcc (pip)"};
constexpr Vendor kRocm = {"ROCm",
                          "hipcc",
                          "hipconfig",
                          "hip/hip_runtime.h",
                          {"ROCM_HOME", "ROCM_PATH"},
                          "/opt/rocm",
                          "hipcc, libamdhip64-dev and rocm-device-libs (apt)"};

const Vendor& VendorOf(v1::Backend backend) { return backend == v1::BACKEND_ROCM ? kRocm : kCuda; }

// Returns the command in PYTORCH_NVCC, or none if that is the other vendor's compiler.
Result<Strings> NamedCommand(const Vendor& vendor, const ProbeContext& context) {
  const std::string_view command = Trim(Get(context.environment, "PYTORCH_NVCC"));
  if (command.empty()) return {};
  const Strings words = TRY(ResolveCommand(command, "PYTORCH_NVCC", context));
  return BaseName(words[0]) == (&vendor == &kCuda ? kRocm : kCuda).compiler ? Strings() : words;
}

// Returns the toolkit's folder that the user named, and the variable that named it.
std::pair<std::string, const char*> NamedRoot(const Vendor& vendor, const v1::Op& op,
                                              const ProbeContext& context) {
  if (!op.toolkit().empty()) return {op.toolkit(), vendor.variables[0]};
  for (const char* variable : vendor.variables) {
    if (const auto root = Get(context.environment, variable); !root.empty())
      return {Absolute(root, "/"), variable};
  }
  return {};
}

Strings InstalledCompilers(const Vendor& vendor, const v1::Op& op, const ProbeContext& context) {
  Strings programs;
  if (std::string found = FindOnPath(vendor.compiler, context.environment, context.fs);
      !found.empty()) {
    programs.push_back(std::move(found));
  }
  Strings roots = PathList(context.environment, "CONDA_PREFIX");
  if (&vendor == &kCuda) Append(roots, PipNvidiaFolders(op, context));
  if (!op.torch().package_dir().empty()) {
    roots.push_back(Absolute("_rocm_sdk_devel", DirName(op.torch().package_dir())));
  }
  roots.emplace_back(vendor.usual_root);
  for (const std::string& root : roots) {
    std::string program = Absolute(std::string("bin/") + vendor.compiler, root);
    if (context.fs.IsProgram(program)) programs.push_back(std::move(program));
  }
  return programs;
}

std::string TargetFolder(const std::string& machine) {
  return "targets/" + (machine == "aarch64" ? "sbsa" : machine) + "-linux/";
}

bool HasHeaders(const Vendor& vendor, const std::string& root, const std::string& machine,
                RecordingFileSystem& fs) {
  const std::string header = std::string("include/") + vendor.runtime_header;
  return !root.empty() && (fs.IsFile(Absolute(header, root)) ||
                           fs.IsFile(Absolute(TargetFolder(machine) + header, root)));
}

void FindFolders(Toolkit& toolkit, const std::string& machine, RecordingFileSystem& fs) {
  // As a system folder /usr/include would come before libstdc++'s headers.
  if (toolkit.root == "/usr") return;
  const std::string target = TargetFolder(machine);
  const auto add = [&](Strings& folders, const Strings& names) {
    for (const std::string& name : names) {
      const std::string folder = Absolute(name, toolkit.root);
      if (!fs.IsFolder(folder)) continue;
      if (std::string real = fs.RealPath(folder); !std::ranges::contains(folders, real)) {
        folders.push_back(std::move(real));
      }
    }
  };
  add(toolkit.include_dirs,
      {target + "include", "include", target + "include/cccl", "include/cccl"});
  add(toolkit.library_dirs, {target + "lib", "lib64", "lib", target + "lib/stubs", "lib64/stubs"});
}

// Without HIP_PLATFORM, hipcc picks a platform by what is installed, and may run nvcc.
Environment HipccVariables(const std::string& root) {
  Environment variables = {{"HIP_PLATFORM", "amd"}};
  if (!root.empty() && root != "/usr") variables["ROCM_PATH"] = root;
  return variables;
}

Strings VersionCommand(const Vendor& vendor, const std::string& compiler) {
  if (&vendor == &kCuda) return {compiler, "--version"};
  // The target keeps hipcc from looking for GPUs.
  return {compiler, "--version", "--offload-arch=gfx900"};
}

// The toolkit that a wrapper runs, as the compiler behind it reports. Empty if it does not say.
Result<std::string> ReportedRoot(const Vendor& vendor, const std::string& wrapper,
                                 const std::string& machine, const ProbeContext& context) {
  std::string root;
  if (&vendor == &kCuda) {
    Action action = ToolProbe({wrapper, "--dryrun", "-E", "-x", "cu", "/dev/null"}, context);
    // nvcc's variables are cleared, since their flags may be valid only together with an op's.
    action.environment["NVCC_PREPEND_FLAGS"] = action.environment["NVCC_APPEND_FLAGS"] = "";
    // Even a dry run starts the host compiler, and a node may have no gcc.
    if (const auto cxx = FindCxx(machine, context)) action.Add({"-ccbin", cxx->command[0]});
    action.uses_shell = true;
    const ProbeOutput output = TRY(context.run(action));
    root = DirName(After(output.log, "#$ _HERE_="));
  } else {
    Environment variables = HipccVariables("");
    variables["HIPCC_VERBOSE"] = "2";
    const ProbeOutput output =
        TRY(context.run(ToolProbe(VersionCommand(vendor, wrapper), context, variables)));
    root = After(output.log, "\nROCM_PATH=");
  }
  return root.starts_with('/') && context.fs.IsFolder(root) ? context.fs.RealPath(root) : "";
}

// Returns the root of the toolkit that a compiler belongs to. A wrapper's location says nothing
// about its toolkit, so a wrapper is asked, unless it lies in bin/ of the toolkit that the user
// named.
Result<std::string> RootOf(const Vendor& vendor, const std::string& compiler,
                           const std::string& named_root, const std::string& machine,
                           const ProbeContext& context) {
  const auto has_headers = [&](const std::string& root) {
    return HasHeaders(vendor, root, machine, context.fs);
  };
  std::string above(DirName(DirName(compiler)));
  const bool is_real = BaseName(compiler) == vendor.compiler &&
                       context.fs.IsFile(Absolute(vendor.companion, DirName(compiler)));
  if ((is_real || !named_root.empty()) && has_headers(above)) return above;
  if (has_headers(named_root)) return named_root;
  const std::string reported = TRY(ReportedRoot(vendor, compiler, machine, context));
  // Debian's /usr/bin/nvcc is a script, and its headers are in /usr and not with the real nvcc.
  const bool stays = reported.empty() || reported == context.fs.RealPath(above) ||
                     (!has_headers(reported) && has_headers(above));
  return stays ? above : reported;
}

// Finds a toolkit's compiler, root, version and targets, but not its include and library folders.
// `named_root` is the folder that `program` was taken from, if any.
Result<Toolkit> Inspect(const Vendor& vendor, const std::string& program,
                        const std::string& named_root, const std::string& machine,
                        const ProbeContext& context) {
  // nvcc finds its other parts from the path that it was run by.
  const std::string real = context.fs.RealPath(program);
  Toolkit toolkit{.compiler = BaseName(real) == vendor.compiler ? real : program};
  toolkit.root = TRY(RootOf(vendor, toolkit.compiler, named_root, machine, context));
  if (&vendor == &kRocm) toolkit.environment = HipccVariables(toolkit.root);
  const Strings command = VersionCommand(vendor, toolkit.compiler);
  const ProbeOutput version = TRY(context.run(ToolProbe(command, context, toolkit.environment)));
  toolkit.version = Version(After(version.log, &vendor == &kRocm ? "HIP version: " : ", release "));
  if (!version.ok || !toolkit.version) {
    return Fail(Code::kToolchain,
                fmt::format("{} --version failed: {}. Set {} to a toolkit that works",
                            toolkit.compiler, FirstDiagnostic(version.log), vendor.variables[0]));
  }
  if (&vendor == &kCuda) {
    const ProbeOutput list =
        TRY(context.run(ToolProbe({toolkit.compiler, "--list-gpu-code"}, context)));
    for (const auto line : Split(list.log, "\n")) {
      if (const auto arch = CudaArch::Parse(line)) toolkit.archs.push_back(*arch);
    }
  }
  return toolkit;
}

}  // namespace

Strings PipNvidiaFolders(const v1::Op& op, const ProbeContext& context) {
  Strings sites;
  if (!op.torch().package_dir().empty()) {
    sites.emplace_back(DirName(op.torch().package_dir()));
  } else {
    Strings prefixes = PathList(context.environment, "VIRTUAL_ENV");
    Append(prefixes, PathList(context.environment, "CONDA_PREFIX"));
    for (const std::string& prefix : prefixes) {
      for (const std::string& name : context.fs.List(prefix + "/lib")) {
        if (name.starts_with("python3"))
          sites.push_back(fmt::format("{}/lib/{}/site-packages", prefix, name));
      }
    }
  }
  Strings folders;
  for (const std::string& site : sites) {
    for (const std::string& name : context.fs.List(site + "/nvidia")) {
      if (!name.starts_with('_')) folders.push_back(Absolute(name, site + "/nvidia"));
    }
  }
  return folders;
}

Result<std::optional<Toolkit>> FindToolkit(v1::Backend backend, const v1::Op& op,
                                           const std::string& machine,
                                           const ProbeContext& context) {
  const Vendor& vendor = VendorOf(backend);
  const Version wanted(&vendor == &kRocm ? op.torch().hip_version() : op.torch().cuda_version());
  Strings programs = TRY(NamedCommand(vendor, context));
  const Strings flags(programs.begin() + (programs.empty() ? 0 : 1), programs.end());
  programs.resize(programs.size() - flags.size());
  const auto [root, variable] = NamedRoot(vendor, op, context);
  const bool compiler_is_named = !programs.empty();
  if (!compiler_is_named && !root.empty()) {
    programs = {Absolute(std::string("bin/") + vendor.compiler, root)};
    if (!context.fs.IsProgram(programs[0])) {
      const bool host_only =
          !op.sources().empty() && std::ranges::none_of(op.sources(), IsGpuSource);
      Toolkit bare{.root = root};
      FindFolders(bare, machine, context.fs);
      if (host_only && !bare.include_dirs.empty()) return bare;
      return Fail(Code::kToolchain,
                  fmt::format("{} is {}, and there is no {}. Point it at a {} toolkit, or unset it",
                              variable, root, programs[0], vendor.name));
    }
  }
  std::optional<Toolkit> first;
  for (const std::string& program :
       programs.empty() ? InstalledCompilers(vendor, op, context) : programs) {
    Toolkit toolkit =
        TRY(Inspect(vendor, program, compiler_is_named ? "" : root, machine, context));
    toolkit.flags = flags;
    // As under torch, PYTORCH_NVCC names the program alone, and not the headers and libraries.
    if (compiler_is_named && HasHeaders(vendor, root, machine, context.fs))
      toolkit.root = context.fs.RealPath(root);
    FindFolders(toolkit, machine, context.fs);
    if (!wanted || toolkit.version.first() == wanted.first()) return toolkit;
    if (!first) first = std::move(toolkit);
  }
  if (!first || Get(context.environment, "DS_SKIP_CUDA_CHECK") == "1") return first;
  return Fail(
      Code::kToolchain,
      fmt::format("{0} is {1} {2}, and the torch in {3} was built with {1} {4}. Set {5} to "
                  "a {1} {6}.x toolkit, or install a torch for {1} {7}",
                  first->compiler, vendor.name, first->version.text(), op.torch().package_dir(),
                  wanted.text(), vendor.variables[0], wanted.first(), first->version.first()));
}

Result<Toolkit> InspectNvcc(const std::string& program, const std::string& machine,
                            const ProbeContext& context) {
  return Inspect(kCuda, program, "", machine, context);
}

Error NoToolkit(v1::Backend backend) {
  const Vendor& vendor = VendorOf(backend);
  return {Code::kToolchain,
          fmt::format("found no {} toolkit: there is no {} on PATH, in CONDA_PREFIX, in pip's "
                      "packages or in {}. Install {}, or set {}",
                      vendor.name, vendor.compiler, vendor.usual_root, vendor.packages,
                      vendor.variables[0])};
}

Result<> CheckRocmArchs(const Toolkit& toolkit, const Strings& archs, const ProbeContext& context) {
  for (const std::string& arch : archs) {
    const ProbeOutput output = TRY(context.run(ToolProbe(
        {toolkit.compiler, "--offload-arch=" + arch, "-x", "hip", "-###", "-c", "/dev/null"},
        context, toolkit.environment)));
    if (output.ok && !output.log.contains("error: ")) continue;
    return Fail(
        Code::kToolchain,
        fmt::format("{} (ROCm {}) cannot build for {}: {}\nSet ROCM_HOME to a toolkit that "
                    "knows this GPU, with its device libraries",
                    toolkit.compiler, toolkit.version.text(), arch, FirstDiagnostic(output.log)));
  }
  return {};
}

}  // namespace opkiln
