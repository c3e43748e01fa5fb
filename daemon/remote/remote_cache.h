#ifndef OPKILN_DAEMON_REMOTE_REMOTE_CACHE_H_
#define OPKILN_DAEMON_REMOTE_REMOTE_CACHE_H_

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "daemon/inputs/file_tree.h"
#include "daemon/remote/fetch.h"
#include "daemon/remote/tier_pool.h"

namespace opkiln {

// Fetches from and uploads to the shared tiers that requests name. A tier's failure is never an
// error here: it costs one timeout, and shows in the status. Thread-safe.
class RemoteCache {
 public:
  // Each lease that is held or waited for keeps a connection, and a build tool may have thousands
  // of calls waiting. Past this many, such a call only looks for a result, and then builds.
  static constexpr int kMaxLeases = 32;

  RemoteCache(Store& store, FileTree& tree, TaskRunner& tasks, TierFactory open_tier)
      : store_(store),
        tree_(tree),
        tasks_(tasks),
        pool_(std::make_shared<TierPool>(std::move(open_tier))) {}

  // Calls FetchFromTier(). A tier that is known to be down gives a miss at once.
  void Fetch(const v1::Sharing& sharing, FetchRequest request,
             std::function<void(FetchResult)> done);

  struct Upload {
    v1::Sharing sharing;
    RemoteKey key;
    records::Run run;
    Pins pins;
    bool is_new = false;           // If false, the run is sent only if the tier lacks it.
    std::shared_ptr<Lease> lease;  // Released after the upload.
    // Called after the upload, unless the tier was down and the upload should be tried again.
    std::function<void()> settled;
    // Of a keyed entry: the version that this one may replace on the tier.
    std::string replaces;
  };
  // Queues an upload. Uploads run in the background, one at a time.
  void Queue(Upload upload);
  // Whether the tier takes uploads, and none is queued.
  bool WouldUploadNow(const v1::Sharing& sharing);
  // Blocks until the uploads have ended. Each is bounded in time.
  void Flush();

  // Says in `notes` if loading the keyring made a signing key that will not last.
  void NoteNewKey(const Keyring& keys, const v1::Sharing& sharing, Strings& notes);
  void Describe(v1::Status& status);
  // Closes the connections that have been idle for a while. Call it every second.
  void CloseIdle() { pool_->CloseIdle(); }

 private:
  std::shared_ptr<TierHealth> HealthOf(const v1::Sharing& sharing);
  TierConnection Connect(const v1::Sharing& sharing);
  void UploadAll();
  Result<> Send(const Upload& upload);

  Store& store_;
  FileTree& tree_;
  TaskRunner& tasks_;
  const std::shared_ptr<TierPool> pool_;
  std::atomic<int> leases_ = 0;

  Mutex mutex_;
  Condition uploads_ended_;
  std::map<std::string, std::shared_ptr<TierHealth>> tiers_ ABSL_GUARDED_BY(mutex_);
  std::deque<Upload> uploads_ ABSL_GUARDED_BY(mutex_);
  bool is_uploading_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_REMOTE_CACHE_H_
