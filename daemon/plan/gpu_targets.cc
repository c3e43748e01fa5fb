#include "daemon/plan/gpu_targets.h"

#include <fmt/core.h>

#include <set>

namespace opkiln {
namespace {

constexpr const char* kKeepHint = "OPKILN_KEEP_ARCH_LIST=1 keeps the list";

std::unexpected<Error> NoTarget(std::string_view vendor, std::string_view example,
                                std::string_view variable) {
  return Fail(Code::kToolchain,
              fmt::format("this node has no {} GPU, and no target was named. Name one with --gpu "
                          "{} or with {}, or use --target with the `opkiln fingerprint` of a "
                          "compute node",
                          vendor, example, variable));
}

std::string Names(const std::set<CudaCode>& codes) {
  Strings names;
  for (const CudaCode& code : codes) names.push_back(code.name());
  return Join(names, ", ");
}

bool ToolkitKnows(const CudaChoice& choice, CudaArch arch) {
  // nvcc does not list the forms with a suffix.
  if (arch.suffix == 'a' && arch.number < 90) return false;
  if (arch.suffix == 'f' && (arch.number < 100 || choice.toolkit < Version("12.9"))) return false;
  return Contains(choice.toolkit_archs, CudaArch{arch.number});
}

bool MeetsMinimum(const CudaChoice& choice, CudaArch arch) {
  return !choice.minimum || arch.number >= choice.minimum->number;
}

// The newest machine code that fits, or else the newest PTX.
std::set<CudaCode> DriversPick(const std::set<CudaCode>& codes, CudaArch gpu) {
  const auto rank = [](const CudaCode& code) { return std::pair(!code.ptx, code.arch.number); };
  std::set<CudaCode> best;
  for (const CudaCode& code : codes) {
    if (!code.RunsOn(gpu)) continue;
    if (!best.empty() && rank(code) > rank(*best.begin())) best.clear();
    if (best.empty() || rank(code) == rank(*best.begin())) best.insert(code);
  }
  return best;
}

Result<CudaCode> OwnCode(const CudaChoice& choice, CudaArch gpu) {
  if (gpu.suffix != 0 && ToolkitKnows(choice, gpu)) return CudaCode{gpu, false, gpu};
  std::set<CudaCode> possible;
  for (const CudaArch arch : choice.toolkit_archs) {
    if (MeetsMinimum(choice, arch)) possible.insert({arch, false, arch});
  }
  if (const auto pick = DriversPick(possible, gpu); !pick.empty()) return *pick.begin();

  const auto [oldest, newest] = std::ranges::minmax(choice.toolkit_archs);
  const std::string range = fmt::format("CUDA {}, which builds for sm_{} to sm_{}",
                                        choice.toolkit.text(), oldest.number, newest.number);
  if (gpu.number < oldest.number) {
    return Fail(Code::kToolchain,
                fmt::format("the GPU (sm_{}) is too old for {}. Set CUDA_HOME to an older toolkit",
                            gpu.number, range));
  }
  return Fail(Code::kToolchain,
              fmt::format("the GPU (sm_{}) is too new for {}. Set CUDA_HOME to a newer toolkit, or "
                          "let the driver compile PTX with TORCH_CUDA_ARCH_LIST={}+PTX",
                          gpu.number, range, newest.dotted()));
}

Result<> CheckDriver(const CudaChoice& choice, CudaArch gpu, bool ptx_only) {
  if (!choice.driver) return {};
  if (ptx_only && choice.driver < choice.toolkit) {
    return Fail(
        Code::kToolchain,
        fmt::format("only PTX in the list fits the GPU (sm_{}), and the driver (CUDA {}) "
                    "cannot compile PTX from CUDA {}. Add {} to the list, or update the driver",
                    gpu.number, choice.driver.text(), choice.toolkit.text(), gpu.dotted()));
  }
  if (choice.driver.first() < choice.toolkit.first()) {
    return Fail(Code::kToolchain,
                fmt::format("the driver runs CUDA up to {}, and the toolkit is CUDA {}. Set "
                            "CUDA_HOME to a {}.x toolkit, or update the driver",
                            choice.driver.text(), choice.toolkit.text(), choice.driver.first()));
  }
  return {};
}

// The listed codes that can be built at all.
std::set<CudaCode> Buildable(const CudaChoice& choice, Strings& notes) {
  std::set<CudaCode> usable;
  std::set<CudaCode> unknown;
  std::set<CudaCode> too_old;
  for (const CudaCode& code : choice.listed) {
    const bool known = ToolkitKnows(choice, code.arch) && ToolkitKnows(choice, code.source);
    (!MeetsMinimum(choice, code.source) ? too_old : known ? usable : unknown).insert(code);
  }
  if (!too_old.empty()) notes.push_back("dropped " + Names(too_old) + ": below min_cuda_arch");
  if (!unknown.empty()) {
    notes.push_back(
        fmt::format("dropped {}: unknown to CUDA {}", Names(unknown), choice.toolkit.text()));
  }
  return usable;
}

Result<std::set<CudaCode>> PickFor(CudaArch gpu, const std::set<CudaCode>& usable,
                                   const CudaChoice& choice, Strings& notes) {
  if (choice.minimum && !MeetsMinimum(choice, gpu)) {
    return Fail(Code::kToolchain,
                fmt::format("the GPU (sm_{}) is too old for this op, whose min_cuda_arch is {}. "
                            "Use a newer GPU, or build for one with --gpu",
                            gpu.number, choice.minimum->dotted()));
  }
  std::set<CudaCode> pick = DriversPick(usable, gpu);
  if (pick.empty() && choice.listed_by_flags && !usable.empty()) {
    notes.push_back(fmt::format("nothing that the op's flags name runs on sm_{}", gpu.number));
    return usable;
  }
  if (pick.empty()) {
    pick = {TRY(OwnCode(choice, gpu))};
    if (!choice.listed.empty())
      notes.push_back("added " + Names(pick) + ": nothing in the list runs on that GPU");
  }
  TRY(CheckDriver(choice, gpu, pick.begin()->ptx));
  return pick;
}

}  // namespace

Result<CudaCodes> ChooseCudaCodes(const CudaChoice& choice, Strings& notes) {
  if (choice.toolkit_archs.empty()) return Fail(Code::kToolchain, "nvcc lists no GPU architecture");
  if (choice.gpus.empty() && choice.listed.empty()) {
    return NoTarget("NVIDIA", "sm_80", "TORCH_CUDA_ARCH_LIST=8.0");
  }
  const std::set<CudaCode> usable = Buildable(choice, notes);
  std::set<CudaCode> chosen;
  if (choice.keep_list || choice.gpus.empty()) chosen = usable;

  const std::set<CudaArch> gpus(choice.gpus.begin(), choice.gpus.end());
  const auto in_list = [&](CudaArch gpu) { return !DriversPick(usable, gpu).empty(); };
  const bool list_serves_some = choice.gpus_detected && std::ranges::any_of(gpus, in_list);
  std::optional<Error> misfit;
  bool served = false;
  for (const CudaArch gpu : gpus) {
    Result<std::set<CudaCode>> pick = list_serves_some && !in_list(gpu)
                                          ? Fail(Code::kToolchain, "nothing in the list runs on it")
                                          : PickFor(gpu, usable, choice, notes);
    if (pick) {
      chosen.merge(*pick);
      served = true;
    } else if (choice.gpus_detected) {
      notes.push_back(
          fmt::format("left out this node's sm_{}: {}", gpu.number, pick.error().message));
      if (!list_serves_some || in_list(gpu)) misfit = pick.error();
    } else {
      return std::unexpected(pick.error());
    }
  }
  if (misfit && !served) return std::unexpected(*misfit);
  if (chosen.empty()) {
    return Fail(Code::kToolchain, "no listed GPU architecture is left (" + Join(notes, "; ") +
                                      "). Name another with --gpu or TORCH_CUDA_ARCH_LIST");
  }
  std::set<CudaCode> unused;
  std::ranges::set_difference(usable, chosen, std::inserter(unused, unused.end()));
  if (!unused.empty()) {
    notes.push_back(fmt::format("building {}; dropped {}, which the target would not use ({})",
                                Names(chosen), Names(unused), kKeepHint));
  }
  return CudaCodes(chosen.begin(), chosen.end());
}

Result<Strings> ChooseRocmArchs(const RocmChoice& choice, Strings& notes) {
  const Strings& gpus = choice.gpus;
  std::set<std::string> usable;
  for (const std::string& arch : choice.listed) {
    if (arch == "native") continue;
    if (!IsRocmArch(arch)) {
      return Fail(Code::kInvalid, "'" + arch +
                                      "' is no AMD GPU target; write them like gfx90a "
                                      "in PYTORCH_ROCM_ARCH and --offload-arch");
    }
    usable.insert(arch);
  }
  if (gpus.empty() && usable.empty()) return NoTarget("AMD", "gfx90a", "PYTORCH_ROCM_ARCH=gfx90a");

  // Code runs on the one target that it names, unless that is a generic one.
  const auto listed_for = [&](std::string_view gpu) {
    const auto base = [](std::string_view arch) { return arch.substr(0, arch.find(':')); };
    std::set<std::string> pick = usable;
    std::erase_if(pick, [&](const auto& arch) {
      return base(arch) != base(gpu) && !arch.contains("-generic");
    });
    return pick;
  };
  const bool list_serves_some =
      choice.gpus_detected &&
      std::ranges::any_of(gpus, [&](const auto& gpu) { return !listed_for(gpu).empty(); });
  std::set<std::string> chosen;
  if (choice.keep_list || gpus.empty()) chosen = usable;
  for (const std::string& gpu : std::set(gpus.begin(), gpus.end())) {
    if (std::set<std::string> pick = listed_for(gpu); !pick.empty()) {
      chosen.merge(pick);
    } else if (list_serves_some) {
      notes.push_back("left out this node's " + gpu + ": nothing in the list runs on it");
    } else if (choice.listed_by_flags && !usable.empty()) {
      notes.push_back("nothing that the op's flags name runs on " + gpu);
      chosen.insert(usable.begin(), usable.end());
    } else {
      if (!usable.empty())
        notes.push_back("added " + gpu + ": nothing in the list runs on that GPU");
      chosen.insert(gpu);
    }
  }
  Strings unused;
  std::ranges::set_difference(usable, chosen, std::back_inserter(unused));
  if (!unused.empty()) {
    notes.push_back(fmt::format("building {}; dropped {}, which the target would not use ({})",
                                Join(chosen, ", "), Join(unused, ", "), kKeepHint));
  }
  return Strings(chosen.begin(), chosen.end());
}

}  // namespace opkiln
