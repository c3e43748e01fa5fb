// deny_ptrace COMMAND...: runs a command as a site that forbids ptrace would.

#include <seccomp.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

int main(int /*argc*/, char** argv) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ptrace), 0) == 0 &&
      seccomp_load(filter) == 0) {
    execvp(argv[1], argv + 1);
  }
  std::perror("deny_ptrace");
  return 127;
}
