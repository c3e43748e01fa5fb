#include "daemon/probe/doctor.h"

#include <fmt/core.h>

#include "daemon/plan/commands.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/gpu_setup.h"
#include "daemon/probe/node.h"
#include "daemon/probe/resolve.h"
#include "daemon/probe/toolkit.h"
#include "daemon/probe/torch.h"

namespace opkiln {
namespace {

using Check = v1::CheckResult;

void Add(v1::Result& result, const std::string& name, Check::Verdict verdict,
         const std::string& detail) {
  Check& check = *result.add_checks();
  check.set_name(name);
  check.set_verdict(verdict);
  check.set_detail(detail);
}

void Add(v1::Result& result, const std::string& name, const Result<std::string>& found) {
  Add(result, name, found ? Check::VERDICT_OK : Check::VERDICT_FAILED,
      found ? *found : found.error().message);
}

std::string DescribeGpus(const v1::GpuReport& report) {
  std::map<std::string, int> counts;
  for (const v1::Gpu& gpu : report.gpus()) {
    ++counts[gpu.name().empty() ? gpu.arch() : fmt::format("{} ({})", gpu.name(), gpu.arch())];
  }
  Strings parts;
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} x {}", count, name));
  if (!report.driver().empty()) parts.push_back("driver " + report.driver());
  return Join(parts, ", ");
}

std::string DescribeTargets(const Recipe& recipe) {
  Strings names;
  for (const std::string& flag : recipe.gpu_targets)
    names.push_back(flag.substr(flag.rfind('=') + 1));
  return names.empty() ? "" : ", for " + Join(names, ", ");
}

// Resolves an op of one empty GPU source, so that the checks are a build's own.
void CheckBackend(v1::Backend backend, const v1::Op& op, bool has_gpus, Hardware& hardware,
                  const Prober& prober, v1::Result& result) {
  const char* name = backend == v1::BACKEND_CUDA ? "CUDA" : "ROCm";
  const auto toolkit = FindToolkit(backend, op, hardware.cpu().machine(), prober);
  if (!toolkit) return Add(result, name, Check::VERDICT_FAILED, toolkit.error().message);
  const std::optional<Toolkit>& found = *toolkit;
  if (!found) {
    return has_gpus ? Add(result, name, Check::VERDICT_FAILED, NoToolkit(backend).message)
                    : Add(result, name, Check::VERDICT_ABSENT, "no toolkit");
  }
  Recipe recipe{.backend = backend, .cpu = hardware.cpu(), .toolkit = *found};
  Add(result, name, [&]() -> Result<std::string> {
    recipe.cxx = TRY(FindCxx(recipe.cpu.machine(), prober));
    Strings notes;
    if (has_gpus) {
      recipe.op.add_sources()->set_path("check.cu");
      recipe.op.set_toolkit(recipe.toolkit.root);
      TRY(SetUpGpu(recipe, hardware, prober, notes));
    } else if (backend == v1::BACKEND_CUDA) {
      TRY(FindNvccHost(recipe.toolkit, recipe.cxx, recipe.gpu_options, recipe.cpu.machine(),
                       prober));
    }
    return fmt::format("{} ({}){}", recipe.toolkit.version.text(), recipe.toolkit.compiler,
                       DescribeTargets(recipe));
  }());
}

// Returns an op that has this torch, or none.
v1::Op CheckTorch(const Result<Compiler>& cxx, const Prober& prober, v1::Result& result) {
  const Result<v1::Op> op = AskTorch(/*gpu=*/false, prober);
  if (!op) {
    Add(result, "torch", Check::VERDICT_ABSENT, op.error().message);
    return {};
  }
  const v1::Torch& torch = op->torch();
  Add(result, "torch", [&]() -> Result<std::string> {
    if (cxx) TRY(CheckCompilerForTorch(*op, *cxx, prober));
    const std::string build = !torch.hip_version().empty()    ? "ROCm " + torch.hip_version()
                              : !torch.cuda_version().empty() ? "CUDA " + torch.cuda_version()
                                                              : "the CPU";
    return fmt::format("built for {} ({})", build, torch.package_dir());
  }());
  return *op;
}

Result<std::string> CheckOp(const v1::BuildRequest& request, Hardware& hardware,
                            const Prober& prober) {
  Strings notes;
  const Recipe recipe = TRY(Resolve(TRY(ReadOp(request, prober.survey)), hardware, prober, notes));
  const size_t sources = TRY(PlanCompiles(recipe)).size();
  notes.insert(notes.begin(),
               fmt::format("{} can be built: {} source{}{}", recipe.op.name(), sources,
                           sources == 1 ? "" : "s", DescribeTargets(recipe)));
  return Join(notes, "\n");
}

}  // namespace

Result<v1::Result> CheckNode(const v1::BuildRequest& request, Hardware& hardware,
                             const Prober& prober) {
  v1::Result result;
  const v1::Cpu& cpu = hardware.cpu();
  Add(result, "CPU", fmt::format("{} {}, glibc {}", cpu.machine(), cpu.name(), hardware.libc()));
  const Result<Compiler> cxx = FindCxx(cpu.machine(), prober);
  Add(result, "compiler",
      cxx ? Result<std::string>(cxx->Describe()) : std::unexpected(cxx.error()));
  const v1::Op with_torch = CheckTorch(cxx, prober, result);

  const Result<v1::GpuReport> gpus = hardware.Gpus();
  if (!gpus && gpus.error().code == Code::kNeedGpus) return std::unexpected(gpus.error());
  if (!gpus) {
    Add(result, "GPUs", Check::VERDICT_FAILED, gpus.error().message);
  } else if (gpus->gpus().empty()) {
    Add(result, "GPUs", Check::VERDICT_ABSENT, "none; name a target with --gpu");
  } else {
    Add(result, "GPUs", DescribeGpus(*gpus));
  }
  for (const v1::Backend backend : {v1::BACKEND_CUDA, v1::BACKEND_ROCM}) {
    CheckBackend(backend, with_torch, gpus && !ArchsOf(*gpus, backend).empty(), hardware, prober,
                 result);
  }
  if (request.subject_case() != v1::BuildRequest::SUBJECT_NOT_SET) {
    Add(result, "op", CheckOp(request, hardware, prober));
  }
  return result;
}

Result<v1::Result> DescribeNode(Hardware& hardware, const Prober& prober) {
  v1::Result result;
  v1::Fingerprint& fingerprint = *result.mutable_fingerprint();
  fingerprint.set_format(kFingerprintFormat);
  *fingerprint.mutable_cpu() = hardware.cpu();
  *fingerprint.mutable_accelerators() = TRY(hardware.Gpus());
  fingerprint.set_libc(hardware.libc());
  const auto version = [&](v1::Backend backend) {
    const auto toolkit =
        FindToolkit(backend, {}, hardware.cpu().machine(), prober).value_or(std::nullopt);
    return toolkit ? toolkit->version.text() : "";
  };
  fingerprint.set_cuda_toolkit(version(v1::BACKEND_CUDA));
  fingerprint.set_rocm_toolkit(version(v1::BACKEND_ROCM));
  // A list that cannot be narrowed is for the build to complain about.
  Strings notes;
  result.set_cuda_arch_list(NarrowedArchList(hardware, prober, notes).value_or(""));
  return result;
}

}  // namespace opkiln
