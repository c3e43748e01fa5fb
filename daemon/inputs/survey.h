#ifndef OPKILN_DAEMON_INPUTS_SURVEY_H_
#define OPKILN_DAEMON_INPUTS_SURVEY_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/support/result.h"
#include "daemon/inputs/digest.h"
#include "daemon/inputs/file_tree.h"

namespace opkiln {

// What a result rests on. While FileTree::Unchanged() says so, it holds.
using Witness = std::vector<std::shared_ptr<FileTree::Trail>>;

// The node's files, and the manifests that were found to hold. Thread-safe.
class Inputs {
 public:
  Inputs(Index& index, size_t max_watches, const Strings& immutable);

  FileTree& tree() { return tree_; }

 private:
  friend class Survey;

  std::shared_ptr<FileTree::Trail> Recall(const Digest& manifest);
  void Remember(const Digest& manifest, std::shared_ptr<FileTree::Trail> trail);

  Index& index_;
  FileTree tree_;
  std::mutex mutex_;
  std::unordered_map<Digest, std::shared_ptr<FileTree::Trail>> held_;
  size_t held_nodes_ = 0;
};

// One look at the files, for a request that arrived before `since`. It checks
// manifests, and makes one of the questions that it is asked, so that a
// decision taken on its answers is revisited when one of them changes.
//
// Paths are absolute. For use by one thread.
class Survey {
 public:
  explicit Survey(Inputs& inputs, Clock::time_point since = Clock::now());
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;
  ~Survey();

  records::Entry Note(std::string_view path, records::Use use);
  bool IsFile(std::string_view path);
  bool IsProgram(std::string_view path);
  bool IsFolder(std::string_view path);
  // Without links or "..". For a path that exists.
  std::string RealPath(std::string_view path);
  Result<std::string> Read(const std::string& path, size_t limit);
  Strings List(const std::string& path);

  // Notes many paths, in parallel where each costs a round trip.
  using Question = std::pair<std::string, records::Use>;
  std::vector<FileTree::Observation> NoteAll(const std::vector<Question>& questions);

  // Whether each entry of a stored manifest is true now.
  bool Holds(std::string_view manifest_id);

  // Stores what was noted as a manifest, and returns its id. On a full disk
  // it is known to this daemon alone.
  std::string StoreManifest();

  // Covers what was noted, and the manifests that held.
  Witness witness() const;

  Clock::time_point since() const { return noted_trail_.since; }

 private:
  // Stops early when `visit` returns false, and then returns false.
  bool ForEach(size_t count, FileTree::Trail& trail,
               const std::function<bool(size_t, FileTree::Trail&)>& visit);
  void Add(const records::Entry& entry);

  Inputs& inputs_;
  FileTree::Trail noted_trail_;
  std::map<Question, records::Entry> noted_;
  bool torn_ = false;  // An answer differed from what was noted for it.
  Witness held_;
};

// Without links or "..".
std::string RealPathOf(const records::Entry& entry);

// Whether the file at `path` has the blob's contents.
bool IsIntact(const std::string& path, const records::Blob& blob, Survey& survey);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_SURVEY_H_
