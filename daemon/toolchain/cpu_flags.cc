#include "daemon/toolchain/cpu_flags.h"

#include <algorithm>
#include <array>
#include <span>

#include "daemon/toolchain/cpu_models.h"

namespace opkiln {
namespace {

struct SimdMacro {
  std::string_view name;
  std::string_view feature;
  std::string_view turned_off_by;
};

// The widest comes first. These are the names that DeepSpeed's sources test.
constexpr auto kSimdMacros = std::to_array<SimdMacro>({
    {"__AVX512__", "avx512f", "-mno-avx512f -mno-avx2 -mno-avx"},
    {"__AVX256__", "avx2", "-mno-avx2 -mno-avx"},
    {"__SVE__", "sve", "nosve nosimd"},
    {"__NEON__", "asimd", "nosimd"},
    {"__VSX__", "vsx", "-mno-vsx"},
    {"__SCALAR__", "", ""},
});

using Features = std::vector<const CpuFeature*>;

// Returns the features whose flags the compiler accepts. It bisects, to run the compiler seldom.
// NOLINTNEXTLINE(misc-no-recursion): halves its input.
Features Supported(std::span<const CpuFeature* const> features,
                   const std::function<Strings(const Features&)>& flags_for,
                   const Accepts& accepts) {
  Features all(features.begin(), features.end());
  if (all.empty() || accepts(flags_for(all))) return all;
  if (all.size() == 1) return {};
  Features first = Supported(features.first(all.size() / 2), flags_for, accepts);
  std::ranges::copy(Supported(features.subspan(all.size() / 2), flags_for, accepts),
                    std::back_inserter(first));
  return first;
}

// The model itself, or its nearest ancestor that the compiler knows.
const CpuModel* KnownModel(const v1::Cpu& cpu, const std::string& option, const Accepts& accepts) {
  const CpuModel* model = FindCpuModel(cpu.name());
  while (model != nullptr && !model->parent.empty() &&
         !accepts({option + std::string(model->name)})) {
    model = FindCpuModel(model->parent);
  }
  return model;
}

Features OptionalFeatures(const v1::Cpu& cpu, const auto& wanted) {
  Features features;
  for (const CpuFeature& feature : CpuFeatures()) {
    if (feature.machine == cpu.machine() && !feature.option.empty() && wanted(feature.name)) {
      features.push_back(&feature);
    }
  }
  return features;
}

CpuFlags ForX86(const v1::Cpu& cpu, const Accepts& accepts) {
  const CpuModel* known = KnownModel(cpu, "-march=", accepts);
  const CpuModel& model = known != nullptr ? *known : *FindCpuModel("x86-64");
  const std::string name(model.name);
  const Strings implied = FeaturesOf(model);
  const Strings maybe_implied = ImpliedBy(model);
  const auto has = [&](std::string_view feature) {
    return std::ranges::contains(cpu.features(), feature);
  };
  const auto switches = [&](const Features& features) {
    Strings flags;
    for (const CpuFeature* feature : features) {
      flags.push_back((has(feature->name) ? "-m" : "-mno-") + std::string(feature->option));
    }
    return flags;
  };
  const Features added = Supported(
      OptionalFeatures(
          cpu,
          [&](auto feature) { return has(feature) && !std::ranges::contains(implied, feature); }),
      switches, accepts);
  // A hypervisor may hide features of the model, which then have to be turned off.
  const Features hidden = Supported(
      OptionalFeatures(cpu,
                       [&](auto feature) {
                         return !has(feature) && std::ranges::contains(maybe_implied, feature);
                       }),
      switches, accepts);

  CpuFlags flags{.arch = {"-march=" + name},
                 .tune = {"-mtune=" + (model.vendor.empty() ? "generic" : name)}};
  Append(flags.arch, switches(added));
  Append(flags.arch, switches(hidden));
  std::ranges::copy_if(implied, std::back_inserter(flags.features), has);
  for (const CpuFeature* feature : added) flags.features.emplace_back(feature->name);
  return flags;
}

// The flags are built from the features and not from the model, since one Arm core is sold with
// different sets of them.
CpuFlags ForArm(const v1::Cpu& cpu, const Accepts& accepts) {
  const auto has = [&](std::string_view feature) {
    return std::ranges::contains(cpu.features(), feature);
  };
  const bool v8_2 = has("dcpop") && has("atomics") && has("asimdrdm") && has("crc32");
  const auto arch = [&](const Features& features) {
    std::string flag = v8_2 ? "-march=armv8.2-a" : "-march=armv8-a";
    for (const CpuFeature* feature : features) flag.append("+").append(feature->option);
    return Strings{flag};
  };
  const Features extensions = Supported(OptionalFeatures(cpu, has), arch, accepts);
  CpuFlags flags{.arch = arch(extensions), .features = {"asimd"}};
  for (const CpuFeature* feature : extensions) flags.features.emplace_back(feature->name);
  if (const CpuModel* model = KnownModel(cpu, "-mtune=", accepts);
      model != nullptr && !model->parent.empty()) {
    flags.tune = {"-mtune=" + std::string(model->name)};
    Append(flags.arch, flags.tune);
  }
  return flags;
}

CpuFlags ForPower(const v1::Cpu& cpu, const Accepts& accepts) {
  const CpuModel* model = KnownModel(cpu, "-mcpu=", accepts);
  const std::string name(model != nullptr ? model->name : "power8");
  return {.arch = {"-mcpu=" + name}, .tune = {"-mtune=" + name}, .features = {"vsx"}};
}

// Whether the flag is the `native` form of an option with this meaning. On Arm, modifiers may
// follow, as in -mcpu=native+nosve.
bool IsNative(std::string_view flag, Meaning meaning) {
  if (meaning == Meaning::kCpu) flag = flag.substr(0, flag.find('+'));
  const Option option = Recognize(flag, Dialect::kGnu);
  return option.meaning == meaning && option.Has(Trait::kNativeCpu);
}
bool IsNativeArch(std::string_view flag) { return IsNative(flag, Meaning::kCpu); }
bool IsNativeTune(std::string_view flag) { return IsNative(flag, Meaning::kTune); }

Options ToHost(const Strings& flags, Dialect dialect, const std::string& forwarder) {
  if (dialect == Dialect::kNvcc) {
    if (flags.empty()) return {};
    return {{Meaning::kToHost, "-Xcompiler", Join(flags, ","), /*separate=*/true}};
  }
  Strings args;
  for (const std::string& flag : flags) {
    Append(args, forwarder.empty() ? Strings{flag} : Strings{forwarder, flag});
  }
  return ParseOptions(args, dialect).value_or(Options());
}

void AgreeOnMacro(Options& options, const Strings& host_flags, const CpuFlags& cpu,
                  bool add_macro) {
  const auto available = [&](const SimdMacro& macro) {
    return (macro.feature.empty() || std::ranges::contains(cpu.features, macro.feature)) &&
           std::ranges::none_of(Split(macro.turned_off_by, " "),
                                [&](auto flag) { return std::ranges::contains(host_flags, flag); });
  };
  const std::string best(std::ranges::find_if(kSimdMacros, available)->name);
  for (Option& option : options) {
    const std::string_view name = std::string_view(option.value).substr(0, option.value.find('='));
    const auto* macro = std::ranges::find(kSimdMacros, name, &SimdMacro::name);
    if (option.name != "-D" || macro == kSimdMacros.end()) continue;
    if (!available(*macro)) option.value = best;
    add_macro = false;
  }
  if (add_macro) options.push_back({Meaning::kMacro, "-D", best});
}

}  // namespace

CpuFlags FlagsForCpu(const v1::Cpu& cpu, const Accepts& accepts) {
  if (cpu.machine() == "x86_64") return ForX86(cpu, accepts);
  if (cpu.machine() == "aarch64") return ForArm(cpu, accepts);
  if (cpu.machine() == "ppc64le") return ForPower(cpu, accepts);
  return {};
}

bool AsksForNative(const Options& options) {
  return std::ranges::any_of(options, [](const Option& option) {
    return std::ranges::any_of(HostFlags(option), [](const std::string& flag) {
      return IsNativeArch(flag) || IsNativeTune(flag);
    });
  });
}

Options ReplaceNative(Options options, Dialect dialect, const CpuFlags& cpu, bool add_macro) {
  const auto names_cpu = [](std::string_view flag) {
    return IsNativeArch(flag) || Recognize(flag, Dialect::kGnu).meaning == Meaning::kCpu;
  };
  Strings host_flags;
  for (const Option& option : options) Append(host_flags, HostFlags(option));
  const auto last = std::find_if(host_flags.rbegin(), host_flags.rend(), names_cpu);
  const bool native = last != host_flags.rend() && IsNativeArch(*last);

  Options result;
  std::string forwarder;
  for (Option& option : options) {
    const Strings flags = HostFlags(option);
    Strings kept;
    for (const std::string& flag : flags) {
      if (IsNativeTune(flag)) {
        Append(kept, cpu.tune);
      } else if (native ? !names_cpu(flag) : !IsNativeArch(flag)) {
        kept.push_back(flag);
      }
    }
    if (kept == flags) {
      result.push_back(std::move(option));
      continue;
    }
    forwarder = option.meaning == Meaning::kToHost ? option.name : "";
    std::ranges::move(ToHost(kept, dialect, forwarder), std::back_inserter(result));
  }
  if (!native) return result;
  Strings arch_flags = cpu.arch;
  // On Arm, modifiers may follow, as in native+nosve.
  const std::string modifiers = last->substr(std::min(last->find('+'), last->size()));
  if (!arch_flags.empty() && std::ranges::contains(cpu.features, "asimd"))
    arch_flags[0] += modifiers;
  Append(host_flags, Split(modifiers, "+"));
  const Options arch = ToHost(arch_flags, dialect, forwarder);
  // The CPU's flags go first, so that the user's own -m switches win, as they do over `native`.
  result.insert(result.begin(), arch.begin(), arch.end());
  AgreeOnMacro(result, host_flags, cpu, add_macro);
  return result;
}

}  // namespace opkiln
