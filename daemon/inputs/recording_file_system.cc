#include "daemon/inputs/recording_file_system.h"

#include <atomic>
#include <filesystem>
#include <thread>

#include "common/base/files.h"
#include "daemon/base/mutex.h"

namespace opkiln {
namespace {

using WatchSet = FileTree::WatchSet;

constexpr size_t kMaxHeldNodes = 4'000'000;  // 16 MB.
// ForEach() starts kThreads threads once this many of its checks went to a network file system.
constexpr int kSlowChecksBeforeThreads = 16;
constexpr size_t kThreads = 64;
// Otherwise it starts kHashingThreads threads once it has had to hash this many files.
constexpr int kHashedBeforeThreads = 64;
constexpr unsigned kHashingThreads = 4;

std::shared_ptr<WatchSet> Sealed(WatchSet watch_set) {
  std::ranges::sort(watch_set.nodes);
  watch_set.nodes.erase(std::ranges::unique(watch_set.nodes).begin(), watch_set.nodes.end());
  watch_set.nodes.shrink_to_fit();
  return std::make_shared<WatchSet>(std::move(watch_set));
}

bool IsSame(const records::Entry& recorded, const records::Entry& now) {
  const bool regular = now.kind() == records::KIND_FILE || now.kind() == records::KIND_PROGRAM;
  const bool unreadable = regular && ReadsContents(now.use()) && now.content().empty();
  return !unreadable && recorded.kind() == now.kind() && recorded.content() == now.content() &&
         HaveSameRealPath(recorded, now);
}

Strings WithRealPaths(Strings prefixes) {
  for (const std::string& prefix : Strings(prefixes)) {
    std::error_code error;
    const std::string real = std::filesystem::canonical(prefix, error);
    if (!error && real != prefix) prefixes.push_back(real);
  }
  return prefixes;
}

}  // namespace

Inputs::Inputs(Store& store, TaskRunner& tasks, size_t max_watches, const Strings& immutable)
    : store_(store), tasks_(tasks), tree_(store.index(), max_watches, WithRealPaths(immutable)) {}

std::shared_ptr<WatchSet> Inputs::Recall(const Digest& manifest) {
  const Lock lock(mutex_);
  const auto found = held_.find(manifest);
  return found == held_.end() ? nullptr : found->second;
}

void Inputs::Remember(const Digest& manifest, std::shared_ptr<WatchSet> watch_set) {
  const Lock lock(mutex_);
  if (const auto earlier = held_.find(manifest); earlier != held_.end())
    held_nodes_ -= earlier->second->nodes.size();
  held_nodes_ += watch_set->nodes.size();
  if (held_nodes_ > kMaxHeldNodes) {
    held_.clear();
    held_nodes_ = watch_set->nodes.size();
  }
  held_[manifest] = std::move(watch_set);
}

RecordingFileSystem::RecordingFileSystem(Inputs& inputs, Time since)
    : inputs_(inputs), watch_set_(inputs.tree_.Begin(since)) {}

void RecordingFileSystem::Add(const records::Entry& entry) {
  recorded_.try_emplace({entry.path(), entry.use()}, entry);
}

records::Entry RecordingFileSystem::Record(std::string_view path, records::Use use) {
  records::Entry entry = inputs_.tree_.Observe(path, use, watch_set_).entry;
  Add(entry);
  return entry;
}

bool RecordingFileSystem::IsFile(std::string_view path) {
  const records::Kind kind = Record(path, records::USE_STAT).kind();
  return kind == records::KIND_FILE || kind == records::KIND_PROGRAM;
}

bool RecordingFileSystem::IsProgram(std::string_view path) {
  return Record(path, records::USE_STAT).kind() == records::KIND_PROGRAM;
}

bool RecordingFileSystem::IsFolder(std::string_view path) {
  return Record(path, records::USE_STAT).kind() == records::KIND_FOLDER;
}

std::string RecordingFileSystem::RealPath(std::string_view path) {
  return RealPathOf(Record(path, records::USE_STAT));
}

Result<std::string> RecordingFileSystem::Read(const std::string& path, size_t limit) {
  // Read first: an oversized file is then refused before it is hashed.
  Result<std::string> text = ReadFile(path, limit);
  const records::Entry entry = Record(path, text ? records::USE_READ : records::USE_STAT);
  if (text && entry.content() != Digest::Of(*text).bytes()) {
    // It changed in between, so neither the manifest nor the watch set may count as current.
    recorded_[{entry.path(), entry.use()}].set_content("changed");
    watch_set_.watched = false;
    torn_ = true;
  }
  return text;
}

Strings RecordingFileSystem::List(const std::string& path) {
  Record(path, records::USE_LIST);
  return ListFolder(path);
}

bool RecordingFileSystem::ForEach(size_t count, WatchSet& watch_set,
                                  const std::function<bool(size_t, WatchSet&)>& visit) {
  size_t done = 0;
  watch_set.slow_checks = watch_set.files_hashed = 0;
  while (done < count && watch_set.slow_checks < kSlowChecksBeforeThreads &&
         watch_set.files_hashed < kHashedBeforeThreads) {
    if (!visit(done++, watch_set)) return false;
  }
  std::atomic<size_t> next = done;
  std::atomic<bool> all = true;
  Mutex merging;
  // What is left may still lie on a server, where threads wait and do not compute.
  const size_t threads = watch_set.slow_checks > 0
                             ? kThreads
                             : std::min(kHashingThreads, std::thread::hardware_concurrency());
  RunInParallel(inputs_.tasks_, std::min(threads, count - done), [&] {
    WatchSet part{.since = watch_set.since};
    for (size_t i = 0; all && (i = next++) < count;) {
      if (!visit(i, part)) all = false;
    }
    const Lock lock(merging);
    watch_set.nodes.insert(watch_set.nodes.end(), part.nodes.begin(), part.nodes.end());
    watch_set.watched = watch_set.watched && part.watched;
  });
  return all;
}

std::vector<FileTree::Observation> RecordingFileSystem::RecordAll(
    const std::vector<PathUse>& uses) {
  std::vector<FileTree::Observation> seen(uses.size());
  ForEach(uses.size(), watch_set_, [&](size_t i, WatchSet& watch_set) {
    seen[i] = inputs_.tree_.Observe(uses[i].first, uses[i].second, watch_set);
    return true;
  });
  for (const FileTree::Observation& observation : seen) Add(observation.entry);
  return seen;
}

bool RecordingFileSystem::IsKnownToMatch(const Digest& id) {
  auto known = inputs_.Recall(id);
  if (!known || !(known->watched ? inputs_.tree_.Unchanged({known}) : known->since >= since()))
    return false;
  held_.push_back(std::move(known));
  return true;
}

bool RecordingFileSystem::Check(const Digest& id, const records::Manifest& manifest) {
  WatchSet watch_set{.since = since(), .epoch = watch_set_.epoch};
  const bool holds = ForEach(manifest.entries_size(), watch_set, [&](size_t i, WatchSet& part) {
    const records::Entry& entry = manifest.entries(static_cast<int>(i));
    return IsSame(entry, inputs_.tree_.Observe(entry.path(), entry.use(), part).entry);
  });
  if (holds) inputs_.Remember(id, held_.emplace_back(Sealed(std::move(watch_set))));
  return holds;
}

bool RecordingFileSystem::Matches(std::string_view manifest_id) {
  const std::optional<Digest> id = Digest::FromBytes(manifest_id);
  if (!id) return false;
  if (IsKnownToMatch(*id)) return true;
  const auto manifest = inputs_.store_.index().Get<records::Manifest>(manifest_id);
  return manifest && Check(*id, *manifest);
}

std::optional<std::string> RecordingFileSystem::StoreIfItMatches(
    const records::Manifest& manifest) {
  const Digest id = Digest::Of(manifest.SerializeAsString());
  if (!IsKnownToMatch(id) && !Check(id, manifest)) return std::nullopt;
  std::ignore = inputs_.store_.PutManifest(id.bytes(), manifest);
  return std::string(id.bytes());
}

bool RecordingFileSystem::Holds(const records::Entry& entry) {
  WatchSet unused{.since = since()};
  return entry.path().starts_with('/') &&
         IsSame(entry, inputs_.tree_.Observe(entry.path(), entry.use(), unused).entry);
}

std::string RecordingFileSystem::StoreManifest() {
  records::Manifest manifest;
  for (const auto& [path_use, entry] : recorded_) *manifest.add_entries() = entry;
  const Digest id = Digest::Of(manifest.SerializeAsString());
  std::ignore = inputs_.store_.PutManifest(id.bytes(), manifest);
  if (!torn_) inputs_.Remember(id, Sealed(watch_set_));
  return std::string(id.bytes());
}

WatchSets RecordingFileSystem::watch_sets() const {
  WatchSets watch_sets = held_;
  if (!recorded_.empty()) watch_sets.push_back(Sealed(watch_set_));
  return watch_sets;
}

bool IsIntact(const std::string& path, const records::Blob& blob, RecordingFileSystem& fs) {
  return fs.Record(path, records::USE_READ).content() == blob.digest();
}

}  // namespace opkiln
