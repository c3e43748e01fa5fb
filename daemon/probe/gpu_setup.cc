#include "daemon/probe/gpu_setup.h"

#include "client/support/files.h"
#include "client/support/settings.h"
#include "daemon/plan/gpu_targets.h"
#include "daemon/plan/op_rules.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/toolkit.h"
#include "daemon/probe/torch.h"

namespace opkiln {
namespace {

Result<CudaCodes> ChooseForCuda(CudaCodes by_flags, const v1::Op& op, const Toolkit& toolkit,
                                Hardware& hardware, const Environment& environment,
                                Strings& notes) {
  const v1::GpuReport report = TRY(hardware.Gpus());
  CudaChoice choice{.listed_by_flags = !by_flags.empty(),
                    .keep_list = TRY(Settings::From(environment)).keep_arch_list,
                    .gpus_detected = !hardware.gpus_are_named(),
                    .minimum = CudaArch::Parse(op.min_cuda_arch()),
                    .toolkit_archs = toolkit.archs,
                    .toolkit = toolkit.version,
                    .driver = Version(report.driver_cuda())};
  choice.listed = choice.listed_by_flags
                      ? std::move(by_flags)
                      : TRY(ParseCudaArchList(Get(environment, "TORCH_CUDA_ARCH_LIST")));
  for (const std::string& arch : TRY(hardware.ArchsFor(v1::BACKEND_CUDA))) {
    if (const auto gpu = CudaArch::Parse(arch)) choice.gpus.push_back(*gpu);
  }
  // Torch runs already, by way of a compatibility package if the driver is older.
  if (op.has_torch() && Version(op.torch().cuda_version()).first() > choice.driver.first())
    choice.driver = {};
  return ChooseCudaCodes(choice, notes);
}

Result<> SetUpNvcc(Recipe& recipe, Hardware& hardware, const Prober& prober, Strings& notes) {
  if (std::optional<CudaCodes> by_flags = TakeCudaCodes(recipe.gpu_options, recipe.toolkit.archs)) {
    for (const CudaCode& code : TRY(ChooseForCuda(*std::move(by_flags), recipe.op, recipe.toolkit,
                                                  hardware, prober.environment, notes))) {
      recipe.gpu_targets.push_back(code.flag());
    }
  }
  recipe.gpu_host = TRY(
      FindNvccHost(recipe.toolkit, recipe.cxx, recipe.gpu_options, recipe.cpu.machine(), prober));
  if (AsksForNative(recipe.gpu_options)) {
    Strings command = recipe.gpu_host.command;
    Append(command, {"-x", "c++"});
    recipe.gpu_native = TRY(ProbeCpuFlags(command, {}, recipe.cpu, prober));
  }
  return {};
}

Result<> SetUpHipcc(Recipe& recipe, Hardware& hardware, const Prober& prober, Strings& notes) {
  const std::string by_flags = Join(Take(recipe.gpu_options, Meaning::kOffloadArch), ",");
  Strings listed;
  Append(listed,
         Split(by_flags.empty() ? Get(prober.environment, "PYTORCH_ROCM_ARCH") : by_flags, " ;,"));
  const Strings archs =
      TRY(ChooseRocmArchs({.listed = listed,
                           .listed_by_flags = !by_flags.empty(),
                           .keep_list = TRY(Settings::From(prober.environment)).keep_arch_list,
                           .gpus = TRY(hardware.ArchsFor(v1::BACKEND_ROCM)),
                           .gpus_detected = !hardware.gpus_are_named()},
                          notes));
  TRY(CheckRocmArchs(recipe.toolkit, archs, prober));
  for (const std::string& arch : archs) recipe.gpu_targets.push_back("--offload-arch=" + arch);
  if (AsksForNative(recipe.gpu_options)) {
    recipe.gpu_native = TRY(ProbeCpuFlags({recipe.toolkit.compiler, recipe.gpu_targets[0], "-x",
                                           "hip", "--cuda-host-only", "-nogpuinc"},
                                          recipe.toolkit.environment, recipe.cpu, prober));
  }
  return {};
}

// The folders whose headers are the op's own.
Strings OwnIncludeDirs(const Recipe& recipe) {
  Strings folders(recipe.op.include_dirs().begin(), recipe.op.include_dirs().end());
  Append(folders, ValuesOf(recipe.cxx_options, Meaning::kIncludeDir));
  Append(folders, ValuesOf(recipe.gpu_options, Meaning::kIncludeDir));
  const std::string toolkit = recipe.toolkit.root + "/include";
  std::erase_if(folders, [&](const std::string& folder) {
    return !folder.starts_with('/') || IsWithin(folder, recipe.op.torch().package_dir()) ||
           IsWithin(folder, toolkit);
  });
  return folders;
}

}  // namespace

Result<v1::Backend> ChooseBackend(const v1::Op& op, Hardware& hardware,
                                  const Environment& environment) {
  v1::Backend backend = op.backend();
  const auto has = [&](Language language) {
    return std::ranges::any_of(op.sources(),
                               [&](auto& source) { return LanguageOf(source.path()) == language; });
  };
  const bool rocm_torch = !op.torch().hip_version().empty();
  if (backend == v1::BACKEND_UNSPECIFIED) {
    if (!has(Language::kCuda) && !has(Language::kHip)) return v1::BACKEND_CPU;
    bool rocm = has(Language::kHip) || rocm_torch;
    if (!rocm && !op.has_torch()) {
      const v1::GpuReport report = TRY(hardware.Gpus());
      rocm = report.gpus().empty() ? !Get(environment, "PYTORCH_ROCM_ARCH").empty() &&
                                         Get(environment, "TORCH_CUDA_ARCH_LIST").empty()
                                   : ArchsOf(report, v1::BACKEND_CUDA).empty();
    }
    backend = rocm ? v1::BACKEND_ROCM : v1::BACKEND_CUDA;
  }
  const bool rocm = backend == v1::BACKEND_ROCM;
  if (backend != v1::BACKEND_CPU && op.has_torch() &&
      (rocm ? !rocm_torch : op.torch().cuda_version().empty())) {
    const std::string name = rocm ? "ROCm" : "CUDA";
    return Fail(Code::kToolchain,
                "the op needs " + name + ", and the torch in " + op.torch().package_dir() +
                    " was built without it. Install a " + name + " build of torch");
  }
  return backend;
}

Result<> SetUpGpu(Recipe& recipe, Hardware& hardware, const Prober& prober, Strings& notes) {
  std::optional<Toolkit> toolkit =
      TRY(FindToolkit(recipe.backend, recipe.op, recipe.cpu.machine(), prober));
  // Host code can do with the headers and libraries of pip's packages.
  const bool has_gpu_source = std::ranges::any_of(recipe.op.sources(), IsGpuSource);
  if (!toolkit && has_gpu_source) return std::unexpected(NoToolkit(recipe.backend));
  recipe.toolkit = std::move(toolkit).value_or(Toolkit());
  const bool rocm = recipe.backend == v1::BACKEND_ROCM;
  if (has_gpu_source) {
    const Options first =
        TRY(ParseOptions(recipe.toolkit.flags, rocm ? Dialect::kGnu : Dialect::kNvcc));
    recipe.gpu_options.insert(recipe.gpu_options.begin(), first.begin(), first.end());
    TRY(rocm ? SetUpHipcc(recipe, hardware, prober, notes)
             : SetUpNvcc(recipe, hardware, prober, notes));
  }
  if (rocm && recipe.op.has_torch())
    recipe.translated = TRY(Hipify(recipe.op, OwnIncludeDirs(recipe), prober));
  return {};
}

Result<std::string> NarrowedArchList(Hardware& hardware, const Prober& prober, Strings& notes) {
  if (Trim(Get(prober.environment, "TORCH_CUDA_ARCH_LIST")).empty()) return "";
  const std::optional<Toolkit> toolkit =
      TRY(FindToolkit(v1::BACKEND_CUDA, {}, hardware.cpu().machine(), prober));
  if (!toolkit) return std::unexpected(NoToolkit(v1::BACKEND_CUDA));
  return FormatCudaArchList(
      TRY(ChooseForCuda({}, {}, *toolkit, hardware, prober.environment, notes)));
}

}  // namespace opkiln
