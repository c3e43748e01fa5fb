#include "daemon/inputs/survey.h"

#include <filesystem>

#include "client/support/files.h"
#include "daemon/inputs/parallel.h"

namespace opkiln {
namespace {

using Trail = FileTree::Trail;

constexpr size_t kMaxHeldNodes = 4'000'000;  // 16 MB.
// A pass spreads over threads once this many of its checks went to a server.
constexpr int kSlowChecksBeforeThreads = 16;
constexpr size_t kThreads = 64;
// Or over a few cores, once it has had to hash this many files.
constexpr int kHashedBeforeThreads = 64;
constexpr unsigned kHashingThreads = 4;

std::shared_ptr<Trail> Sealed(Trail trail) {
  std::ranges::sort(trail.nodes);
  trail.nodes.erase(std::ranges::unique(trail.nodes).begin(), trail.nodes.end());
  trail.nodes.shrink_to_fit();
  return std::make_shared<Trail>(std::move(trail));
}

bool Matches(const records::Entry& recorded, const records::Entry& now) {
  const bool regular = now.kind() == records::KIND_FILE || now.kind() == records::KIND_PROGRAM;
  const bool unreadable = regular &&
                          (now.use() == records::USE_READ || now.use() == records::USE_SYMBOLS) &&
                          now.content().empty();
  return !unreadable && recorded.kind() == now.kind() && recorded.content() == now.content() &&
         recorded.real_path() == now.real_path();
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

Inputs::Inputs(Index& index, size_t max_watches, const Strings& immutable)
    : index_(index), tree_(index, max_watches, WithRealPaths(immutable)) {}

std::shared_ptr<Trail> Inputs::Recall(const Digest& manifest) {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(manifest);
  return found == held_.end() ? nullptr : found->second;
}

void Inputs::Remember(const Digest& manifest, std::shared_ptr<Trail> trail) {
  const std::scoped_lock lock(mutex_);
  held_nodes_ += trail->nodes.size();
  if (held_nodes_ > kMaxHeldNodes) {
    held_.clear();
    held_nodes_ = 0;
  }
  held_[manifest] = std::move(trail);
}

Survey::Survey(Inputs& inputs, Clock::time_point since)
    : inputs_(inputs), noted_trail_(inputs.tree_.Begin(since)) {}

Survey::~Survey() { inputs_.tree_.End(); }

void Survey::Add(const records::Entry& entry) {
  noted_.try_emplace({entry.path(), entry.use()}, entry);
}

records::Entry Survey::Note(std::string_view path, records::Use use) {
  records::Entry entry = inputs_.tree_.Observe(path, use, noted_trail_).entry;
  Add(entry);
  return entry;
}

bool Survey::IsFile(std::string_view path) {
  const records::Kind kind = Note(path, records::USE_STAT).kind();
  return kind == records::KIND_FILE || kind == records::KIND_PROGRAM;
}

bool Survey::IsProgram(std::string_view path) {
  return Note(path, records::USE_STAT).kind() == records::KIND_PROGRAM;
}

bool Survey::IsFolder(std::string_view path) {
  return Note(path, records::USE_STAT).kind() == records::KIND_FOLDER;
}

std::string Survey::RealPath(std::string_view path) {
  return RealPathOf(Note(path, records::USE_STAT));
}

Result<std::string> Survey::Read(const std::string& path, size_t limit) {
  // Read first: an oversized file is then refused before it is hashed.
  Result<std::string> text = ReadFile(path, limit);
  const records::Entry entry = Note(path, text ? records::USE_READ : records::USE_STAT);
  if (text && entry.content() != Digest::Of(*text).bytes()) {
    // It changed in between, so neither the manifest nor the witness may hold.
    noted_[{entry.path(), entry.use()}].set_content("changed");
    noted_trail_.watched = false;
    torn_ = true;
  }
  return text;
}

Strings Survey::List(const std::string& path) {
  Note(path, records::USE_LIST);
  return ListFolder(path);
}

bool Survey::ForEach(size_t count, Trail& trail, const std::function<bool(size_t, Trail&)>& visit) {
  size_t done = 0;
  trail.slow_checks = trail.files_hashed = 0;
  while (done < count && trail.slow_checks < kSlowChecksBeforeThreads &&
         trail.files_hashed < kHashedBeforeThreads) {
    if (!visit(done++, trail)) return false;
  }
  std::atomic<size_t> next = done;
  std::atomic<bool> all = true;
  std::mutex merging;
  // What is left may still lie on a server, where threads wait and do not compute.
  const size_t threads = trail.slow_checks > 0
                             ? kThreads
                             : std::min(kHashingThreads, std::thread::hardware_concurrency());
  RunOnThreads(std::min(threads, count - done), [&] {
    Trail part{.since = trail.since};
    for (size_t i = 0; all && (i = next++) < count;) {
      if (!visit(i, part)) all = false;
    }
    const std::scoped_lock lock(merging);
    trail.nodes.insert(trail.nodes.end(), part.nodes.begin(), part.nodes.end());
    trail.watched = trail.watched && part.watched;
  });
  return all;
}

std::vector<FileTree::Observation> Survey::NoteAll(const std::vector<Question>& questions) {
  std::vector<FileTree::Observation> seen(questions.size());
  ForEach(questions.size(), noted_trail_, [&](size_t i, Trail& trail) {
    seen[i] = inputs_.tree_.Observe(questions[i].first, questions[i].second, trail);
    return true;
  });
  for (const FileTree::Observation& observation : seen) Add(observation.entry);
  return seen;
}

bool Survey::Holds(std::string_view manifest_id) {
  const std::optional<Digest> id = Digest::FromBytes(manifest_id);
  if (!id) return false;
  if (auto known = inputs_.Recall(*id);
      known && (known->watched ? inputs_.tree_.Unchanged({known}) : known->since >= since())) {
    held_.push_back(std::move(known));
    return true;
  }
  const auto manifest = inputs_.index_.Get<records::Manifest>(manifest_id);
  if (!manifest) return false;
  Trail trail{.since = since(), .epoch = noted_trail_.epoch};
  const bool holds = ForEach(manifest->entries_size(), trail, [&](size_t i, Trail& part) {
    const records::Entry& entry = manifest->entries(static_cast<int>(i));
    return Matches(entry, inputs_.tree_.Observe(entry.path(), entry.use(), part).entry);
  });
  if (holds) inputs_.Remember(*id, held_.emplace_back(Sealed(std::move(trail))));
  return holds;
}

std::string Survey::StoreManifest() {
  records::Manifest manifest;
  for (const auto& [question, entry] : noted_) *manifest.add_entries() = entry;
  const Digest id = Digest::Of(manifest.SerializeAsString());
  std::ignore = inputs_.index_.Put(id.bytes(), manifest);
  if (!torn_) inputs_.Remember(id, Sealed(noted_trail_));
  return std::string(id.bytes());
}

Witness Survey::witness() const {
  Witness witness = held_;
  if (!noted_.empty()) witness.push_back(Sealed(noted_trail_));
  return witness;
}

std::string RealPathOf(const records::Entry& entry) {
  if (!entry.real_path().empty()) return entry.real_path();
  return Absolute(std::filesystem::path(entry.path()).lexically_normal().native(), "/");
}

bool IsIntact(const std::string& path, const records::Blob& blob, Survey& survey) {
  return survey.Note(path, records::USE_READ).content() == blob.digest();
}

}  // namespace opkiln
