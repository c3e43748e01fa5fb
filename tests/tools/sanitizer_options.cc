// The daemon and its helpers start with an empty environment, so the sanitizers'
// options are linked in.

#include <sys/prctl.h>

#pragma GCC visibility push(default)
// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' own names.
extern "C" {

// The leak check needs ptrace, which one test's seccomp filter denies.
int __lsan_is_turned_off() { return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); }

// These libraries are not built with TSan, so it cannot see how they synchronise.
const char* __tsan_default_options() { return "ignore_noninstrumented_modules=1"; }
const char* __tsan_default_suppressions() {
  return "race:librocksdb.so\nrace:libgrpc.so\nrace:libgrpc++.so\nrace:libgpr.so\n";
}
}
// NOLINTEND(bugprone-reserved-identifier)
#pragma GCC visibility pop
