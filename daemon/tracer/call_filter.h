#ifndef OPKILN_DAEMON_TRACER_CALL_FILTER_H_
#define OPKILN_DAEMON_TRACER_CALL_FILTER_H_

#include <seccomp.h>

#include <array>
#include <cstdint>
#include <memory>

#include "daemon/tracer/file_calls.h"
#include "daemon/tracer/redirects.h"

namespace opkiln {

// The handling that a system call needs beyond recording one path.

enum class Special : uint8_t { kNone, kTwoPaths, kOpenHow, kConnect, kOpaque };

struct Syscall {
  const char* name;
  CallShape shape;
  Special special = Special::kNone;
  // What the call does to its first path. For an open, the flags decide that.
  Change change = Change::kNone;
};

inline constexpr CallShape kNoShape{Touch::kIgnore};

// The system calls at which the tracer stops a command. The seccomp filter reports a call by its
// row in this table and not by its number, so one table serves every architecture.
inline constexpr auto kSyscalls = std::to_array<Syscall>({
    {"a call of another architecture", kNoShape, Special::kOpaque},
    {"open", OnPath(Touch::kOpen)},
    {"openat", AtFolder(Touch::kOpen)},
    {"openat2", AtFolder(Touch::kOpen), Special::kOpenHow},
    {"stat", OnPath(Touch::kStat)},
    {"lstat", OnPath(Touch::kLink)},
    {"newfstatat", AtFolder(Touch::kStatAt, 3)},
    {"statx", AtFolder(Touch::kStatAt, 2)},
    {"access", OnPath(Touch::kStat)},
    {"faccessat", AtFolder(Touch::kStat)},
    {"faccessat2", AtFolder(Touch::kStatAt, 3)},
    {"readlink", OnPath(Touch::kLink)},
    {"readlinkat", AtFolder(Touch::kLink)},
    {"chdir", OnPath(Touch::kStat)},
    {"getdents", OnDescriptor(Touch::kList)},
    {"getdents64", OnDescriptor(Touch::kList)},
    {"execve", OnPath(Touch::kRun)},
    {"execveat", AtFolder(Touch::kRun)},
    {"creat", OnPath(Touch::kWrite), Special::kNone, Change::kWrite},
    {"truncate", OnPath(Touch::kAppend)},
    {"mkdir", OnPath(Touch::kWrite), Special::kNone, Change::kMakeFolder},
    {"mkdirat", AtFolder(Touch::kWrite), Special::kNone, Change::kMakeFolder},
    {"rmdir", OnPath(Touch::kWrite), Special::kNone, Change::kRemoveFolder},
    {"unlink", OnPath(Touch::kWrite), Special::kNone, Change::kRemove},
    {"unlinkat", AtFolder(Touch::kWrite), Special::kNone, Change::kRemove},
    {"rename", OnPath(Touch::kRead), Special::kTwoPaths, Change::kRenameAway},
    {"renameat", AtFolder(Touch::kRead), Special::kTwoPaths, Change::kRenameAway},
    {"renameat2", AtFolder(Touch::kRead), Special::kTwoPaths, Change::kRenameAway},
    {"link", OnPath(Touch::kRead), Special::kTwoPaths},
    {"linkat", AtFolder(Touch::kRead), Special::kTwoPaths},
    {"chmod", OnPath(Touch::kAppend), Special::kNone, Change::kSetMode},
    {"fchmodat", AtFolder(Touch::kAppend), Special::kNone, Change::kSetMode},
    {"chown", OnPath(Touch::kAppend)},
    {"lchown", OnPath(Touch::kAppend)},
    {"fchownat", AtFolder(Touch::kAppend)},
    {"utimensat", AtFolder(Touch::kAppend)},
    {"connect", kNoShape, Special::kConnect},
    // After one of these calls, a path no longer tells which file is read, so the command's inputs
    // count as unknown.
    {"symlink", kNoShape, Special::kOpaque},
    {"symlinkat", kNoShape, Special::kOpaque},
    {"chroot", kNoShape, Special::kOpaque},
    {"mount", kNoShape, Special::kOpaque},
    {"setns", kNoShape, Special::kOpaque},
    {"open_by_handle_at", kNoShape, Special::kOpaque},
    {"io_uring_setup", kNoShape, Special::kOpaque},
});

using CallFilter = std::unique_ptr<void, decltype(&seccomp_release)>;

// Builds the seccomp filter for `arch`, one of libseccomp's SCMP_ARCH_* values. Returns null on
// error.
CallFilter MakeCallFilter(uint32_t arch);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_CALL_FILTER_H_
