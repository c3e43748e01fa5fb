// The library that lets a toolchain's programs log their own reads and lookups. shared_log.h says
// why.
//
// It handles only the common outcomes. In any other case it makes the call without the mark, and
// the tracer stops the program as usual. It uses no recent symbol of the C library, since a
// compiler may bring an older one.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "daemon/tracer/shared_log.h"

// The C library's own functions, under names that this library does not replace.
extern "C" char* RealPathOfLibc(const char*, char*, size_t) __asm__("__realpath_chk");
extern "C" FILE* OpenStreamOfLibc(const char*, const char*) __asm__("_IO_fopen");

namespace opkiln {
namespace {

using PathBuffer = std::array<char, PATH_MAX>;

// This is null in any program but a toolchain's, because the recorder has to know which paths a
// script has examined.
SharedLog* shared_log = nullptr;
bool is_compiler_proper = false;

int Marked(int call, const char* path, auto... more) {
  return static_cast<int>(syscall(call, kLoggedCallMark, path, more...));
}

__attribute__((constructor)) void MapLog() {
  const char* path = getenv(kSharedLogVariable);
  PathBuffer buffer;
  const int size = Marked(SYS_readlinkat, "/proc/self/exe", buffer.data(), buffer.size());
  const std::string_view program(buffer.data(), std::max(size, 0));
  is_compiler_proper = IsCompilerProper(program);
  if (path == nullptr || !(is_compiler_proper || IsCompilerDriver(program))) return;
  const int fd = Marked(SYS_openat, path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return;
  void* memory = mmap(nullptr, sizeof(SharedLog), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory != MAP_FAILED) shared_log = static_cast<SharedLog*>(memory);
  close(fd);
}

// Writes the absolute path into `buffer`. Returns false if the call is the tracer's to handle.
bool MakePathToLog(const char* name, PathBuffer& buffer) {
  if (shared_log == nullptr || !shared_log->is_open() || name == nullptr || *name == '\0')
    return false;
  size_t size = 0;
  if (*name != '/') {
    if (getcwd(buffer.data(), buffer.size()) == nullptr) return false;
    size = std::strlen(buffer.data());
    buffer[size++] = '/';
  }
  const size_t length = std::strlen(name);
  if (size + length >= buffer.size()) return false;
  std::memcpy(&buffer[size], name, length + 1);
  const std::string_view path(buffer.data(), size + length);
  // These folders hold the caller's streams.
  return !path.starts_with("/dev/") && !path.starts_with("/proc/");
}

// What came of a marked call. After kAbsent, errno is ENOENT.
enum class Logged : uint8_t { kFound, kAbsent, kDeclined };

// `info` is null if the call failed.
Logged Log(Touch touch, const char* path, const struct stat* info) {
  if (info == nullptr && errno != ENOENT) return Logged::kDeclined;
  const FileIdentity identity = info == nullptr ? FileIdentity() : FileIdentity::Of(*info);
  // The tracer waits until a file that was just written is settled.
  if ((touch == Touch::kRead && identity.is_file() && identity.NanosecondsUntilSettled() != 0) ||
      !shared_log->Add(touch, path, identity, is_compiler_proper))
    return Logged::kDeclined;
  return info == nullptr ? Logged::kAbsent : Logged::kFound;
}

Logged LogStatus(const char* path, struct stat& info, int flags) {
  const bool exists = Marked(SYS_newfstatat, path, &info, flags) == 0;
  return Log(Classify(Touch::kStatAt, flags, path), path, exists ? &info : nullptr);
}

Logged LogOpen(const char* name, int flags, int& fd) {
  constexpr int kOfAPlainRead = O_NOCTTY | O_CLOEXEC | O_LARGEFILE;
  PathBuffer path;
  if ((flags & ~kOfAPlainRead) != 0 || !MakePathToLog(name, path)) return Logged::kDeclined;
  fd = Marked(SYS_openat, path.data(), flags);
  struct stat info{};
  const bool is_known = fd >= 0 && syscall(SYS_fstat, fd, &info) == 0;
  const Logged logged = Log(Touch::kRead, path.data(), is_known ? &info : nullptr);
  if (logged == Logged::kDeclined && fd >= 0) close(fd);
  return logged;
}

int Open(const char* name, int flags, mode_t mode) {
  int fd = -1;
  if (LogOpen(name, flags, fd) != Logged::kDeclined) return fd;
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, name, flags, mode));
}

FILE* OpenStream(const char* name, const char* mode) {
  int fd = -1;
  const bool only_reads = std::strcmp(mode, "r") == 0 || std::strcmp(mode, "rb") == 0;
  if (!only_reads || LogOpen(name, O_RDONLY, fd) == Logged::kDeclined)
    return OpenStreamOfLibc(name, mode);
  return fd < 0 ? nullptr : fdopen(fd, mode);
}

int Status(const char* name, struct stat* info, int flags) {
  PathBuffer path;
  const Logged logged =
      MakePathToLog(name, path) ? LogStatus(path.data(), *info, flags) : Logged::kDeclined;
  if (logged != Logged::kDeclined) return logged == Logged::kFound ? 0 : -1;
  return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD, name, info, flags));
}

int Access(const char* name, int mode) {
  PathBuffer path;
  struct stat info{};
  if (MakePathToLog(name, path) && LogStatus(path.data(), info, 0) != Logged::kDeclined)
    return Marked(SYS_faccessat, path.data(), mode);
  return static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, name, mode));
}

// Resolves an existing path into `real`, and logs each symlink on the way. It overwrites `path`.
// Returns false if the tracer has to see the call.
bool LogSymlinks(PathBuffer& path, PathBuffer& real) {
  constexpr int kMaxSymlinks = 40;
  size_t size = 0;
  int symlinks = 0;
  for (const char* rest = path.data(); *(rest += std::strspn(rest, "/")) != '\0';) {
    const std::string_view name(rest, std::strcspn(rest, "/"));
    rest += name.size();
    const size_t folder = size;
    if (name == "..") size = std::max<ptrdiff_t>(std::string_view(real.data(), size).rfind('/'), 0);
    if (name == "." || name == "..") continue;
    if (size + name.size() + 1 >= real.size()) return false;
    real[size++] = '/';
    std::memcpy(&real[size], name.data(), name.size());
    real[size += name.size()] = '\0';

    PathBuffer target;
    if (Marked(SYS_readlinkat, real.data(), target.data(), 1) < 0 && errno == EINVAL) continue;
    // The link's identity is logged before its text is read, so that a change shows.
    struct stat info{};
    if (++symlinks > kMaxSymlinks ||
        LogStatus(real.data(), info, AT_SYMLINK_NOFOLLOW) != Logged::kFound)
      return false;
    const int length = Marked(SYS_readlinkat, real.data(), target.data(), target.size());
    const size_t left = std::strlen(rest);
    if (length <= 0 || length + left >= path.size()) return false;
    std::memmove(&path[length], rest, left + 1);
    rest = static_cast<const char*>(std::memcpy(path.data(), target.data(), length));
    size = target[0] == '/' ? 0 : folder;
  }
  real[0] = '/';
  real[std::max<size_t>(size, 1)] = '\0';
  return true;
}

char* RealPath(const char* name, char* into) {
  PathBuffer path;
  PathBuffer real;
  struct stat info{};
  const Logged logged =
      MakePathToLog(name, path) ? LogStatus(path.data(), info, 0) : Logged::kDeclined;
  if (logged == Logged::kAbsent) return nullptr;
  if ((logged == Logged::kDeclined || !LogSymlinks(path, real)) &&
      RealPathOfLibc(name, real.data(), real.size()) == nullptr)
    return nullptr;
  if (into == nullptr) return strdup(real.data());
  return static_cast<char*>(std::memcpy(into, real.data(), std::strlen(real.data()) + 1));
}

}  // namespace

// Defines the C function `name`. Its C++ name differs, so that it does not conflict with the C
// library's declaration.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a list of parameters.
#define REPLACE(type, name, parameters, call)                                                    \
  extern "C" __attribute__((visibility("default"))) type Logged##name parameters __asm__(#name); \
  type Logged##name parameters { return call; }
#define REPLACE_64(type, name, parameters, call) \
  REPLACE(type, name, parameters, call) REPLACE(type, name##64, parameters, call)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
REPLACE_64(int, open, (const char* name, int flags, mode_t mode), Open(name, flags, mode))
REPLACE_64(FILE*, fopen, (const char* name, const char* mode), OpenStream(name, mode))
REPLACE_64(int, stat, (const char* name, struct stat* info), Status(name, info, 0))
REPLACE_64(int, lstat, (const char* name, struct stat* info), Status(name, info, AT_SYMLINK_NOFOLLOW))
REPLACE(int, access, (const char* name, int mode), Access(name, mode))
REPLACE(char*, realpath, (const char* name, char* into), RealPath(name, into))
// A program that gcc built with AddressSanitizer would refuse to start behind a preloaded library.
REPLACE(const char*, __asan_default_options, (), "verify_asan_link_order=0")
// clang-format on

}  // namespace opkiln
