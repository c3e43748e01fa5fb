#include "daemon/store/blobs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "daemon/base/digest.h"
#include "daemon/base/file_identity.h"
#include "daemon/store/layout.h"

namespace opkiln {
namespace {

std::string Marker(std::string_view folder) {
  return std::string(folder).append(IsTritonName(BaseName(folder)) ? "" : "/.used");
}

FileIdentity Identify(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? FileIdentity::Of(info) : FileIdentity();
}

WallTime UsedAt(const std::string& folder) {
  return WallTime(std::chrono::nanoseconds(Identify(Marker(folder)).modified_ns));
}

Fd OpenToRead(const std::string& path) {
  return Fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

}  // namespace

Result<records::Blob> Blobs::Add(const std::string& file, const std::string& name, bool served,
                                 Pins& pins) {
  const Fd source = OpenToRead(file);
  const std::optional<Digest> digest = source ? Digest::OfFile(source.get()) : std::nullopt;
  if (!digest) return FailErrno("cannot read " + file);
  records::Blob blob;
  blob.set_digest(std::string(digest->bytes()));
  blob.set_name(name);
  blob.set_served(served);
  const std::string path = PathOf(blob);
  const std::string folder(DirName(path));
  {
    const Lock lock(mutex_);
    while (being_removed_.contains(folder)) removed_.wait(mutex_);
    pins.push_back(PinFolder(folder));
  }
  if (Use(blob) && Digest::OfFile(OpenToRead(path).get()) == digest) return blob;

  // Without the sync, a power cut could leave the right name, size and times on
  // the wrong bytes. A keyed entry needs none, since each read checks its digest.
  if (fchmod(source.get(), served ? 0500 : 0400) != 0 ||
      (name != kEntryFileName && fdatasync(source.get()) != 0)) {
    return FailErrno("cannot write " + file);
  }
  TRY(MakeFolders(folder));
  if (!MarkUsed(folder) || rename(file.c_str(), path.c_str()) != 0) {
    return FailErrno("cannot store " + path);
  }
  CountAdded(Identify(path).size);
  return blob;
}

void Blobs::CountAdded(uint64_t bytes) {
  const Lock lock(mutex_);
  bytes_added_ += bytes;
  if (bytes_) *bytes_ += bytes;
}

std::string Blobs::PathOf(const records::Blob& blob) const {
  return folder_ + (blob.served() ? "/lib/" : "/obj/") + ShortHex(blob.digest()) + "/" +
         blob.name();
}

bool Blobs::Has(const records::Blob& blob) const { return Identify(PathOf(blob)).exists(); }

Pin Blobs::PinFolder(const std::string& folder) {
  const auto count = pinned_.try_emplace(folder, 0).first;
  ++count->second;
  return {this, [count](Blobs* blobs) {
            const Lock lock(blobs->mutex_);
            if (--count->second == 0) blobs->pinned_.erase(count);
          }};
}

// Sets an explicit time, since the kernel's file times move in ticks and would give several uses
// the same time.
bool Blobs::MarkUsed(const std::string& folder) const {
  const int64_t now = std::chrono::nanoseconds(clock_.WallNow().time_since_epoch()).count();
  const timespec time{now / FileIdentity::kSecond, now % FileIdentity::kSecond};
  const std::array times = {time, time};
  const Fd marker(open(Marker(folder).c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  return marker && futimens(marker.get(), times.data()) == 0;
}

Pin Blobs::Use(const records::Blob& blob) {
  const std::string folder(DirName(PathOf(blob)));
  Pin pin;
  if (const Lock lock(mutex_); !being_removed_.contains(folder)) pin = PinFolder(folder);
  return pin && Has(blob) && MarkUsed(folder) ? pin : nullptr;
}

std::vector<Blobs::Stored> Blobs::Scan() {
  std::vector<Stored> all;
  uint64_t total = 0;
  uint64_t added_before = 0;
  {
    const Lock lock(mutex_);
    added_before = bytes_added_;
  }
  for (const std::string& parent : {folder_ + "/obj", folder_ + "/lib", TritonFolder(folder_)}) {
    const bool served = BaseName(parent) != "obj";
    const auto is_ours = parent == TritonFolder(folder_) ? IsTritonName : IsStoreName;
    for (const std::string& digest : ListFolder(parent)) {
      Stored stored{.folder = Absolute(digest, parent), .served = served};
      if (!is_ours(digest) || !Identify(Marker(stored.folder)).exists()) continue;
      stored.used_at = UsedAt(stored.folder);
      for (const std::string& name : ListFolder(stored.folder)) {
        stored.bytes += Identify(Absolute(name, stored.folder)).size;
        stored.is_header = stored.is_header || name.ends_with(".gch");
      }
      total += stored.bytes;
      all.push_back(std::move(stored));
    }
  }
  std::ranges::sort(all, {}, &Stored::used_at);
  const Lock lock(mutex_);
  // What was added meanwhile may count twice, which the next scan corrects.
  bytes_ = total + (bytes_added_ - added_before);
  return all;
}

bool Blobs::Remove(const Stored& stored, WallTime idle_since) {
  if (UsedAt(stored.folder) > idle_since) return false;
  {
    const Lock lock(mutex_);
    if (pinned_.contains(stored.folder) || !being_removed_.insert(stored.folder).second)
      return false;
  }
  // A use may have begun and ended since the first look. None can begin now.
  const bool is_idle = UsedAt(stored.folder) <= idle_since;
  if (is_idle) RemoveTree(stored.folder);
  const Lock lock(mutex_);
  if (is_idle && bytes_) *bytes_ -= std::min(*bytes_, stored.bytes);
  being_removed_.erase(stored.folder);
  removed_.notify_all();
  return is_idle;
}

uint64_t Blobs::Bytes() {
  if (const Lock lock(mutex_); bytes_) return *bytes_;
  Scan();
  const Lock lock(mutex_);
  return bytes_.value_or(0);
}

}  // namespace opkiln
