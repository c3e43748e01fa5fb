#include "daemon/toolchain/cpu_models.h"

#include <algorithm>
#include <array>

namespace opkiln {
namespace {

constexpr std::string_view kX86 = "x86_64";
constexpr std::string_view kArm = "aarch64";
constexpr std::string_view kPower = "ppc64le";
constexpr std::string_view kIntel = "GenuineIntel";
constexpr std::string_view kAmd = "AuthenticAMD";

// A CPU gets the name of the last model that fits it. A test compares these features with those
// that real compilers turn on for each name.
constexpr auto kModels = std::to_array<CpuModel>({
    {kX86, "x86-64", "", "", "", ""},
    {kX86, "x86-64-v2", "x86-64", "", "sse4_2", "pni ssse3 sse4_1 sse4_2 popcnt cx16"},
    {kX86, "x86-64-v3", "x86-64-v2", "", "avx2", "avx avx2 bmi1 bmi2 f16c fma abm movbe"},
    {kX86, "x86-64-v4", "x86-64-v3", "", "avx512vl", "avx512f avx512bw avx512cd avx512dq avx512vl"},
    {kX86, "haswell", "x86-64-v3", kIntel, "avx2", "pclmulqdq rdrand"},
    {kX86, "broadwell", "haswell", kIntel, "avx2 adx", "adx rdseed 3dnowprefetch"},
    {kX86, "skylake", "broadwell", kIntel, "avx2 clflushopt", "aes clflushopt"},
    {kX86, "alderlake", "skylake", kIntel, "avx_vnni",
     "clwb sha_ni gfni vaes vpclmulqdq avx_vnni movdiri movdir64b"},
    {kX86, "skylake-avx512", "skylake", kIntel, "avx512vl",
     "clwb avx512f avx512bw avx512cd avx512dq avx512vl"},
    {kX86, "cascadelake", "skylake-avx512", kIntel, "avx512_vnni", "avx512_vnni"},
    {kX86, "cooperlake", "cascadelake", kIntel, "avx512_bf16", "avx512_bf16"},
    {kX86, "icelake-server", "cascadelake", kIntel, "avx512_vbmi2",
     "avx512ifma avx512vbmi avx512_vbmi2 avx512_bitalg avx512_vpopcntdq gfni vaes vpclmulqdq "
     "sha_ni"},
    {kX86, "sapphirerapids", "icelake-server", kIntel, "avx512_fp16",
     "avx512_bf16 avx512_fp16 avx_vnni amx_tile amx_int8 amx_bf16 movdiri movdir64b"},
    {kX86, "graniterapids", "sapphirerapids", kIntel, "amx_fp16", "amx_fp16"},
    {kX86, "znver1", "x86-64-v3", kAmd, "avx2 sha_ni",
     "sse4a aes pclmulqdq rdrand rdseed adx 3dnowprefetch clflushopt clzero sha_ni"},
    {kX86, "znver2", "znver1", kAmd, "avx2 clwb", "clwb"},
    {kX86, "znver3", "znver2", kAmd, "vaes", "vaes vpclmulqdq"},
    {kX86, "znver4", "znver3", kAmd, "avx512vl",
     "avx512f avx512bw avx512cd avx512dq avx512vl avx512ifma avx512vbmi avx512_vbmi2 avx512_vnni "
     "avx512_bf16 avx512_bitalg avx512_vpopcntdq gfni"},
    {kX86, "znver5", "znver4", kAmd, "avx512_vp2intersect",
     "avx_vnni avx512_vp2intersect movdiri movdir64b"},

    {kArm, "armv8-a", "", "", "", "asimd"},
    {kArm, "a64fx", "armv8-a", "0x46", "0x001", "crc32 atomics asimdrdm dcpop asimdhp sve"},
    {kArm, "neoverse-n1", "armv8-a", "0x41", "0xd0c",
     "crc32 atomics asimdrdm dcpop asimdhp asimddp lrcpc"},
    {kArm, "neoverse-v1", "neoverse-n1", "0x41", "0xd40", "asimdfhm sve i8mm bf16"},
    {kArm, "neoverse-n2", "neoverse-v1", "0x41", "0xd49", "sve2"},
    {kArm, "neoverse-v2", "neoverse-n2", "0x41", "0xd4f", ""},

    {kPower, "power8", "", "", "", "vsx"},
    {kPower, "power9", "power8", "", "POWER9", ""},
    {kPower, "power10", "power9", "", "POWER10", ""},
    {kPower, "power11", "power10", "", "POWER11", ""},
});

// The features that compiled code uses. Those that only an operating system uses are left out,
// since hypervisors mask them and each would split the cache for nothing.
constexpr auto kFeatures = std::to_array<CpuFeature>({
    {kX86, "pni", "sse3"},
    {kX86, "ssse3", "ssse3"},
    {kX86, "sse4_1", "sse4.1"},
    {kX86, "sse4_2", "sse4.2"},
    {kX86, "sse4a", "sse4a"},
    {kX86, "popcnt", "popcnt"},
    {kX86, "cx16", "cx16"},
    {kX86, "avx", "avx"},
    {kX86, "avx2", "avx2"},
    {kX86, "bmi1", "bmi"},
    {kX86, "bmi2", "bmi2"},
    {kX86, "f16c", "f16c"},
    {kX86, "fma", "fma"},
    {kX86, "abm", "lzcnt"},
    {kX86, "movbe", "movbe"},
    {kX86, "aes", "aes"},
    {kX86, "pclmulqdq", "pclmul"},
    {kX86, "rdrand", "rdrnd"},
    {kX86, "rdseed", "rdseed"},
    {kX86, "adx", "adx"},
    {kX86, "3dnowprefetch", "prfchw"},
    {kX86, "clflushopt", "clflushopt"},
    {kX86, "clwb", "clwb"},
    {kX86, "clzero", "clzero"},
    {kX86, "sha_ni", "sha"},
    {kX86, "gfni", "gfni"},
    {kX86, "vaes", "vaes"},
    {kX86, "vpclmulqdq", "vpclmulqdq"},
    {kX86, "movdiri", "movdiri"},
    {kX86, "movdir64b", "movdir64b"},
    {kX86, "avx_vnni", "avxvnni"},
    {kX86, "avx512f", "avx512f"},
    {kX86, "avx512bw", "avx512bw"},
    {kX86, "avx512cd", "avx512cd"},
    {kX86, "avx512dq", "avx512dq"},
    {kX86, "avx512vl", "avx512vl"},
    {kX86, "avx512ifma", "avx512ifma"},
    {kX86, "avx512vbmi", "avx512vbmi"},
    {kX86, "avx512_vbmi2", "avx512vbmi2"},
    {kX86, "avx512_vnni", "avx512vnni"},
    {kX86, "avx512_bf16", "avx512bf16"},
    {kX86, "avx512_fp16", "avx512fp16"},
    {kX86, "avx512_bitalg", "avx512bitalg"},
    {kX86, "avx512_vpopcntdq", "avx512vpopcntdq"},
    {kX86, "avx512_vp2intersect", "avx512vp2intersect"},
    {kX86, "amx_tile", "amx-tile"},
    {kX86, "amx_int8", "amx-int8"},
    {kX86, "amx_bf16", "amx-bf16"},
    {kX86, "amx_fp16", "amx-fp16"},

    {kArm, "asimd", ""},
    {kArm, "dcpop", ""},
    {kArm, "asimdrdm", ""},
    {kArm, "crc32", "crc"},
    {kArm, "atomics", "lse"},
    {kArm, "asimdhp", "fp16"},
    {kArm, "asimddp", "dotprod"},
    {kArm, "lrcpc", "rcpc"},
    {kArm, "asimdfhm", "fp16fml"},
    {kArm, "aes", "aes"},
    {kArm, "sha2", "sha2"},
    {kArm, "sha3", "sha3"},
    {kArm, "sve", "sve"},
    {kArm, "sve2", "sve2"},
    {kArm, "i8mm", "i8mm"},
    {kArm, "bf16", "bf16"},

    {kPower, "vsx", ""},
});

// The value in the first line that reads "key : value".
std::string_view Field(std::string_view cpuinfo, std::string_view key) {
  for (const auto line : Split(cpuinfo, "\n")) {
    if (Trim(line.substr(0, line.find(':'))) == key) return After(line, ":");
  }
  return {};
}

bool Fits(const CpuModel& model, const v1::Cpu& cpu, std::string_view cpuinfo) {
  if (model.machine != cpu.machine()) return false;
  if (!model.vendor.empty() && model.vendor != cpu.vendor()) return false;
  return std::ranges::all_of(Split(model.marks, " "), [&](std::string_view mark) {
    if (model.machine == kArm) return Field(cpuinfo, "CPU part") == mark;
    if (model.machine == kX86) return std::ranges::contains(cpu.features(), mark);
    // The kernel writes "POWER10" and "Power11".
    const std::string_view name = Field(cpuinfo, "cpu");
    return name.size() > 5 && name.substr(5).starts_with(mark.substr(5));
  });
}

}  // namespace

std::span<const CpuModel> CpuModels() { return kModels; }
std::span<const CpuFeature> CpuFeatures() { return kFeatures; }

const CpuModel* FindCpuModel(std::string_view name) {
  const auto* found = std::ranges::find(kModels, name, &CpuModel::name);
  return found == kModels.end() ? nullptr : found;
}

Strings FeaturesOf(const CpuModel& model) {
  Strings features;
  for (const CpuModel* at = &model; at != nullptr; at = FindCpuModel(at->parent)) {
    Append(features, Split(at->added_features, " "));
  }
  std::ranges::sort(features);
  return features;
}

Strings ImpliedBy(const CpuModel& model) {
  Strings features = FeaturesOf(model);
  // g++ 12.2 credits Sapphire Rapids with an extension that it does not have.
  if (std::ranges::contains(features, "amx_tile")) features.emplace_back("avx512_vp2intersect");
  return features;
}

Result<v1::Cpu> CpuByName(std::string_view name) {
  const CpuModel* model = FindCpuModel(name);
  if (model == nullptr) {
    Strings names;
    for (const CpuModel& known : kModels) names.emplace_back(known.name);
    return Fail(Code::kInvalid, "unknown CPU '" + std::string(name) + "'. Name one of " +
                                    Join(names, ", ") +
                                    ", or save `opkiln fingerprint` on that node and use --target");
  }
  v1::Cpu cpu;
  cpu.set_machine(std::string(model->machine));
  cpu.set_name(std::string(name));
  cpu.set_vendor(std::string(model->vendor));
  for (const std::string& feature : FeaturesOf(*model)) cpu.add_features(feature);
  return cpu;
}

v1::Cpu IdentifyCpu(std::string_view machine, std::string_view cpuinfo) {
  v1::Cpu cpu;
  cpu.set_machine(std::string(machine));
  cpu.set_vendor(std::string(Field(cpuinfo, machine == kArm ? "CPU implementer" : "vendor_id")));
  // Every little-endian POWER has VSX.
  const auto listed = Split(
      machine == kPower ? "vsx" : Field(cpuinfo, machine == kArm ? "Features" : "flags"), " ");
  for (const CpuFeature& feature : kFeatures) {
    if (feature.machine == machine && std::ranges::contains(listed, feature.name)) {
      cpu.add_features(std::string(feature.name));
    }
  }
  std::ranges::sort(*cpu.mutable_features());
  for (const CpuModel& model : kModels) {
    if (Fits(model, cpu, cpuinfo)) cpu.set_name(std::string(model.name));
  }
  return cpu;
}

}  // namespace opkiln
