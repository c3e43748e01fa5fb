// The library that lets a compiler log its own open() and realpath() calls. shared_log.h says why.
//
// It handles only the common outcomes. In any other case it makes the call without the mark, and
// the tracer stops the compiler as usual. It uses no recent symbol of the C library, since a
// compiler may bring an older one.

#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <optional>

#include "daemon/tracer/shared_log.h"

// The C library's realpath(), under a name that this library does not replace.
extern "C" char* RealPathOfLibc(const char*, char*, size_t) __asm__("__realpath_chk");

namespace opkiln {
namespace {

using PathBuffer = std::array<char, PATH_MAX>;

// Null in every program but a compiler proper. Drivers and shells make few calls.
SharedLog* shared_log = nullptr;

__attribute__((constructor)) void MapLog() {
  const char* path = getenv(kSharedLogVariable);
  PathBuffer program;
  const ssize_t size = readlink("/proc/self/exe", program.data(), program.size());
  if (path == nullptr || size <= 0 || !IsCompilerProper({program.data(), program.data() + size}))
    return;
  const auto fd = static_cast<int>(syscall(SYS_openat, kLoggedCallMark, path, O_RDWR | O_CLOEXEC));
  if (fd < 0) return;
  void* memory = mmap(nullptr, sizeof(SharedLog), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (memory != MAP_FAILED) shared_log = static_cast<SharedLog*>(memory);
  close(fd);
}

// Returns the absolute path, in `buffer`, or an empty text if the call is the tracer's to handle.
std::string_view PathToLog(const char* name, PathBuffer& buffer) {
  if (shared_log == nullptr || !shared_log->is_open() || name == nullptr || *name == '\0')
    return {};
  size_t size = 0;
  if (*name != '/') {
    if (getcwd(buffer.data(), buffer.size()) == nullptr) return {};
    size = std::strlen(buffer.data());
    buffer[size++] = '/';
  }
  const size_t length = std::strlen(name);
  if (size + length >= buffer.size()) return {};
  std::memcpy(&buffer[size], name, length + 1);
  const std::string_view path(buffer.data(), size + length);
  // These folders hold the caller's streams.
  return path.starts_with("/dev/") || path.starts_with("/proc/") ? std::string_view() : path;
}

// Logs a marked open that returned `fd`. If that is not possible, it closes `fd` and returns false.
bool LogOpen(Touch touch, std::string_view path, int fd) {
  if (fd < 0) return errno == ENOENT && shared_log->Add(touch, path, {});
  struct stat info{};
  const bool is_known = syscall(SYS_fstat, fd, &info) == 0;
  const FileIdentity identity = FileIdentity::Of(info);
  if (is_known && (touch != Touch::kRead || identity.NanosecondsUntilSettled() == 0) &&
      shared_log->Add(touch, path, identity))
    return true;
  close(fd);
  return false;
}

int Open(const char* name, int flags, mode_t mode) {
  constexpr int kOfAPlainRead = O_NOCTTY | O_CLOEXEC | O_LARGEFILE;
  PathBuffer buffer;
  const int saved_errno = errno;
  if (const std::string_view path = (flags & ~kOfAPlainRead) == 0 ? PathToLog(name, buffer) : "";
      !path.empty()) {
    const auto fd = static_cast<int>(syscall(SYS_openat, kLoggedCallMark, buffer.data(), flags));
    if (LogOpen(Touch::kRead, path, fd)) return fd;
  }
  errno = saved_errno;
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, name, flags, mode));
}

// Removes ".", ".." and repeated slashes from a path that has no symlinks.
void RemoveDots(PathBuffer& buffer) {
  size_t size = 0;
  for (const char* name = buffer.data(); *(name += std::strspn(name, "/")) != '\0';) {
    const std::string_view part(name, std::strcspn(name, "/"));
    name += part.size();
    if (part == "..") {
      while (size > 0 && buffer[--size] != '/') {
      }
    } else if (part != ".") {
      buffer[size++] = '/';
      std::memmove(&buffer[size], part.data(), part.size());
      size += part.size();
    }
  }
  buffer[size == 0 ? 1 : size] = '\0';
}

// Resolves a path that has no symlinks into `buffer`, and returns whether it exists. Returns
// nullopt for any other path, and on a kernel before 5.6.
std::optional<bool> ResolveWithoutSymlinks(const char* name, PathBuffer& buffer) {
  static std::atomic<bool> kernel_lacks_call = false;
  const std::string_view path = kernel_lacks_call ? "" : PathToLog(name, buffer);
  if (path.empty()) return std::nullopt;
  const open_how how{.flags = O_PATH | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_NO_SYMLINKS};
  const auto fd =
      static_cast<int>(syscall(SYS_openat2, kLoggedCallMark, buffer.data(), &how, sizeof(how)));
  if (fd < 0 && (errno == ENOSYS || errno == EPERM)) kernel_lacks_call = true;
  if (!LogOpen(Touch::kStat, path, fd)) return std::nullopt;
  if (fd < 0) return false;
  close(fd);
  RemoveDots(buffer);
  return true;
}

char* RealPath(const char* name, char* into) {
  PathBuffer buffer;
  const std::optional<bool> exists = ResolveWithoutSymlinks(name, buffer);
  if (!(exists ? *exists : RealPathOfLibc(name, buffer.data(), buffer.size()) != nullptr))
    return nullptr;
  if (into == nullptr) return strdup(buffer.data());
  std::memcpy(into, buffer.data(), std::strlen(buffer.data()) + 1);
  return into;
}

}  // namespace

// These have other names in C++, so that they do not conflict with the C library's declarations.
#pragma GCC visibility push(default)
extern "C" int LoggedOpen(const char*, int, mode_t) __asm__("open");
extern "C" int LoggedOpen64(const char*, int, mode_t) __asm__("open64");
extern "C" char* LoggedRealPath(const char*, char*) __asm__("realpath");
#pragma GCC visibility pop

int LoggedOpen(const char* name, int flags, mode_t mode) { return Open(name, flags, mode); }
int LoggedOpen64(const char* name, int flags, mode_t mode) { return Open(name, flags, mode); }
char* LoggedRealPath(const char* name, char* into) { return RealPath(name, into); }

}  // namespace opkiln
