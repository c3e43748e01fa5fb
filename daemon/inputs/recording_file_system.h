#ifndef OPKILN_DAEMON_INPUTS_RECORDING_FILE_SYSTEM_H_
#define OPKILN_DAEMON_INPUTS_RECORDING_FILE_SYSTEM_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/result.h"
#include "daemon/base/digest.h"
#include "daemon/base/mutex.h"
#include "daemon/base/task_runner.h"
#include "daemon/inputs/file_tree.h"
#include "daemon/store/store.h"

namespace opkiln {

// All that a result depends on. The result is current while FileTree::Unchanged() is true of it.
using WatchSets = std::vector<std::shared_ptr<FileTree::WatchSet>>;

// The node's files, and the watch sets of the manifests that matched them. Thread-safe.
class Inputs {
 public:
  Inputs(Store& store, TaskRunner& tasks, size_t max_watches, const Strings& immutable);

  FileTree& tree() { return tree_; }

 private:
  friend class RecordingFileSystem;

  std::shared_ptr<FileTree::WatchSet> Recall(const Digest& manifest);
  void Remember(const Digest& manifest, std::shared_ptr<FileTree::WatchSet> watch_set);

  Store& store_;
  TaskRunner& tasks_;
  FileTree tree_;
  Mutex mutex_;
  std::unordered_map<Digest, std::shared_ptr<FileTree::WatchSet>> held_ ABSL_GUARDED_BY(mutex_);
  size_t held_nodes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A view of the node's files in which each answer was true at some time after `since`.
//
// It records each path that it is asked about, and can store that record as a manifest. So a
// decision that was taken on its answers is taken again when one of them changes.
//
// Paths are absolute. For use by one thread.
class RecordingFileSystem {
 public:
  explicit RecordingFileSystem(Inputs& inputs, Time since = SteadyClock::now());

  records::Entry Record(std::string_view path, records::Use use);
  bool IsFile(std::string_view path);
  bool IsProgram(std::string_view path);
  bool IsFolder(std::string_view path);
  // Returns the path without symlinks or "..". The path must exist.
  std::string RealPath(std::string_view path);
  Result<std::string> Read(const std::string& path, size_t limit);
  Strings List(const std::string& path);

  // Records many paths, in parallel where each costs a round trip.
  using PathUse = std::pair<std::string, records::Use>;
  std::vector<FileTree::Observation> RecordAll(const std::vector<PathUse>& uses);

  // Whether each entry of a stored manifest is true now.
  bool Matches(std::string_view manifest_id);
  // Whether each entry of the manifest is true now. If so, it is stored, and its id is returned.
  std::optional<std::string> StoreIfItMatches(const records::Manifest& manifest);
  // Whether the entry is true now. This records nothing.
  bool Holds(const records::Entry& entry);

  // Stores what was recorded as a manifest, and returns its id. On a full disk the manifest is not
  // stored, and only its watch set is kept in memory.
  std::string StoreManifest();

  // Returns the watch sets of the recorded paths and of the manifests that matched.
  WatchSets watch_sets() const;

  Time since() const { return watch_set_.since; }

 private:
  // Stops early when `visit` returns false, and then returns false.
  bool ForEach(size_t count, FileTree::WatchSet& watch_set,
               const std::function<bool(size_t, FileTree::WatchSet&)>& visit);
  void Add(const records::Entry& entry);
  bool IsKnownToMatch(const Digest& id);
  bool Check(const Digest& id, const records::Manifest& manifest);

  Inputs& inputs_;
  FileTree::WatchSet watch_set_;
  std::map<PathUse, records::Entry> recorded_;
  bool torn_ = false;  // An answer differed from what was recorded for it.
  WatchSets held_;
};

// Whether the file at `path` has the blob's contents.
bool IsIntact(const std::string& path, const records::Blob& blob, RecordingFileSystem& fs);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_RECORDING_FILE_SYSTEM_H_
