#include "daemon/remote/remote_cache.h"

#include <utility>

#include "daemon/inputs/durability.h"

namespace opkiln {
namespace {

// An upload holds up no rank, so it gets this many timeouts.
constexpr int kUploadTimeouts = 3;

std::string EntryName(const records::RemoteEntry& entry, const Keyring& keys) {
  Hasher name;
  name.Add(keys.public_key()).Add(entry.key()).Add(entry.run().manifest());
  for (const records::Variable& variable : entry.run().environment().variables())
    name.Add(variable.digest());
  return Hex(name.Add(entry.run().environment().cpu()).Finish().bytes());
}

// Whether a keyed entry on the tier is to stay, in place of the one that is being uploaded.
bool Stands(const records::RemoteEntry& entry, const std::string& replaced,
            TierConnection& connection) {
  return ShortHex(entry.run().output().digest()) != replaced &&
         UnpackOutputs(entry, std::bind_front(&TierConnection::Get, &connection));
}

void CountPending(TierHealth& health, int change) {
  health.Update([&](v1::TierStatus& status) {
    status.set_uploads_pending(status.uploads_pending() + change);
  });
}

}  // namespace

std::shared_ptr<TierHealth> RemoteCache::HealthOf(const v1::Sharing& sharing) {
  const Lock lock(mutex_);
  // The password and the keys are in the map's key, so that a corrected one is tried at once.
  std::shared_ptr<TierHealth>& health =
      tiers_[sharing.location() + "\n" + sharing.signing_key() + "\n" + sharing.trusted_keys() +
             "\n" + sharing.ca_file()];
  if (!health) health = std::make_shared<TierHealth>(sharing.location(), tasks_.clock());
  return health;
}

TierConnection RemoteCache::Connect(const v1::Sharing& sharing) {
  return {sharing, HealthOf(sharing), pool_->Take(sharing)};
}

void RemoteCache::NoteNewKey(const Keyring& keys, const v1::Sharing& sharing, Strings& notes) {
  const std::string note =
      keys.is_new() ? ShortLivedKeyNote(sharing.signing_key(), *tree_.mounts()) : "";
  if (!note.empty()) notes.push_back(note);
}

void RemoteCache::Fetch(const v1::Sharing& sharing, FetchRequest request,
                        std::function<void(FetchResult)> done) {
  done = [health = HealthOf(sharing), passes_on = request.passes_notes_on,
          done = std::move(done)](FetchResult result) {
    if (passes_on) {
      health->KeepNotes(std::exchange(result.notes, {}));
    } else {
      Append(result.notes, health->TakeNotes());
    }
    done(std::move(result));
  };
  TierConnection connection = Connect(sharing);
  if (connection.health().IsDown(/*for_writes=*/false)) return done({});
  Result<Keyring> keys = connection.LoadKeys();
  if (!keys) return done({.notes = {WithoutTierNote(sharing, keys.error())}});
  request.lease_permit = {this, [](RemoteCache* cache) { --cache->leases_; }};
  if ((++leases_ > kMaxLeases && request.is_one_of_many) || !request.wants_lease)
    request.lease_permit.reset();
  Strings notes;
  NoteNewKey(*keys, sharing, notes);
  FetchFromTier(std::move(connection), *std::move(keys), std::move(request), store_, tasks_,
                [notes, done = std::move(done)](FetchResult result) {
                  result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
                  done(std::move(result));
                });
}

void RemoteCache::Queue(Upload upload) {
  CountPending(*HealthOf(upload.sharing), 1);
  const Lock lock(mutex_);
  uploads_.push_back(std::move(upload));
  if (!std::exchange(is_uploading_, true)) tasks_.Start([this] { UploadAll(); });
}

void RemoteCache::UploadAll() {
  while (true) {
    Upload upload;
    {
      const Lock lock(mutex_);
      is_uploading_ = !uploads_.empty();
      if (!is_uploading_) return uploads_ended_.notify_all();
      upload = std::move(uploads_.front());
      uploads_.pop_front();
    }
    const std::shared_ptr<TierHealth> health = HealthOf(upload.sharing);
    const Result<> sent = Send(upload);
    const bool worth_retrying = !sent && sent.error().code == Code::kTierDown;
    if (!sent && !worth_retrying)
      health->Ignored(upload.key.op + " was not uploaded: " + sent.error().message);
    if (!worth_retrying) upload.settled();
    if (upload.lease) upload.lease->Release();
    CountPending(*health, -1);
  }
}

Result<> RemoteCache::Send(const Upload& upload) {
  TierConnection connection = Connect(upload.sharing);
  connection.Allow(kUploadTimeouts);
  const Keyring keys = TRY(connection.LoadKeys());
  PackedEntry packed = TRY(Pack(upload.key.op, upload.key.key.bytes(), upload.run, store_));
  for (const std::string& path : upload.key.paths) packed.entry.add_word_digests(PathDigest(path));
  const std::string bucket = Hex(upload.key.bucket.bytes());
  const std::string name = EntryName(packed.entry, keys);
  for (const std::string& encoded :
       upload.is_new ? Strings() : TRY(connection.ListEntries(bucket))) {
    // An entry from opkiln 0.2.0 has its arguments in clear text, and is replaced.
    const auto entry = keys.Open(encoded);
    if (!entry || EntryName(*entry, keys) != name || !entry->words().empty()) continue;
    if (!upload.run.has_keyed() || Stands(*entry, upload.replaces, connection)) return {};
  }
  // The entry goes last, so that none is seen without its blobs.
  for (auto& [blob_name, blob] : packed.blobs) TRY(connection.Put(blob_name, std::move(blob)));
  TRY(connection.PutEntry(bucket, name, keys.Sign(packed.entry)));
  connection.Prune();
  return {};
}

bool RemoteCache::WouldUploadNow(const v1::Sharing& sharing) {
  const std::shared_ptr<TierHealth> health = HealthOf(sharing);
  return !health->IsDown(/*for_writes=*/true) && health->Snapshot().uploads_pending() == 0;
}

void RemoteCache::Flush() {
  const Lock lock(mutex_);
  while (is_uploading_) uploads_ended_.wait(mutex_);
}

void RemoteCache::Describe(v1::Status& status) {
  const Lock lock(mutex_);
  for (const auto& [name, health] : tiers_) *status.add_tiers() = health->Snapshot();
}

}  // namespace opkiln
