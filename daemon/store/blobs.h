#ifndef OPKILN_DAEMON_STORE_BLOBS_H_
#define OPKILN_DAEMON_STORE_BLOBS_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "daemon/base/clock.h"
#include "daemon/base/mutex.h"
#include "records.pb.h"

namespace opkiln {

// While a copy of a pin lives, its blob is not evicted. It must not outlive the Blobs.
using Pin = std::shared_ptr<void>;
using Pins = std::vector<Pin>;

// Libraries and objects, as immutable files named by content: lib/DIGEST/NAME.so and
// obj/DIGEST/NAME.o.
//
// A blob's time of last use is the modification time of an empty file, `.used`, beside it. That
// survives the loss of the index, and can be set on a full disk. No lock is held during a file
// call, so a use never waits for a removal.
//
// Triton's cache folder is sized and evicted here too. Each kernel's subfolder counts as a served
// blob, and the ranks mark a use by the subfolder's own modification time. Thread-safe.
class Blobs {
 public:
  struct Stored {
    std::string folder;
    bool served = false;
    bool is_header = false;
    uint64_t bytes = 0;
    WallTime used_at;
  };

  Blobs(std::string folder, const Clock& clock) : folder_(std::move(folder)), clock_(clock) {}

  // Moves `file`, which is on the same file system, into the store, syncs it, and adds its pin to
  // `pins`. An intact file that is there already stays. A damaged one is replaced under a new
  // inode, so no mapping ever sees a write.
  Result<records::Blob> Add(const std::string& file, const std::string& name, bool served,
                            Pins& pins);

  std::string PathOf(const records::Blob& blob) const;
  bool Has(const records::Blob& blob) const;
  // Records a use of the blob, and pins it. Returns null if the blob is gone.
  Pin Use(const records::Blob& blob);

  // Lists the stored blobs, least recently used first.
  std::vector<Stored> Scan();
  // Removes the blob, unless it is pinned or was used after `idle_since`. Returns whether it did.
  bool Remove(const Stored& stored, WallTime idle_since);
  // Returns the total size of the blobs. It scans the disk only if no scan has run yet.
  uint64_t Bytes();
  // Counts bytes that were added since the last scan, here or by a rank in Triton's folder.
  void CountAdded(uint64_t bytes);

 private:
  Pin PinFolder(const std::string& folder) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MarkUsed(const std::string& folder) const;

  const std::string folder_;
  const Clock& clock_;

  Mutex mutex_;
  Condition removed_;
  std::map<std::string, int> pinned_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> being_removed_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> bytes_ ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_added_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_BLOBS_H_
