// No lock is relied on across nodes: a file appears whole, by rename, and one
// that is cut short by a crash fails its digest or its signature.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "daemon/remote/tier.h"

namespace opkiln {
namespace {

// Others may write here too, and they too may name files by SHA-256. So a file is
// removed only if both its name and its first bytes could be opkiln's.
bool HasOurName(std::string_view name) {
  return IsHex(name.substr(0, 64), 64) &&
         (name.size() == 64 || (name[64] == '.' && IsHex(name.substr(65), 32)));
}

bool HasOurContents(const std::string& path) {
  std::array<char, 4> start{};
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const ssize_t size = file ? read(file.get(), start.data(), start.size()) : -1;
  // A blob is a zstd frame, and a SignedEntry begins with the tag of its first field.
  const std::string_view expected =
      BaseName(DirName(path)) == "blobs" ? "\x28\xB5\x2F\xFD" : "\x0A";
  return BaseName(path).contains('.') ||
         (size > 0 && std::string_view(start.data(), size).starts_with(expected));
}

class Folder final : public Tier {
 public:
  explicit Folder(const v1::Sharing& sharing)
      : sharing_(sharing), root_(sharing.location() + "/v1") {}

  Result<Strings> ListEntries(const std::string& bucket) override {
    TRY(Check());
    const std::string folder = root_ + "/offers/" + bucket;
    Strings entries;
    for (const std::string& name : ListFolder(folder)) {
      if (name.contains('.') || entries.size() == kMaxEntries) continue;
      if (auto entry = ReadFile(Absolute(name, folder), kMaxEntryBytes))
        entries.push_back(*std::move(entry));
    }
    return entries;
  }

  Result<> PutEntry(const std::string& bucket, const std::string& name,
                    std::string_view entry) override {
    return Write({"offers", bucket}, name, entry);
  }

  Result<std::optional<std::string>> Get(const std::string& name, size_t limit) override {
    Result<std::string> blob = ReadFile(root_ + "/blobs/" + name, limit);
    return blob ? std::optional(*std::move(blob)) : std::nullopt;
  }

  Result<> Put(const std::string& name, std::string_view blob) override {
    return Write({"blobs"}, name, blob);
  }

  void Prune() override {
    // One pass in ten minutes is enough for a whole cluster.
    const std::string marker = root_ + "/pruned";
    const time_t now = time(nullptr);
    struct stat info{};
    if (stat(marker.c_str(), &info) == 0 && now - info.st_mtime < 600 && !OutgrewLimit(marker))
      return;
    std::multimap<time_t, std::pair<std::string, uint64_t>, std::greater<>> newest_first;
    Strings folders = {root_ + "/blobs"};
    for (const std::string& bucket : ListFolder(root_ + "/offers"))
      folders.push_back(root_ + "/offers/" + bucket);
    for (const std::string& folder : folders) {
      if (lstat(folder.c_str(), &info) != 0 || !S_ISDIR(info.st_mode)) continue;
      for (const std::string& name : ListFolder(folder)) {
        const std::string path = Absolute(name, folder);
        if (HasOurName(name) && lstat(path.c_str(), &info) == 0)
          newest_first.emplace(info.st_mtime, std::pair(path, info.st_size));
      }
    }
    written_ = 0;
    uint64_t bytes = 0;
    uint64_t kept = 0;
    for (const auto& [time, file] : newest_first) {
      bytes += file.second;
      const bool old = sharing_.max_age_seconds() > 0 &&
                       now - time > static_cast<time_t>(sharing_.max_age_seconds());
      if (!old && (sharing_.max_bytes() == 0 || bytes <= sharing_.max_bytes())) {
        kept = bytes;
      } else if (HasOurContents(file.first) && unlink(file.first.c_str()) == 0 &&
                 DirName(file.first) != folders[0]) {
        rmdir(std::string(DirName(file.first)).c_str());
      }
    }
    std::ignore = ReplaceFile(marker, std::to_string(kept), 0644);
  }

 private:
  // Whether this object's writes have taken the tier past its limit. The marker file holds the size
  // that the last pruning left.
  bool OutgrewLimit(const std::string& marker) const {
    const auto kept = ParseInteger<uint64_t>(ReadFile(marker, 32).value_or(""));
    return sharing_.max_bytes() > 0 && kept.value_or(0) + written_ > sharing_.max_bytes();
  }

  Result<> Check() const {
    const std::string& folder = sharing_.location();
    if (!sharing_.read_only()) TRY(MakeFolders(folder));
    if (!Fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
      return FailErrno("cannot open " + folder);
    return {};
  }

  // The top folder's mode says who shares it, so new subfolders get the same mode.
  Result<> Write(const Strings& below, const std::string& name, std::string_view data) {
    TRY(Check());
    struct stat top{};
    stat(sharing_.location().c_str(), &top);
    std::string folder = root_;
    for (size_t i = 0; i <= below.size(); ++i) {
      if (i > 0) folder += "/" + below[i - 1];
      if (mkdir(folder.c_str(), 0700) == 0) chmod(folder.c_str(), top.st_mode & 07777);
    }
    written_ += data.size();
    return ReplaceFile(folder + "/" + name, data, 0644);
  }

  const v1::Sharing sharing_;
  const std::string root_;
  uint64_t written_ = 0;
};

}  // namespace

std::unique_ptr<Tier> FolderTier(const v1::Sharing& sharing) {
  return std::make_unique<Folder>(sharing);
}

}  // namespace opkiln
