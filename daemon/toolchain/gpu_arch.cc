#include "daemon/toolchain/gpu_arch.h"

#include <algorithm>
#include <array>
#include <map>

namespace opkiln {
namespace {

// The names that torch takes, and what it means by them.
constexpr auto kNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Kepler", "3.5+PTX"},
    {"Kepler+Tesla", "3.7"},
    {"Maxwell", "5.0 5.2+PTX"},
    {"Maxwell+Tegra", "5.3"},
    {"Pascal", "6.0 6.1+PTX"},
    {"Volta", "7.0+PTX"},
    {"Volta+Tegra", "7.2"},
    {"Turing", "7.5+PTX"},
    {"Ampere", "8.0 8.6+PTX"},
    {"Ampere+Tegra", "8.7"},
    {"Ada", "8.9+PTX"},
    {"Hopper", "9.0+PTX"},
    {"Blackwell", "10.0 10.3 12.0 12.1+PTX"},
    {"Blackwell+Tegra", "11.0"},
    {"Rubin", "10.7+PTX"},
});

bool StripSuffix(std::string_view& text, std::string_view suffix) {
  const bool found = text.ends_with(suffix);
  if (found) text.remove_suffix(suffix.size());
  return found;
}

// "sm_80,compute_80", also in brackets or quotes.
bool AddCodes(std::string_view list, CudaArch source, CudaCodes& codes) {
  for (const auto name : Split(list, ",[]\"\\ ")) {
    const auto arch = CudaArch::Parse(name);
    if (!arch) return false;
    codes.push_back({*arch, name.starts_with("compute_"), source});
  }
  return true;
}

// "arch=compute_80,code=[sm_80,compute_80]".
bool AddGencode(std::string_view value, CudaCodes& codes) {
  const std::string_view arch = After(value, "arch=");
  const auto source = CudaArch::Parse(arch.substr(0, arch.find(',')));
  const std::string_view list = After(value, "code=");
  return source && !list.empty() && AddCodes(list.substr(0, list.find(",arch=")), *source, codes);
}

// Without -code, sm_80 stands for sm_80 and compute_80. sm_90a and sm_100f also bring the
// PTX without their suffix, which later GPUs can run.
void AddShorthand(CudaArch arch, bool is_real, CudaCodes& codes) {
  if (is_real) codes.push_back({arch, false, arch});
  codes.push_back({arch, true, arch});
  if (const CudaArch plain{arch.number}; plain != arch) codes.push_back({plain, true, plain});
}

// Adds the codes of -arch=all or all-major. By nvcc's manual, both include the oldest architecture,
// and PTX for the newest major version.
void AddAll(const std::vector<CudaArch>& archs, bool major_only, CudaCodes& codes) {
  if (archs.empty()) return;
  const auto [oldest, newest] = std::ranges::minmax(archs);
  for (const CudaArch arch : archs) {
    if (!major_only || arch.number % 10 == 0 || arch == oldest)
      codes.push_back({arch, false, arch});
  }
  const CudaArch last{newest.generation() * 10};
  codes.push_back({last, true, last});
}

// CUDA 13 renamed Thor from 10.1 to 11.0.
int CurrentNumber(CudaArch arch) { return arch.number == 101 ? 110 : arch.number; }

bool IsTegra(CudaArch arch) {
  return std::ranges::contains(std::array{53, 62, 72, 87, 110}, CurrentNumber(arch));
}

}  // namespace

std::optional<CudaArch> CudaArch::Parse(std::string_view text) {
  CudaArch arch;
  if (text.ends_with('a') || text.ends_with('f')) {
    arch.suffix = text.back();
    text.remove_suffix(1);
  }
  std::string digits;
  if (text.starts_with("sm_") || text.starts_with("compute_")) {
    digits = After(text, "_");
  } else if (text.size() > 2 && text[text.size() - 2] == '.') {
    digits = std::string(text.substr(0, text.size() - 2)) + text.back();
  }
  arch.number = ParseInteger<int>(digits).value_or(0);
  if (arch.number < 10 || arch.number > 999) return std::nullopt;
  return arch;
}

std::string CudaArch::digits() const {
  return std::to_string(number) + (suffix == 0 ? "" : std::string(1, suffix));
}

std::string CudaArch::dotted() const {
  return std::to_string(generation()) + "." + std::to_string(number % 10);
}

bool CudaCode::RunsOn(CudaArch gpu) const {
  if (ptx && arch.suffix == 0) return gpu.number >= arch.number;
  // Tegra shares machine code neither with desktop GPUs nor among its own models.
  if (arch.suffix == 'a' || IsTegra(arch) || IsTegra(gpu))
    return CurrentNumber(gpu) == CurrentNumber(arch);
  return gpu.number >= arch.number && gpu.generation() == arch.generation();
}

std::string CudaCode::name() const { return (ptx ? "compute_" : "sm_") + arch.digits(); }

std::string CudaCode::flag() const {
  return "-gencode=arch=compute_" + source.digits() + ",code=" + name();
}

Result<CudaCodes> ParseCudaArchList(std::string_view list) {
  CudaCodes codes;
  for (const std::string_view entry : Split(list, " ;,\t\r\n\"'")) {
    if (entry == "native") continue;
    std::string_view bare = entry;
    const bool all_ptx = StripSuffix(bare, "+PTX");
    const auto* named = std::ranges::find(kNames, bare, &decltype(kNames)::value_type::first);
    for (std::string_view number : Split(named == kNames.end() ? entry : named->second, " ")) {
      const bool ptx = StripSuffix(number, "+PTX") || all_ptx;
      const auto arch = CudaArch::Parse(number);
      if (!arch) {
        return Fail(Code::kInvalid, "TORCH_CUDA_ARCH_LIST has '" + std::string(entry) +
                                        "'; write entries like 8.0, 9.0a, 12.0+PTX or Ampere");
      }
      codes.push_back({*arch, false, *arch});
      if (ptx) codes.push_back({*arch, true, *arch});
    }
  }
  return codes;
}

std::string FormatCudaArchList(const CudaCodes& codes) {
  std::map<CudaArch, bool> has_ptx;
  for (const CudaCode& code : codes) has_ptx[code.arch] |= code.ptx;
  Strings entries;
  for (const auto& [arch, ptx] : has_ptx) {
    entries.push_back(arch.dotted() + (arch.suffix == 0 ? "" : std::string(1, arch.suffix)) +
                      (ptx ? "+PTX" : ""));
  }
  return Join(entries, ";");
}

std::optional<CudaCodes> TakeCudaCodes(Options& options,
                                       const std::vector<CudaArch>& toolkit_archs) {
  Options rest = options;
  CudaCodes codes;
  for (const std::string& value : Take(rest, Meaning::kGencode)) {
    if (!AddGencode(value, codes)) return std::nullopt;
  }
  const Strings archs = Take(rest, Meaning::kGpuArch);
  const Strings code_lists = Take(rest, Meaning::kGpuCode);
  if (archs.empty() && !code_lists.empty()) return std::nullopt;
  if (!archs.empty() && (archs.back() == "all" || archs.back() == "all-major")) {
    AddAll(toolkit_archs, archs.back() == "all-major", codes);
  } else if (!archs.empty() && archs.back() != "native") {
    const auto source = CudaArch::Parse(archs.back());
    if (!source) return std::nullopt;
    if (code_lists.empty()) AddShorthand(*source, !archs.back().starts_with("compute_"), codes);
    if (!AddCodes(Join(code_lists, ","), *source, codes)) return std::nullopt;
  }
  options = std::move(rest);
  return codes;
}

bool IsRocmArch(std::string_view text) {
  return text.size() > 4 && text.starts_with("gfx") && text[3] >= '1' && text[3] <= '9' &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789:+-") ==
             std::string_view::npos;
}

}  // namespace opkiln
