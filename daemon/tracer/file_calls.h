// What the tracer and the preloaded library both know about file calls.
// Header-only and free of allocation, since the library runs after vfork().

#ifndef OPKILN_DAEMON_TRACER_FILE_CALLS_H_
#define OPKILN_DAEMON_TRACER_FILE_CALLS_H_

#include <fcntl.h>

#include <array>
#include <cstdint>
#include <string_view>

#include "common/base/program_names.h"
#include "daemon/base/file_identity.h"

namespace opkiln {

enum class Touch : uint8_t {
  kStat,
  kLink,  // Like kStat, but does not follow a final symlink.
  kRead,
  kList,
  kRun,
  kWrite,   // Replaces or removes the file, so a later read of it is not an input.
  kAppend,  // Changes the file, and keeps its earlier contents.
  kUpdate,  // Like kAppend, and reads the file too.
  kIgnore,
  // Classify() turns these two into one of the above, by the call's flags.
  kOpen,
  kStatAt,
  // These three are only in the preloaded library's log.
  kExecs,  // Adds `identity.size`, 1 or -1, to the count of programs yet to announce themselves.
  kUntracked,
  kStopped,  // The program killed itself. The record's text is the reason.
};

// The positions of a call's arguments. If `folder` is kNoArg, the path is relative to the working
// folder. If `path` is kNoArg, the call acts on the descriptor in `folder` itself.
struct CallShape {
  static constexpr int8_t kNoArg = -1;
  Touch touch;
  int8_t folder = kNoArg;
  int8_t path = 0;
  int8_t flags = kNoArg;
};

constexpr CallShape OnPath(Touch touch, int8_t path = 0) {
  return {touch, CallShape::kNoArg, path, static_cast<int8_t>(path + 1)};
}
constexpr CallShape AtFolder(Touch touch, int8_t flags = 2, int8_t folder = 0) {
  return {touch, folder, static_cast<int8_t>(folder + 1), flags};
}
constexpr CallShape OnDescriptor(Touch touch) { return {touch, 0, CallShape::kNoArg, 0}; }

constexpr Touch Classify(Touch touch, uint64_t flags, std::string_view path) {
  if (touch == Touch::kStatAt) {
    touch = (flags & AT_SYMLINK_NOFOLLOW) != 0 ? Touch::kLink : Touch::kStat;
  } else if (touch == Touch::kOpen) {
    if ((flags & O_TMPFILE) == O_TMPFILE) return Touch::kIgnore;
    if ((flags & (O_TRUNC | O_EXCL)) != 0) return Touch::kWrite;
    // An append or a touch keeps the file's contents, so a later read of it is still an input.
    if ((flags & O_ACCMODE) == O_WRONLY) return Touch::kAppend;
    if ((flags & O_ACCMODE) == O_RDWR) return Touch::kUpdate;
    return (flags & O_PATH) != 0 ? Touch::kStat : Touch::kRead;
  }
  const bool follows_anyway = path.ends_with('/') || path.ends_with("/.");
  return touch == Touch::kLink && follows_anyway ? Touch::kStat : touch;
}

// The paths that cannot affect an output, and so are not recorded as inputs.
inline constexpr auto kIrrelevant = std::to_array<std::string_view>({
    "/proc",
    "/sys",
    "/dev",
    // Each package install rewrites this cache. The libraries that it names are traced.
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    "/usr/lib/locale",
    "/usr/share/locale",
    "/etc/localtime",
    "/usr/share/zoneinfo",
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
});

constexpr bool IsIrrelevant(std::string_view path, std::string_view scratch) {
  const auto within = [&](std::string_view folder) {
    return path.starts_with(folder) &&
           (path.size() == folder.size() || path[folder.size()] == '/') &&
           !path.substr(folder.size()).contains("/..");
  };
  if (within("/dev/shm") || within("/proc/self/cwd") || within("/proc/self/root")) {
    return within(scratch);
  }
  for (const std::string_view folder : kIrrelevant) {
    if (within(folder)) return true;
  }
  return within(scratch);
}

inline constexpr std::string_view kOpensStream = "it opens one of its caller's streams";
inline constexpr std::string_view kAddsToFile = "it adds to a file";

// When a launcher call cannot be cached, the launcher runs the command again without the daemon. So
// the traced run must be stopped before a call whose effect would then happen twice, or that opens
// a stream which only the launcher's caller has. Returns the reason to stop, or an empty string.
// `has_descriptor` takes a descriptor's number as text, and says whether the process has it open.
template <typename HasDescriptor>
std::string_view ReasonToStop(Touch touch, std::string_view path, std::string_view scratch,
                              const HasDescriptor& has_descriptor) {
  const bool changes = touch == Touch::kAppend || touch == Touch::kUpdate;
  // clang reads the links of its own descriptors, to learn its files' real paths.
  if (touch == Touch::kIgnore || touch == Touch::kLink) return {};
  // bash opens /dev/tty for reading and writing at each start, only to see whether there is a
  // terminal. So that kind of open is allowed.
  const bool terminal = path == "/dev/tty" && touch != Touch::kUpdate;
  if (path == "/dev/stdin" || path == "/dev/stdout" || terminal) return kOpensStream;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (!path.starts_with(folder)) continue;
    const std::string_view number = path.substr(folder.size());
    // A shell script can name descriptors up to 9. The runner fills those with stand-ins, so their
    // being open does not show that the command opened them.
    const bool callers = number.size() == 1 ? number != "2" : !has_descriptor(number);
    return callers ? kOpensStream : std::string_view();
  }
  return changes && !IsIrrelevant(path, scratch) ? kAddsToFile : std::string_view();
}

// Returns the identity of the file that a call is about to use. If the file changed a moment ago,
// this first waits until a further change would get another timestamp. `stat_at` is fstatat(), or a
// raw system call where fstatat() is intercepted.
template <typename StatAt>
FileIdentity IdentityBefore(Touch touch, const char* path, const StatAt& stat_at) {
  const auto identify = [&] {
    struct stat info{};
    const int flags = touch == Touch::kLink ? AT_SYMLINK_NOFOLLOW : 0;
    return stat_at(AT_FDCWD, path, &info, flags) == 0 ? FileIdentity::Of(info) : FileIdentity();
  };
  if (touch == Touch::kWrite) return {};
  const FileIdentity identity = identify();
  const bool contents_count =
      touch == Touch::kList ||
      (identity.is_file() &&
       (touch == Touch::kRead || touch == Touch::kUpdate || touch == Touch::kRun));
  const int64_t wait = contents_count ? identity.NanosecondsUntilSettled() : 0;
  if (wait == 0) return identity;
  const timespec pause{wait / FileIdentity::kSecond, wait % FileIdentity::kSecond};
  nanosleep(&pause, nullptr);
  return identify();
}

// A record in the preloaded library's log or in the shared log. The path follows it.
struct LoggedCall {
  FileIdentity identity;
  uint32_t path_size = 0;
  Touch touch = Touch::kIgnore;
  uint8_t by_compiler = 0;  // IsCompilerProper() of the calling program.
};

// Names the scratch folder for the preloaded library. The log is that path with
// kLogSuffix.
inline constexpr const char* kScratchVariable = "OPKILN_TRACE_SCRATCH";
// This variable is set for a launcher call, and makes the preloaded library apply ReasonToStop().
inline constexpr const char* kLauncherVariable = "OPKILN_TRACE_LAUNCHER";
inline constexpr std::string_view kLogSuffix = ".calls";

// A command that connects to a server (distcc, sccache) may have files read where they are not
// traced. Name service sockets are exempt, since they only look up user names.
constexpr bool IsNameService(std::string_view socket_path) {
  return socket_path.contains("/nscd/") || socket_path.contains("/sss/") ||
         socket_path.contains("/nslcd/") || socket_path.contains("/systemd/userdb/");
}

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_FILE_CALLS_H_
