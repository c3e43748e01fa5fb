#ifndef OPKILN_DAEMON_STORE_STORE_H_
#define OPKILN_DAEMON_STORE_STORE_H_

#include <deque>
#include <set>
#include <string>

#include "common/base/result.h"
#include "daemon/action/run.h"
#include "daemon/store/blobs.h"
#include "daemon/store/index.h"

namespace opkiln {

// What an instance keeps on disk, apart from its history. docs/formats/store.md describes it.
// Thread-safe.
class Store {
 public:
  // A library is safe from eviction for this long after a use. A hit records its use at most once
  // in kUseInterval, so eviction adds that interval to the protection.
  static constexpr std::chrono::hours kServedProtection{1};
  static constexpr std::chrono::minutes kUseInterval{1};

  // Clears what a killed daemon left, and fails on a folder of a later format. The caller holds
  // the instance's lock.
  static Result<> Prepare(const std::string& folder);

  // Prepare() must have been called on `folder`.
  Store(std::string folder, uint64_t max_bytes, const Clock& clock);

  Index& index() { return index_; }
  Blobs& blobs() { return blobs_; }
  const Clock& clock() const { return clock_; }
  const std::string& folder() const { return folder_; }
  std::string scratch_folder() const { return folder_ + "/tmp"; }
  uint64_t max_bytes() const { return max_bytes_; }
  // Past this, precompiled headers are evicted ahead of older files.
  uint64_t max_header_bytes() const { return max_bytes_ / 4 * 3; }
  uint64_t Bytes();

  // Stores `run` as the newest run under an action's or a graph's key. A key keeps 8 runs for each
  // place of its roots, and 256 in all.
  Result<> Keep(std::string_view key, records::Run run, const std::string& op);
  // Erases the runs of an op, and returns them.
  std::vector<records::Run> Forget(const std::string& op);
  // Stores `contents` as a blob with the name and the kind of `like`, and adds its pin to `pins`.
  Result<records::Blob> AddBlob(std::string_view contents, const records::Blob& like, Pins& pins);

  // Stores a manifest. It is safe from eviction for a minute, since the record that names it is
  // stored later.
  Result<> PutManifest(std::string_view id, const records::Manifest& manifest);
  // Returns the ids of the manifests that were stored in the minute before `time`, or later.
  // The pinned ones are among them too.
  std::set<std::string, std::less<>> ManifestsInUse(Time time);
  // Keeps a manifest that no record may name, such as that of a failed command.
  Pin PinManifest(const std::string& id);

  // Saves a failed command's output, and returns the path.
  Result<std::string> SaveLog(const std::string& name, std::string_view text);

 private:
  const std::string folder_;
  const uint64_t max_bytes_;
  const Clock& clock_;
  Index index_;
  Blobs blobs_;

  Mutex records_mutex_;  // Held while an ActionRecord is rewritten.
  Mutex mutex_;
  std::multiset<std::string> pinned_manifests_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::pair<Time, std::string>> new_manifests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_STORE_H_
