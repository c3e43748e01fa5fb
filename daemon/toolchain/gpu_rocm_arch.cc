#include "daemon/toolchain/gpu_rocm_arch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

namespace opkiln {
namespace {

constexpr std::string_view kOverride = "HSA_OVERRIDE_GFX_VERSION";

// Each generic target, and how the names of its processors begin.
constexpr auto kGenericTargets = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gfx9-generic", "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c"},
    {"gfx9-4-generic", "gfx942 gfx950"},
    {"gfx10-1-generic", "gfx101"},
    {"gfx10-3-generic", "gfx103"},
    {"gfx11-generic", "gfx110 gfx115"},
    {"gfx11-7-generic", "gfx117"},
    {"gfx12-generic", "gfx120"},
    {"gfx12-5-generic", "gfx125"},
});

bool Covers(std::string_view target, std::string_view processor) {
  const auto* row =
      std::ranges::find(kGenericTargets, target, &decltype(kGenericTargets)::value_type::first);
  if (row == kGenericTargets.end()) return target == processor || target == kRocmSpirv;
  return target == processor ||
         std::ranges::any_of(Split(row->second, " "),
                             [&](std::string_view start) { return processor.starts_with(start); });
}

// "9.0.10" is gfx90a. The runtime uses no value of another form.
std::optional<std::string> ProcessorOfVersion(std::string_view version) {
  std::vector<unsigned> numbers;
  for (const std::string_view part : Split(Trim(version), ".")) {
    const std::optional<uint8_t> number = ParseInteger<uint8_t>(part);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  if (numbers.size() != 3 || numbers[0] == 0) return std::nullopt;
  return fmt::format("gfx{}{:x}{:x}", numbers[0], numbers[1], numbers[2]);
}

}  // namespace

std::string_view RocmProcessor(std::string_view target) {
  return target.substr(0, target.find(':'));
}

bool IsPortableRocmTarget(std::string_view target) {
  return target == kRocmSpirv || RocmProcessor(target).ends_with("-generic");
}

bool RocmCodeRunsOn(std::string_view target, std::string_view gpu) {
  const auto contradicts = [&](const std::string& feature) {
    return (target.contains(feature + "+") && gpu.contains(feature + "-")) ||
           (target.contains(feature + "-") && gpu.contains(feature + "+"));
  };
  return Covers(RocmProcessor(target), RocmProcessor(gpu)) && !contradicts(":xnack") &&
         !contradicts(":sramecc");
}

Strings WithGfxOverrides(Strings gpus, const Environment& environment, Strings& notes) {
  if (gpus.empty()) return gpus;
  if (const auto processor = ProcessorOfVersion(Get(environment, kOverride))) {
    for (std::string& gpu : gpus) {
      if (RocmProcessor(gpu) == *processor) continue;
      const std::string note = fmt::format("{} makes {} run as {}", kOverride, gpu, *processor);
      if (!std::ranges::contains(notes, note)) notes.push_back(note);
      gpu = *processor;
    }
  }
  // HSA_OVERRIDE_GFX_VERSION_2 is for the runtime's node 2. A process numbers only the nodes that
  // it may open, so the daemon cannot tell which GPU that is, and keeps them all.
  for (const auto& [name, value] : environment) {
    const bool is_for_one = name.starts_with(kOverride) && name != kOverride;
    const auto processor = is_for_one ? ProcessorOfVersion(value) : std::nullopt;
    if (!processor || std::ranges::contains(gpus, *processor)) continue;
    notes.push_back(fmt::format("{} makes a GPU run as {}", name, *processor));
    gpus.push_back(*processor);
  }
  return gpus;
}

}  // namespace opkiln
