#include "daemon/tracer/call_filter.h"

#include <fcntl.h>

#include "daemon/tracer/shared_log.h"

namespace opkiln {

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
    // Two kinds of calls pass. glibc implements fstat() as a kStatAt call with AT_EMPTY_PATH, which
    // names no path. And a compiler has logged its marked opens itself.
    const CallShape& shape = kSyscalls[row].shape;
    const bool may_be_marked = shape.touch == Touch::kOpen && shape.folder == 0;
    const scmp_arg_cmp stops = may_be_marked ? scmp_arg_cmp{0, SCMP_CMP_NE, kLoggedCallMark, 0}
                                             : scmp_arg_cmp{static_cast<unsigned>(shape.flags),
                                                            SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, 0};
    if (seccomp_rule_add_array(
            filter.get(), SCMP_ACT_TRACE(row), seccomp_syscall_resolve_name(kSyscalls[row].name),
            may_be_marked || shape.touch == Touch::kStatAt ? 1 : 0, &stops) != 0) {
      return {nullptr, seccomp_release};
    }
  }
  return filter;
}

}  // namespace opkiln
