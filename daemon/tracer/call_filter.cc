#include "daemon/tracer/call_filter.h"

#include <fcntl.h>

#include <vector>

#include "daemon/tracer/shared_log.h"

namespace opkiln {
namespace {

// A call stops only if all of these hold.
std::vector<scmp_arg_cmp> ConditionsToStop(const CallShape& shape) {
  std::vector<scmp_arg_cmp> conditions;
  // The program has logged a marked call itself.
  if (shape.folder == 0 && shape.path != CallShape::kNoArg)
    conditions.push_back({0, SCMP_CMP_NE, kLoggedCallMark, 0});
  // glibc implements fstat() as a call with AT_EMPTY_PATH, which names no path.
  if (shape.touch == Touch::kStatAt)
    conditions.push_back(
        {static_cast<unsigned>(shape.flags), SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, 0});
  return conditions;
}

}  // namespace

CallFilter MakeCallFilter(uint32_t arch) {
  CallFilter filter(seccomp_init(SCMP_ACT_ALLOW), seccomp_release);
  if (!filter) return filter;
  if (arch != seccomp_arch_native()) {
    seccomp_arch_remove(filter.get(), SCMP_ARCH_NATIVE);
    seccomp_arch_add(filter.get(), arch);
  }
  seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRACE(0));
  // Without this flag, kernels before 5.16 turn on a Spectre mitigation that slows a filtered
  // process.
  seccomp_attr_set(filter.get(), SCMP_FLTATR_CTL_SSB, 1);
  for (uint32_t row = 1; row < kSyscalls.size(); ++row) {
    // Skip a call that libseccomp does not know. Any other negative number is libseccomp's pseudo
    // number for a call, such as connect on POWER, which socketcall() also reaches. libseccomp
    // turns those into the right rules.
    if (seccomp_syscall_resolve_name_arch(arch, kSyscalls[row].name) == __NR_SCMP_ERROR) continue;
    const std::vector<scmp_arg_cmp> conditions = ConditionsToStop(kSyscalls[row].shape);
    if (seccomp_rule_add_array(filter.get(), SCMP_ACT_TRACE(row),
                               seccomp_syscall_resolve_name(kSyscalls[row].name), conditions.size(),
                               conditions.data()) != 0) {
      return {nullptr, seccomp_release};
    }
  }
  return filter;
}

}  // namespace opkiln
