#ifndef OPKILN_DAEMON_ENTRIES_ENTRY_SERVICE_H_
#define OPKILN_DAEMON_ENTRIES_ENTRY_SERVICE_H_

#include <functional>
#include <memory>
#include <string>

#include "daemon/entries/entry_cache.h"
#include "daemon/entries/entry_leases.h"
#include "daemon/entries/entry_log.h"

namespace opkiln {

// Get-or-lease and put, for one keyed entry at a time. Thread-safe.
//
// A lookup goes through these steps, and starts again at the first whenever a wait ends:
// 1. Look in the store.
// 2. Take the node's lease, or wait for the caller that has it.
// 3. Ask the tier. After a miss, take the cluster's lease or wait for the node that has it.
// 4. Tell the caller to compile.
class EntryService {
 public:
  struct Query {
    EntryName name;
    EntryFilter filter;
    v1::Waiter caller;
    bool wants_lease = false;
    bool passes_notes_on = false;  // As in FetchRequest.
    Duration patience{};
    std::function<bool()> is_abandoned;
  };
  struct Answer {
    v1::FoundEntry entry;
    Strings notes;
    // Set with a lease. Call it when the caller has gone. It does not block, and after a Put() it
    // does nothing.
    std::function<void()> release;
  };
  using Done = std::function<void(Answer)>;

  EntryService(Store& store, Inputs& inputs, RemoteCache& remote, History& history,
               TaskRunner& tasks)
      : clock_(tasks.clock()), cache_(store, inputs, remote), leases_(tasks), log_(history) {}

  // Calls `done` once, perhaps before it returns, unless Stop() comes first.
  void Get(Query query, Done done);
  // Records a hit on a caller's own copy. Returns whether the entry is stored.
  bool RecordUse(const Query& query);
  Result<> Put(const EntryName& name, const v1::NewEntry& entry, const v1::Sharing& sharing,
               const v1::Waiter& caller);

  bool has_leases() { return !leases_.empty(); }
  void Describe(v1::Status& status);
  void Stop() { leases_.Clear(); }

 private:
  struct Lookup {
    Query query;
    Done done;
    Time began;
    bool has_waited = false;
  };

  void Try(const std::shared_ptr<Lookup>& lookup);
  bool ServeFromStore(Lookup& lookup);
  void AskTier(const std::shared_ptr<Lookup>& lookup, std::optional<EntryLeases::Ticket> ticket);
  void OnTierMiss(const std::shared_ptr<Lookup>& lookup, EntryLeases::Ticket ticket,
                  EntryCache::Fetched fetched);
  void Serve(Lookup& lookup, StoredEntry entry, v1::Outcome outcome);

  const Clock& clock_;
  EntryCache cache_;
  EntryLeases leases_;
  EntryLog log_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_ENTRY_SERVICE_H_
