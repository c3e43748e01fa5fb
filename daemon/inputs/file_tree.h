#ifndef OPKILN_DAEMON_INPUTS_FILE_TREE_H_
#define OPKILN_DAEMON_INPUTS_FILE_TREE_H_

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/action/run.h"
#include "daemon/base/clock.h"
#include "daemon/base/mutex.h"
#include "daemon/inputs/disk.h"
#include "daemon/inputs/watcher.h"
#include "daemon/store/index.h"
#include "records.pb.h"

namespace opkiln {

// The part of the file system that builds have touched, mirrored in memory.
//
// One torch source depends on some 7,000 paths, and a pass of stat() over them
// costs as much as torch's whole warm load. So each node is watched, before it
// is looked at, and stays known until an event says otherwise. Paths are
// resolved here name by name, so links and ancestors are nodes like any other.
//
// A node that cannot be watched (a network file system, no watches left) counts as known only for
// requests that arrived before its last check began. Requests that overlap therefore share their
// checks.
//
// Thread-safe. The lock is released for every call that may block.
class FileTree {
 public:
  using NodeId = Watcher::Id;

  // The nodes that a series of Observe() calls depended on.
  struct WatchSet {
    Time since;          // The observations were true at some time after this.
    uint64_t epoch = 0;  // The tree's count of changes when the nodes were last known current.
    std::vector<NodeId> nodes;
    bool watched = true;  // Whether a change to any of them would be noticed.
    int slow_checks = 0;  // File calls that went to a network file system.
    int files_hashed = 0;
  };

  struct Observation {
    records::Entry entry;
    FileIdentity identity;
  };

  // Nothing under the `immutable` prefixes is checked twice. Past `max_nodes` the tree is cleared,
  // and each older watch set then counts as changed.
  FileTree(Index& index, size_t max_watches, Strings immutable, size_t max_nodes = 400'000);

  // Returns an empty set, for observations that have to be true at some time after `since`.
  WatchSet Begin(Time since);

  // Returns the state of the absolute `path`, and adds the nodes on the way to `watch_set`. The
  // entry of an absent path ends at its first missing component.
  Observation Observe(std::string_view path, records::Use use, WatchSet& watch_set);

  // Whether every observation recorded in the sets is known to be still true.
  bool Unchanged(const std::vector<std::shared_ptr<WatchSet>>& watch_sets);
  // Whether one of the sets has the node of `path`, which must contain no symlink. Each set's nodes
  // must be sorted.
  bool Crosses(const std::vector<std::shared_ptr<WatchSet>>& watch_sets, std::string_view path);

  // Reads the pending events. To be called now and then, so that the kernel's queue stays short.
  void Drain();
  // Erases from the index the digests of files that were written. A hit may find such an event, and
  // must not wait for the index, so this is left to the housekeeping.
  void EraseStaleDigests();
  bool HasStaleDigests();

  // Returns a path whose file call has been blocked for longer than `time`, or an empty string.
  std::string BlockedFor(Duration time);

  std::shared_ptr<const MountTable> mounts();
  uint64_t unwatched_checks() const { return unwatched_checks_; }

 private:
  // Where a file system's change times come from.
  enum class Times : uint8_t { kUnknown, kServer, kImage };

  struct Node {
    NodeId parent = 0;
    std::string_view name;  // The key in the parent's `children`.
    std::map<std::string, NodeId, std::less<>> children;
    FileState state;
    Time checked_at;
    uint64_t changed_at = 0;             // The epoch of the node's last change.
    const WatchSet* last_set = nullptr;  // Spares most duplicates in a set.
    size_t place_in_set = 0;
    int watch = Watcher::kNone;
    bool known = false;         // No event has come since the last check began.
    bool watched = false;       // A change would cause an event.
    bool is_immutable = false;  // Declared immutable.
    bool local = false;
    Times times = Times::kUnknown;
    bool written = false;  // A write was reported, so the file must be hashed again.
    bool busy = false;     // A thread is making a file call for this node.
    bool awaited = false;  // Another thread waits for that call.
  };

  // One resolution of a path, across the links that it leads through.
  struct Lookup {
    WatchSet& watch_set;
    int links = 0;
    bool failed = false;  // Set after a symlink loop or a denied permission, but not for absence.
  };

  Observation Resolve(std::string_view path, records::Use use, WatchSet& watch_set)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Observation ResolveTwins(std::string_view paths, WatchSet& watch_set)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StartAnew() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Resolves `path` from the node `at`. `walked` receives the length of the part that was resolved,
  // including the component that failed.
  std::optional<NodeId> Walk(NodeId at, std::string_view path, bool follow_last, Lookup& lookup,
                             size_t& walked) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Makes the node's state current, with its content if `use` calls for it.
  void Settle(NodeId id, records::Use use, bool likely_folder, WatchSet& watch_set)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Check(NodeId id, bool likely_folder, WatchSet& watch_set)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LoadContent(NodeId id, records::Use use, WatchSet& watch_set)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  static Times TimesOf(std::string_view type);
  // Whether another file could show the node's identity after a mount.
  static bool IdentityEndsWithMount(const Node& node);
  void OnMount(std::string_view point) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnChange(NodeId id, std::string_view name, bool written)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Invalidate(NodeId id, bool written) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  NodeId Child(NodeId parent, std::string_view name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<NodeId> Find(std::string_view path) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string PathOf(NodeId id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Index& index_;
  const Strings immutable_;
  const size_t max_nodes_;
  std::atomic<uint64_t> unwatched_checks_ = 0;

  Mutex mutex_;
  Condition node_idle_;
  std::deque<Node> nodes_ ABSL_GUARDED_BY(mutex_){1};  // The root is first.
  std::map<NodeId, Time> busy_since_ ABSL_GUARDED_BY(mutex_);
  std::set<NodeId> hashed_for_this_mount_ ABSL_GUARDED_BY(mutex_);
  Watcher watcher_ ABSL_GUARDED_BY(mutex_);
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  // The epoch at which the tree was last cleared. The ids in older sets name other nodes.
  uint64_t cleared_at_ ABSL_GUARDED_BY(mutex_) = 0;
  int observers_ ABSL_GUARDED_BY(mutex_) = 0;  // Threads in Observe(), which hold ids of nodes.
  // The paths whose digests in the index are stale, each with the epoch of its last write.
  std::map<std::string, uint64_t> stale_digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_FILE_TREE_H_
