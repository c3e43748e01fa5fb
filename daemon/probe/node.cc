#include "daemon/probe/node.h"

#include <gnu/libc-version.h>
#include <google/protobuf/util/json_util.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "daemon/toolchain/cpu_models.h"

namespace opkiln {

namespace {

// Reads only the first processor's entry, since the kernel samples each one's clock as it is read.
const std::string& CpuInfo() {
  static const std::string* const kFirst = [] {
    auto* first = new std::string;
    std::ifstream cpuinfo("/proc/cpuinfo");
    for (std::string line; std::getline(cpuinfo, line) && !line.empty();) *first += line + "\n";
    return first;
  }();
  return *kFirst;
}

}  // namespace

const v1::Cpu& LocalCpu() {
  static const v1::Cpu* const kCpu = [] {
    utsname names{};
    uname(&names);
    return new v1::Cpu(IdentifyCpu(names.machine, CpuInfo()));
  }();
  return *kCpu;
}

std::string LocalCpuDetails() {
  const auto keys = Split(
      "vendor_id,cpu family,model,cache size,flags,Features,CPU implementer,CPU part,cpu", ",");
  std::string details;
  for (const std::string_view line : Split(CpuInfo(), "\n")) {
    if (std::ranges::contains(keys, Trim(line.substr(0, line.find(':')))))
      details.append(line).push_back('\n');
  }
  return details;
}

std::string LocalLibc() { return gnu_get_libc_version(); }

Result<> ParseJson(std::string_view json, google::protobuf::Message& message) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (json.starts_with(kByteOrderMark)) json.remove_prefix(kByteOrderMark.size());
  const auto status = google::protobuf::util::JsonStringToMessage(std::string(json), &message);
  if (status.ok()) return {};
  return Fail(Code::kInvalid, std::string(status.message()));
}

Result<v1::Fingerprint> ParseFingerprint(std::string_view json) {
  v1::Fingerprint fingerprint;
  TRY(ParseJson(json, fingerprint));
  if (fingerprint.format() != kFingerprintFormat) {
    return Fail(Code::kInvalid, "its format is " + std::to_string(fingerprint.format()) +
                                    ", and this opkiln reads format 1");
  }
  v1::Cpu& cpu = *fingerprint.mutable_cpu();
  const CpuModel* model = FindCpuModel(cpu.name());
  if (model == nullptr || model->machine != cpu.machine()) {
    return Fail(Code::kInvalid, "it names no known CPU for the machine '" + cpu.machine() + "'");
  }
  std::ranges::sort(*cpu.mutable_features());
  return fingerprint;
}

}  // namespace opkiln
