#include "common/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/base/fd.h"
#include "common/base/text.h"

namespace opkiln {

Result<std::string> ReadAll(int fd, size_t limit) {
  std::string data;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count < 0) return FailErrno("cannot read");
    if (count == 0) return data;
    data.append(buffer.data(), count);
    if (data.size() > limit) {
      return Fail(Code::kInvalid, "larger than the limit of " + std::to_string(limit) + " bytes");
    }
  }
}

Result<std::string> ReadFile(const std::string& path, size_t limit) {
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd) return FailErrno("cannot open " + path);
  auto data = ReadAll(fd.get(), limit);
  if (!data) return Fail(data.error().code, path + ": " + data.error().message);
  return data;
}

Result<> WriteAll(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, data.data(), data.size()));
    if (count < 0) return FailErrno("cannot write");
    data.remove_prefix(count);
  }
  return {};
}

Result<> WriteFile(const std::string& path, std::string_view data) {
  const Fd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!fd) return FailErrno("cannot create " + path);
  auto written = WriteAll(fd.get(), data);
  if (!written) return Fail(written.error().code, path + ": " + written.error().message);
  return {};
}

Result<> ReplaceFile(const std::string& path, std::string_view data, unsigned mode) {
  const std::string staged = path + "." + RandomHex();
  const Fd fd(open(staged.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (fd && WriteAll(fd.get(), data) && fchmod(fd.get(), mode) == 0 && fdatasync(fd.get()) == 0 &&
      rename(staged.c_str(), path.c_str()) == 0) {
    return {};
  }
  const int error = errno;
  unlink(staged.c_str());
  return FailErrno("cannot write " + path, error);
}

// NOLINTNEXTLINE(misc-no-recursion): once for each missing parent.
Result<> MakeFolders(const std::string& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return {};
  if (errno == ENOENT && DirName(path) != path) {
    TRY(MakeFolders(std::string(DirName(path))));
    if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return {};
  }
  return FailErrno("cannot create " + path);
}

void RemoveTree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::vector<std::string> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(path, error), end; !error && it != end;
       it.increment(error)) {
    names.push_back(it->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

bool IsScript(const std::string& path) {
  std::array<char, 2> start{};
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && read(file.get(), start.data(), start.size()) == 2 && start == std::array{'#', '!'};
}

bool IsOnLocalFileSystem(const std::string& path) {
  // From statfs(2) and each file system's source.
  static constexpr std::array<uint32_t, 11> kLocal = {
      0xEF53,      // ext2, ext3, ext4
      0x58465342,  // xfs
      0x9123683E,  // btrfs
      0x2FC12FC1,  // zfs
      0xF2F52010,  // f2fs
      0xCA451A4E,  // bcachefs
      0x01021994,  // tmpfs
      0x858458F6,  // ramfs
      0x794C7630,  // overlay
      0x73717368,  // squashfs
      0xE0F5E1E2,  // erofs
  };
  struct statfs info{};
  return statfs(path.c_str(), &info) == 0 &&
         std::ranges::contains(kLocal, static_cast<uint32_t>(info.f_type));
}

std::string Absolute(std::string_view path, std::string_view base) {
  std::string result;
  for (const std::string_view text : {path.starts_with('/') ? "" : base, path}) {
    for (const std::string_view part : Split(text, "/")) {
      if (part != ".") result.append("/").append(part);
    }
  }
  return result.empty() ? "/" : result;
}

std::string Absolute(std::string_view path) {
  std::error_code ignored;
  return Absolute(path,
                  path.starts_with('/') ? "" : std::filesystem::current_path(ignored).native());
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view DirName(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return path.substr(0, std::max<size_t>(slash, 1));
}

bool IsWithin(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || folder == "/" || path[folder.size()] == '/');
}

}  // namespace opkiln
