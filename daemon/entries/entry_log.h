#ifndef OPKILN_DAEMON_ENTRIES_ENTRY_LOG_H_
#define OPKILN_DAEMON_ENTRIES_ENTRY_LOG_H_

#include <map>
#include <string>

#include "daemon/entries/entry_name.h"
#include "daemon/history/history.h"

namespace opkiln {

// Records what happens to keyed entries, in the history and in a counter for each group.
// Thread-safe.
class EntryLog {
 public:
  explicit EntryLog(History& history) : history_(history) {}

  // `outcome` is HIT, JOINED or FETCHED. `run` is the entry's.
  void Served(const EntryName& name, v1::Outcome outcome, const records::Run& run,
              const v1::Waiter& caller, double waited_seconds);
  void Compiled(const EntryName& name, const v1::NewEntry& entry, const v1::Waiter& caller);
  // A lease ended without an entry.
  void Failed(const EntryName& name, const v1::Waiter& holder, double seconds);

  void Describe(v1::Status& status);

 private:
  // Counts the request, adds it to the history, and returns the start of a report on it.
  History::Build Add(const EntryName& name, v1::Outcome outcome, const v1::Waiter& caller,
                     double seconds);

  History& history_;
  Mutex mutex_;
  std::map<std::string, std::map<v1::Outcome, double>> counts_ ABSL_GUARDED_BY(mutex_);
  double seconds_saved_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_ENTRY_LOG_H_
