#include "daemon/inputs/disk.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>

#include "client/support/fd.h"
#include "client/support/files.h"
#include "client/support/text.h"
#include "daemon/inputs/digest.h"

namespace opkiln {
namespace {

Fd Open(const std::string& path) {
  return Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
}

FileIdentity Identify(int folder, const char* path, int flags) {
  struct statx info{};
  if (statx(folder, path, flags, STATX_BASIC_STATS, &info) != 0) return {};
  return FileIdentity::Of(info);
}

// There a write through a mapping may move no time at all.
bool IsInMemory(const Fd& file) {
  struct statfs info{};
  return fstatfs(file.get(), &info) == 0 && info.f_type == TMPFS_MAGIC;
}

}  // namespace

FileState Look(const std::string& path) {
  FileState state{.identity =
                      Identify(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC)};
  state.denied = !state.identity.exists() && errno == EACCES;
  std::error_code ignored;
  if (state.identity.is_link()) state.content = std::filesystem::read_symlink(path, ignored);
  return state;
}

FileState ReadContent(const std::string& path, const FileIdentity& found, bool local) {
  const Fd file = Open(path);
  if (!file) {
    // A program can be executable and not readable.
    return {found, errno == EACCES ? std::string(Digest::Of(found.bytes()).bytes()) : ""};
  }
  FileState state{.identity = Identify(file.get(), "", AT_EMPTY_PATH)};
  const bool settled = state.identity.NanosecondsUntilSettled() == 0;
  std::optional<Digest> digest;
  if (state.identity.is_file()) {
    digest = Digest::OfFile(file.get());
  } else if (state.identity.is_folder()) {
    digest = Digest::Of(Join(ListFolder(path), "/"));
  }
  if (digest && Identify(file.get(), "", AT_EMPTY_PATH) == state.identity) {
    state.content = digest->bytes();
    state.settled = settled && state.identity.is_file() && !(local && IsInMemory(file));
  }
  return state;
}

}  // namespace opkiln
