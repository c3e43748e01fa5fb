#ifndef OPKILN_DAEMON_ENTRIES_ENTRY_CACHE_H_
#define OPKILN_DAEMON_ENTRIES_ENTRY_CACHE_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "daemon/entries/entry_name.h"
#include "daemon/inputs/recording_file_system.h"
#include "daemon/remote/remote_cache.h"

namespace opkiln {

// Which versions of an entry a caller takes.
struct EntryFilter {
  v1::Sharing sharing;       // Its tier, and the keys that it trusts.
  double made_before = 0;    // As in GetEntriesRequest.
  bool shared_only = false;  // As in GetEntriesRequest.
};

struct StoredEntry {
  std::string version() const { return ShortHex(run.output().digest()); }

  records::Run run;
  Pins pins;
  std::string value;
};

// Keyed entries in the store and on tiers.
//
// An entry is stored as a run with one output and no inputs. So eviction, signatures, uploads and
// bundles treat it as they treat an op. A value may be a pickle, so its digest and its signer are
// checked at each read. Thread-safe.
class EntryCache {
 public:
  EntryCache(Store& store, Inputs& inputs, RemoteCache& remote)
      : store_(store), inputs_(inputs), remote_(remote) {}

  // Returns the newest stored version that passes the filter.
  std::optional<StoredEntry> Find(const EntryName& name, const EntryFilter& filter);
  // Like Find(), but it only records the use, and leaves the value unread.
  std::optional<StoredEntry> Use(const EntryName& name, const EntryFilter& filter);

  struct Fetched {
    std::optional<StoredEntry> entry;
    std::shared_ptr<Lease> lease;
    bool is_leased_elsewhere = false;
    Strings notes;
  };
  // Asks the filter's tier. `request` says whether to take the lease and how long to wait for it.
  void Fetch(const EntryName& name, const EntryFilter& filter, FetchRequest request,
             std::function<void(Fetched)> done);

  // Stores what Fetch() has found, if there is room.
  void Keep(const EntryName& name, StoredEntry fetched);

  // Stores the entry, unless a version other than the one that it replaces is stored. Returns the
  // version that is stored afterwards, whose value may be unread.
  Result<StoredEntry> Add(const EntryName& name, const v1::NewEntry& entry,
                          const v1::Sharing& sharing);

  // Queues an upload, after which `lease` is released. The tier keeps any version of its own but
  // `replaces`.
  void Upload(const EntryName& name, const StoredEntry& entry, const v1::Sharing& sharing,
              const std::string& replaces, std::shared_ptr<Lease> lease);
  // Uploads an entry that was made here, once in the daemon's life for each tier. The tier may have
  // been down or unset when the entry was made.
  void UploadIfOwed(const EntryName& name, const StoredEntry& entry, const v1::Sharing& sharing);

 private:
  std::optional<StoredEntry> Newest(const EntryName& name, const EntryFilter& filter,
                                    const std::function<bool(StoredEntry&)>& accept);
  // Fills in the value. Returns false if its file is gone or damaged.
  bool Read(StoredEntry& entry);

  Store& store_;
  Inputs& inputs_;
  RemoteCache& remote_;

  Mutex add_mutex_;  // Held from the comparison of versions until the new one is stored.
  Mutex mutex_;
  // When an entry may be queued for a tier again. That is never, once an upload has settled.
  std::unordered_map<Digest, Time> next_upload_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_ENTRY_CACHE_H_
