#include "daemon/toolchain/gpu_targets.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "daemon/toolchain/gpu_rocm_arch.h"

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
  // `nvcc --list-gpu-code` leaves out the architectures with a suffix, such as sm_90a.
  if (arch.suffix == 'a' && arch.number < 90) return false;
  if (arch.suffix == 'f' && (arch.number < 100 || choice.toolkit < Version("12.9"))) return false;
  return std::ranges::contains(choice.toolkit_archs, CudaArch{arch.number});
}

bool MeetsMinimum(const CudaChoice& choice, CudaArch arch) {
  return !choice.minimum || arch.number >= choice.minimum->number;
}

// Returns the newest machine code that fits, or else the newest PTX that does.
std::set<CudaCode> Newest(const std::set<CudaCode>& codes, const auto& fits) {
  const auto rank = [](const CudaCode& code) { return std::pair(!code.ptx, code.arch.number); };
  std::set<CudaCode> best;
  for (const CudaCode& code : codes) {
    if (!fits(code)) continue;
    if (!best.empty() && rank(code) > rank(*best.begin())) best.clear();
    if (best.empty() || rank(code) == rank(*best.begin())) best.insert(code);
  }
  return best;
}

// Returns the codes that the driver would load on the GPU, or none if no code is sure to run.
std::set<CudaCode> DriversPick(const std::set<CudaCode>& codes, CudaArch gpu,
                               const CudaChoice& choice) {
  std::set<CudaCode> pick = Newest(codes, [&](const CudaCode& code) { return code.RunsOn(gpu); });
  // Orin runs the machine code of desktop Ampere since CUDA 13.2. An older driver makes no such
  // promise but may still prefer that code, so it stays beside the code that is sure to run.
  constexpr int kOrin = 87;
  if (gpu.number == kOrin) {
    std::set<CudaCode> lenient =
        Newest(codes, [&](const CudaCode& code) { return code.RunsOn(gpu) || code.RunsOn({86}); });
    if (choice.toolkit >= Version("13.2")) pick.clear();
    if (choice.toolkit >= Version("13.2") || !pick.empty()) pick.merge(lenient);
  }
  if (choice.needs_ptx)
    pick.merge(Newest(codes, [&](const CudaCode& code) { return code.ptx && code.RunsOn(gpu); }));
  return pick;
}

// The GPU's machine code, and its PTX if the driver needs that.
Result<std::set<CudaCode>> OwnCodes(const CudaChoice& choice, CudaArch gpu) {
  std::vector<CudaArch> archs = choice.toolkit_archs;
  if (gpu.suffix != 0 && ToolkitKnows(choice, gpu)) archs = {gpu};
  std::set<CudaCode> possible;
  for (const CudaArch arch : archs) {
    if (!MeetsMinimum(choice, arch)) continue;
    possible.insert({arch, false, arch});
    if (choice.needs_ptx) possible.insert({arch, true, arch});
  }
  if (auto pick = DriversPick(possible, gpu, choice); !pick.empty()) return pick;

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

// Returns the listed codes that the toolkit knows and min_cuda_arch allows.
std::set<CudaCode> Buildable(const CudaChoice& choice, Strings& notes) {
  std::set<CudaCode> usable;
  std::set<CudaCode> unknown;
  std::set<CudaCode> too_old;
  for (const CudaCode& code : choice.listed) {
    const bool known = ToolkitKnows(choice, code.arch) && ToolkitKnows(choice, code.source);
    (!MeetsMinimum(choice, code.source) ? too_old : known ? usable : unknown).insert(code);
  }
  for (const CudaArch gpu : choice.native ? choice.gpus : std::vector<CudaArch>())
    usable.merge(OwnCodes(choice, gpu).value_or(std::set<CudaCode>()));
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
  std::set<CudaCode> pick = DriversPick(usable, gpu, choice);
  if (pick.empty() && choice.listed_by_flags && !usable.empty()) {
    notes.push_back(fmt::format("nothing that the op's flags name runs on sm_{}", gpu.number));
    return usable;
  }
  if (pick.empty()) {
    pick = TRY(OwnCodes(choice, gpu));
    if (!choice.listed.empty())
      notes.push_back("added " + Names(pick) + ": nothing in the list runs on that GPU");
  }
  TRY(CheckDriver(choice, gpu, std::ranges::all_of(pick, &CudaCode::ptx)));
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
  const auto in_list = [&](CudaArch gpu) { return !DriversPick(usable, gpu, choice).empty(); };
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

Result<CudaCodes> ChooseCudaCodesForDeepSpeed(CudaChoice choice, Strings& notes) {
  // DeepSpeed will add PTX to the narrowed list too. That PTX is counted here only if the list
  // serves some GPUs and not others, since a list that serves none is replaced by their own machine
  // code.
  const std::set<CudaCode> listed(choice.listed.begin(), choice.listed.end());
  const auto is_served = [&](CudaArch gpu) { return !DriversPick(listed, gpu, choice).empty(); };
  const std::set<CudaCode> plain = Newest(listed, [&](const CudaCode& code) {
    return code.arch.suffix == 0 && ToolkitKnows(choice, code.arch);
  });
  if (!plain.empty() && std::ranges::none_of(listed, &CudaCode::ptx) &&
      std::ranges::any_of(choice.gpus, is_served) && !std::ranges::all_of(choice.gpus, is_served)) {
    choice.listed.push_back({plain.begin()->arch, true, plain.begin()->arch});
  }
  return ChooseCudaCodes(choice, notes);
}

Result<Strings> ChooseRocmArchs(const RocmChoice& choice, Strings& notes) {
  const Strings& gpus = choice.gpus;
  std::set<std::string> usable;
  for (const std::string& arch : choice.listed) {
    if (arch == "native") continue;
    if (!IsRocmArch(arch) && arch != kRocmSpirv) {
      return Fail(Code::kInvalid, "'" + arch +
                                      "' is no AMD GPU target; write them like gfx90a "
                                      "in PYTORCH_ROCM_ARCH and --offload-arch");
    }
    usable.insert(arch);
  }
  if (gpus.empty() && usable.empty()) return NoTarget("AMD", "gfx90a", "PYTORCH_ROCM_ARCH=gfx90a");

  // Returns the listed targets to build for the GPU, or none if none runs on it. Other variants of
  // its processor are kept, since each process chooses XNACK for itself. So are portable targets,
  // which cover more processors with each release.
  const auto listed_for = [&](std::string_view gpu) {
    std::set<std::string> pick = usable;
    std::erase_if(pick, [&](const auto& arch) {
      return RocmProcessor(arch) != RocmProcessor(gpu) && !IsPortableRocmTarget(arch);
    });
    const auto runs = [&](const auto& arch) { return RocmCodeRunsOn(arch, gpu); };
    return std::ranges::any_of(pick, runs) ? pick : std::set<std::string>();
  };
  if (std::ranges::contains(choice.listed, "native")) {
    // hipcc refuses a processor that is named both with and without a feature.
    for (const std::string& gpu : gpus) {
      const auto is_own = [&](const auto& arch) { return !IsPortableRocmTarget(arch); };
      if (std::ranges::none_of(listed_for(gpu), is_own)) usable.insert(gpu);
    }
  }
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
