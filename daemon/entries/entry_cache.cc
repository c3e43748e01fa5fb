#include "daemon/entries/entry_cache.h"

#include <utility>

#include "common/base/files.h"
#include "daemon/remote/trust.h"
#include "daemon/store/layout.h"

namespace opkiln {
namespace {

constexpr size_t kMaxUploadsRemembered = 200'000;

bool IsOldEnough(const records::Run& run, double made_before) {
  return run.has_keyed() && (made_before == 0 || run.keyed().time() < made_before);
}

RemoteKey RemoteKeyOf(const EntryName& name) {
  return {.op = name.name, .key = name.id, .bucket = name.id};
}

Digest UploadId(const EntryName& name, const v1::Sharing& sharing) {
  return Hasher().Add(name.id.bytes()).Field(sharing.location(), sharing.signing_key()).Finish();
}

}  // namespace

std::optional<StoredEntry> EntryCache::Newest(const EntryName& name, const EntryFilter& filter,
                                              const std::function<bool(StoredEntry&)>& accept) {
  const auto record = store_.index().Get<records::ActionRecord>(name.id.bytes());
  if (!record) return std::nullopt;
  RecordingFileSystem fs(inputs_);
  for (const records::Run& run : record->runs()) {
    if (!IsOldEnough(run, filter.made_before) || (filter.shared_only && !run.imported()) ||
        (run.foreign() && !IsStillTrusted(run, filter.sharing, store_.folder(), fs)))
      continue;
    StoredEntry entry{run, {store_.blobs().Use(run.output())}};
    if (entry.pins[0] && accept(entry)) return entry;
  }
  return std::nullopt;
}

bool EntryCache::Read(StoredEntry& entry) {
  Result<std::string> value = ReadFile(store_.blobs().PathOf(entry.run.output()));
  if (!value || Digest::Of(*value).bytes() != entry.run.output().digest()) return false;
  entry.value = *std::move(value);
  return true;
}

std::optional<StoredEntry> EntryCache::Find(const EntryName& name, const EntryFilter& filter) {
  return Newest(name, filter, std::bind_front(&EntryCache::Read, this));
}

std::optional<StoredEntry> EntryCache::Use(const EntryName& name, const EntryFilter& filter) {
  return Newest(name, filter, [](const StoredEntry&) { return true; });
}

void EntryCache::Fetch(const EntryName& name, const EntryFilter& filter, FetchRequest request,
                       std::function<void(Fetched)> done) {
  if (filter.sharing.location().empty()) return done({});
  request.keys = {RemoteKeyOf(name)};
  request.may_fit = [made_before = filter.made_before](const records::Run& run, const PathMap&) {
    return IsOldEnough(run, made_before);
  };
  request.progress = std::make_shared<BuildProgress>();
  request.is_one_of_many = true;
  remote_.Fetch(filter.sharing, std::move(request), [done = std::move(done)](FetchResult result) {
    Fetched fetched{.lease = std::move(result.lease),
                    .is_leased_elsewhere = result.is_leased_elsewhere,
                    .notes = std::move(result.notes)};
    if (result.run) fetched.entry = {*std::move(result.run), {}, std::move(result.value)};
    done(std::move(fetched));
  });
}

void EntryCache::Keep(const EntryName& name, StoredEntry fetched) {
  if (store_.AddBlob(fetched.value, fetched.run.output(), fetched.pins))
    std::ignore = store_.Keep(name.id.bytes(), std::move(fetched.run), name.name);
}

Result<StoredEntry> EntryCache::Add(const EntryName& name, const v1::NewEntry& entry,
                                    const v1::Sharing& sharing) {
  const Lock lock(add_mutex_);
  if (auto stored = Find(name, {sharing}); stored && stored->version() != entry.replaces())
    return *std::move(stored);
  records::Blob like;
  like.set_name(std::string(kEntryFileName));
  StoredEntry added;
  *added.run.mutable_output() = TRY(store_.AddBlob(entry.value(), like, added.pins));
  added.run.set_key(name.shown_key());
  added.run.set_revision(kRunRevision);
  added.run.set_seconds(entry.seconds());
  added.run.mutable_keyed()->set_time(WallSeconds(store_.clock().WallNow()));
  TRY(store_.Keep(name.id.bytes(), added.run, name.name));
  return added;
}

void EntryCache::Upload(const EntryName& name, const StoredEntry& entry, const v1::Sharing& sharing,
                        const std::string& replaces, std::shared_ptr<Lease> lease) {
  // An upload signs anew, so another signer's entry would outlive the trust in its key.
  if (sharing.location().empty() || sharing.read_only() || entry.run.foreign()) return;
  const Digest id = UploadId(name, sharing);
  {
    const Lock lock(mutex_);
    if (next_upload_.size() >= kMaxUploadsRemembered) next_upload_.clear();
    next_upload_[id] = store_.clock().Now() + TierHealth::kRest;
  }
  // The holder of the cluster's lease has seen that the tier lacks the entry.
  const bool is_new = lease != nullptr;
  remote_.Queue({.sharing = sharing,
                 .key = RemoteKeyOf(name),
                 .run = entry.run,
                 .pins = entry.pins,
                 .is_new = is_new,
                 .lease = std::move(lease),
                 .settled =
                     [this, id] {
                       const Lock lock(mutex_);
                       next_upload_[id] = Time::max();
                     },
                 .replaces = replaces});
}

void EntryCache::UploadIfOwed(const EntryName& name, const StoredEntry& entry,
                              const v1::Sharing& sharing) {
  {
    const Lock lock(mutex_);
    const auto next = next_upload_.find(UploadId(name, sharing));
    if (next != next_upload_.end() && store_.clock().Now() < next->second) return;
  }
  Upload(name, entry, sharing, "", nullptr);
}

}  // namespace opkiln
