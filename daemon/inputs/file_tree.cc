#include "daemon/inputs/file_tree.h"

#include <algorithm>

#include "common/base/files.h"
#include "daemon/inputs/twin_headers.h"

namespace opkiln {
namespace {

constexpr FileTree::NodeId kRoot = 0;
constexpr int kMaxLinks = 40;  // As in the kernel.

// Calls `function` with the lock released.
auto Unlocked(Mutex& mutex, const auto& function) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  mutex.unlock();
  auto result = function();
  mutex.lock();
  return result;
}

bool HasContent(const FileIdentity& identity, records::Use use) {
  return (ReadsContents(use) && identity.is_file()) ||
         (use == records::USE_LIST && identity.is_folder()) || identity.is_link();
}

bool IsComplete(const FileState& state, records::Use use) {
  if (!HasContent(state.identity, use)) return true;
  return !state.content.empty() && (!state.identity.is_file() || state.read_for == use);
}

records::Kind KindOf(const FileIdentity& identity) {
  if (!identity.exists()) return records::KIND_ABSENT;
  if (identity.is_folder()) return records::KIND_FOLDER;
  if (identity.is_link()) return records::KIND_LINK;
  if (!identity.is_file()) return records::KIND_OTHER;
  return (identity.mode & 0111) != 0 ? records::KIND_PROGRAM : records::KIND_FILE;
}

}  // namespace

FileTree::FileTree(Index& index, size_t max_watches, Strings immutable, size_t max_nodes)
    : index_(index),
      immutable_(std::move(immutable)),
      max_nodes_(max_nodes),
      watcher_(max_watches, {.changed = std::bind_front(&FileTree::OnChange, this),
                             .remounted = std::bind_front(&FileTree::OnMount, this),
                             .lost_events = std::bind_front(&FileTree::Invalidate, this, kRoot,
                                                            /*written=*/true)}) {}

FileTree::WatchSet FileTree::Begin(Time since) {
  const Lock lock(mutex_);
  watcher_.Drain();
  return {.since = since, .epoch = epoch_};
}

FileTree::Observation FileTree::Observe(std::string_view path, records::Use use,
                                        WatchSet& watch_set) {
  const Lock lock(mutex_);
  ++observers_;
  Observation seen =
      use == records::USE_TWINS ? ResolveTwins(path, watch_set) : Resolve(path, use, watch_set);
  if (--observers_ == 0 && nodes_.size() > max_nodes_) StartAnew();
  return seen;
}

void FileTree::StartAnew() {
  watcher_.Drain();
  watcher_.UnwatchAll();
  nodes_ = std::deque<Node>(1);
  hashed_for_this_mount_.clear();
  cleared_at_ = ++epoch_;
}

FileTree::Observation FileTree::Resolve(std::string_view path, records::Use use,
                                        WatchSet& watch_set) {
  Observation seen;
  Lookup lookup{watch_set};
  size_t walked = 0;
  const auto id = Walk(kRoot, path, use != records::USE_LINK, lookup, walked);
  if (!id) {
    const bool dangling_would_count = use == records::USE_LINK && walked == path.size();
    seen.entry.set_path(std::string(path.substr(0, walked)));
    seen.entry.set_use(dangling_would_count ? records::USE_LINK : records::USE_STAT);
    seen.entry.set_kind(lookup.failed ? records::KIND_OTHER : records::KIND_ABSENT);
    return seen;
  }
  if (HasContent(nodes_[*id].state.identity, use)) {
    if (!IsComplete(nodes_[*id].state, use)) Settle(*id, use, /*likely_folder=*/false, watch_set);
    seen.entry.set_content(nodes_[*id].state.content);
  }
  seen.identity = nodes_[*id].state.identity;
  seen.entry.set_path(std::string(path));
  seen.entry.set_use(use);
  seen.entry.set_kind(KindOf(seen.identity));
  if (lookup.links > 0) seen.entry.set_real_path(PathOf(*id));
  return seen;
}

FileTree::Observation FileTree::ResolveTwins(std::string_view paths, WatchSet& watch_set) {
  std::vector<FileIdentity> twins;
  for (const std::string_view path : Split(paths, kTwinSeparator))
    twins.push_back(Resolve(path, records::USE_STAT, watch_set).identity);
  Observation seen;
  seen.entry.set_path(std::string(paths));
  seen.entry.set_use(records::USE_TWINS);
  seen.entry.set_kind(records::KIND_OTHER);
  seen.entry.set_content(RelationOfTwins(twins));
  return seen;
}

// NOLINTNEXTLINE(misc-no-recursion): once for each link, so at most kMaxLinks deep.
std::optional<FileTree::NodeId> FileTree::Walk(NodeId at, std::string_view path, bool follow_last,
                                               Lookup& lookup, size_t& walked) {
  WatchSet& watch_set = lookup.watch_set;
  if (path.starts_with('/')) {
    at = kRoot;
    Settle(at, records::USE_STAT, /*likely_folder=*/true, watch_set);
  }
  walked = 0;
  for (size_t begin = 0; (begin = path.find_first_not_of('/', walked)) != std::string_view::npos;) {
    walked = std::min(path.find('/', begin), path.size());
    const std::string_view name = path.substr(begin, walked - begin);
    const bool last = walked == path.size();
    if (!nodes_[at].state.identity.is_folder()) return std::nullopt;
    if (name == "." || name == "..") {
      if (name == "..") at = nodes_[at].parent;
      continue;
    }
    const NodeId child = Child(at, name);
    Settle(child, records::USE_STAT, /*likely_folder=*/!last, watch_set);
    const FileState& state = nodes_[child].state;
    lookup.failed = state.denied || lookup.links > kMaxLinks;
    if (lookup.failed || !state.identity.exists()) return std::nullopt;
    if (!state.identity.is_link() || (last && !follow_last)) {
      at = child;
      continue;
    }
    ++lookup.links;
    size_t ignored = 0;
    const auto target = Walk(at, std::string(state.content), true, lookup, ignored);
    if (!target) return std::nullopt;
    at = *target;
  }
  return at;
}

void FileTree::Settle(NodeId id, records::Use use, bool likely_folder, WatchSet& watch_set) {
  Node& node = nodes_[id];
  const auto current = [&] {
    return node.known && (node.watched || node.is_immutable || node.checked_at >= watch_set.since);
  };
  const auto complete = [&] { return IsComplete(node.state, use); };
  while (node.busy && !(current() && complete())) {
    node.awaited = true;
    node_idle_.wait(mutex_);
  }
  if (!current() || !complete()) {
    node.busy = true;
    busy_since_[id] = SteadyClock::now();
    if (!current()) Check(id, likely_folder, watch_set);
    if (!complete()) LoadContent(id, use, watch_set);
    node.busy = false;
    busy_since_.erase(id);
    if (std::exchange(node.awaited, false)) node_idle_.notify_all();
  }
  watch_set.watched = watch_set.watched && (node.watched || node.is_immutable) && complete();
  if (node.last_set != &watch_set || node.place_in_set >= watch_set.nodes.size() ||
      watch_set.nodes[node.place_in_set] != id) {
    node.last_set = &watch_set;
    node.place_in_set = watch_set.nodes.size();
    watch_set.nodes.push_back(id);
  }
}

void FileTree::Check(NodeId id, bool likely_folder, WatchSet& watch_set) {
  Node& node = nodes_[id];
  const Node& parent = nodes_[node.parent];
  const std::string path = PathOf(id);
  const uint64_t changed_at = node.changed_at;
  const Time began = SteadyClock::now();
  const bool is_immutable =
      std::ranges::any_of(immutable_, [&](const auto& prefix) { return IsWithin(path, prefix); });
  const bool name_watched = !is_immutable && (id == kRoot || (parent.known && parent.watched));

  bool local = parent.local;
  node.times = parent.times;
  if (id == kRoot || watcher_.mounts()->IsMountPoint(path)) {
    node.times = TimesOf(watcher_.mounts()->TypeAndRootAt(path).first);
    local = Unlocked(mutex_, [&] { return IsOnLocalFileSystem(path); });
  }
  // Files and folders need different watches, and the watch has to come first.
  FileState found;
  bool watched = false;
  for (const bool folder : {likely_folder, !likely_folder}) {
    if (name_watched && local) node.watch = watcher_.Watch(path, folder, id, node.watch);
    found = Unlocked(mutex_, [&] { return Look(path); });
    if (!name_watched || !local) break;
    // The folder's watch tells all about an absent name or a link.
    const bool needs_watch = found.identity.exists() && !found.identity.is_link();
    if (needs_watch && found.identity.is_folder() != folder) continue;
    watched = !needs_watch || node.watch != Watcher::kNone;
    break;
  }

  if (node.written || !node.state.settled || node.state.identity != found.identity) {
    node.state = std::move(found);
  }
  node.known = node.changed_at == changed_at;
  node.checked_at = began;
  node.watched = watched;
  node.is_immutable = is_immutable;
  node.local = local;
  if (!local) ++watch_set.slow_checks;
  if (!watched) ++unwatched_checks_;
}

void FileTree::LoadContent(NodeId id, records::Use use, WatchSet& watch_set) {
  Node& node = nodes_[id];
  const std::string path = PathOf(id);
  const uint64_t changed_at = node.changed_at;
  const FileIdentity identity = node.state.identity;
  const bool written = std::exchange(node.written, false) || stale_digests_.contains(path);
  const bool local = node.local;
  const bool of_this_mount = identity.is_file() && IdentityEndsWithMount(node);
  if (of_this_mount) hashed_for_this_mount_.insert(id);
  bool from_disk = false;
  bool remembered = false;
  node.state = Unlocked(mutex_, [&] {
    const uint64_t mount = of_this_mount ? UniqueMountOf(path) : 0;
    const bool persists = identity.is_file() && (!of_this_mount || mount != 0);
    // The index keeps one digest for a path, so the identity is tagged with the mount, and with
    // the kind of digest.
    const auto tagged = [&](FileIdentity plain) {
      plain.device ^= mount;
      plain.mode |= static_cast<uint64_t>(use == records::USE_SYMBOLS) << 63;
      plain.mode |= static_cast<uint64_t>(use == records::USE_CHECKSUM) << 62;
      return plain;
    };
    if (persists && !written) {
      if (const auto digest = index_.FindDigest(path, tagged(identity))) {
        return FileState{identity, std::string(digest->bytes()), /*settled=*/true};
      }
    }
    from_disk = true;
    FileState state = ReadContent(path, identity, local, use);
    remembered = state.settled && persists && (!of_this_mount || mount == UniqueMountOf(path));
    if (remembered) index_.RememberDigest(path, tagged(state.identity), state.content);
    return state;
  });
  node.state.read_for = use;
  // The index now has the digest of what was written.
  if (remembered && node.changed_at == changed_at) stale_digests_.erase(path);
  if (node.changed_at != changed_at) {
    node.known = false;
    node.state.settled = false;
    stale_digests_[path] = ++epoch_;
  }
  if (from_disk) ++(local ? watch_set.files_hashed : watch_set.slow_checks);
}

FileTree::Times FileTree::TimesOf(std::string_view type) {
  if (std::ranges::contains(Split("nfs nfs4 lustre gpfs beegfs ceph panfs wekafs cifs smb3", " "),
                            type))
    return Times::kServer;
  return IsImageType(type) ? Times::kImage : Times::kUnknown;
}

// The tool that makes an image chooses its inode numbers and times, and a loop device
// is reused. So two images can show one identity for different contents. An overlay or
// FUSE can hide that a file lies in an image, but such tools write whole seconds, and
// a running kernel nearly never does.
bool FileTree::IdentityEndsWithMount(const Node& node) {
  return node.times == Times::kImage ||
         (node.times == Times::kUnknown &&
          node.state.identity.changed_ns % FileIdentity::kSecond == 0);
}

void FileTree::OnMount(std::string_view point) {
  if (const auto id = Find(point)) Invalidate(*id, /*written=*/false);
  // Files in images are invalidated after any mount change, since a swapped image can leave its
  // line in the mount table as it was.
  for (const NodeId id : std::exchange(hashed_for_this_mount_, {})) {
    nodes_[id].state.settled = false;
    Invalidate(id, /*written=*/false);
  }
}

void FileTree::OnChange(NodeId id, std::string_view name, bool written) {
  if (name.empty()) return Invalidate(id, written);
  Node& folder = nodes_[id];
  if (const auto child = folder.children.find(name); child != folder.children.end()) {
    Invalidate(child->second, written);
  }
  if (folder.busy || !folder.state.content.empty()) {
    folder.state.content.clear();
    folder.changed_at = ++epoch_;
  }
}

void FileTree::Invalidate(NodeId id, bool written) {
  ++epoch_;
  for (std::vector<NodeId> pending = {id}; !pending.empty();) {
    const NodeId next = pending.back();
    pending.pop_back();
    Node& node = nodes_[next];
    node.known = false;
    node.changed_at = epoch_;
    if (!node.state.settled && !node.state.identity.is_link()) node.state.content.clear();
    if (written && !std::exchange(node.written, true) && node.state.identity.is_file()) {
      stale_digests_[PathOf(next)] = epoch_;
    }
    for (const auto& [name, child] : node.children) pending.push_back(child);
  }
}

bool FileTree::Unchanged(const std::vector<std::shared_ptr<WatchSet>>& watch_sets) {
  const Lock lock(mutex_);
  watcher_.Drain();
  for (const auto& watch_set : watch_sets) {
    if (!watch_set->watched || watch_set->epoch < cleared_at_) return false;
    if (watch_set->epoch == epoch_) continue;
    for (const NodeId id : watch_set->nodes) {
      if (nodes_[id].changed_at > watch_set->epoch) return false;
    }
    watch_set->epoch = epoch_;
  }
  return true;
}

bool FileTree::Crosses(const std::vector<std::shared_ptr<WatchSet>>& watch_sets,
                       std::string_view path) {
  const Lock lock(mutex_);
  const std::optional<NodeId> id = Find(path);
  return std::ranges::any_of(watch_sets, [&](const auto& watch_set) {
    mutex_.AssertHeld();
    return watch_set->epoch < cleared_at_ ||
           (id && std::ranges::binary_search(watch_set->nodes, *id));
  });
}

void FileTree::Drain() {
  const Lock lock(mutex_);
  watcher_.Drain();
}

bool FileTree::HasStaleDigests() {
  const Lock lock(mutex_);
  return !stale_digests_.empty();
}

void FileTree::EraseStaleDigests() {
  const Lock lock(mutex_);
  // A copy, since the lock is released.
  for (const auto& stale : std::map(stale_digests_)) {
    mutex_.unlock();
    index_.ForgetDigest(stale.first);
    mutex_.lock();
    const auto now = stale_digests_.find(stale.first);
    if (now != stale_digests_.end() && now->second == stale.second) stale_digests_.erase(now);
  }
}

std::string FileTree::BlockedFor(Duration time) {
  const Lock lock(mutex_);
  for (const auto& [id, since] : busy_since_) {
    if (SteadyClock::now() - since > time) return PathOf(id);
  }
  return "";
}

std::shared_ptr<const MountTable> FileTree::mounts() {
  const Lock lock(mutex_);
  watcher_.Drain();
  return watcher_.mounts();
}

FileTree::NodeId FileTree::Child(NodeId parent, std::string_view name) {
  auto& children = nodes_[parent].children;
  auto child = children.lower_bound(name);
  if (child == children.end() || child->first != name) {
    child = children.emplace_hint(child, name, nodes_.size());
    nodes_.push_back({.parent = parent, .name = child->first});
  }
  return child->second;
}

std::optional<FileTree::NodeId> FileTree::Find(std::string_view path) const {
  NodeId at = kRoot;
  for (const auto name : Split(path, "/")) {
    const auto child = nodes_[at].children.find(name);
    if (child == nodes_[at].children.end()) return std::nullopt;
    at = child->second;
  }
  return at;
}

std::string FileTree::PathOf(NodeId id) const {
  size_t size = 0;
  for (NodeId at = id; at != kRoot; at = nodes_[at].parent) size += nodes_[at].name.size() + 1;
  std::string path(std::max<size_t>(size, 1), '/');
  for (NodeId at = id; at != kRoot; at = nodes_[at].parent) {
    const std::string_view name = nodes_[at].name;
    size -= name.size() + 1;
    name.copy(&path[size + 1], name.size());
  }
  return path;
}

}  // namespace opkiln
