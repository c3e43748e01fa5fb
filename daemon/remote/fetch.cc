#include "daemon/remote/fetch.h"

#include <algorithm>
#include <set>
#include <vector>

#include "common/config/settings.h"

namespace opkiln {
namespace {

constexpr size_t kMaxManifestsTried = 64;
constexpr std::chrono::milliseconds kFirstPause{50};

std::string PathDifference(const records::RemoteEntry& entry, const Strings& paths) {
  Strings theirs(entry.word_digests().begin(), entry.word_digests().end());
  std::ranges::transform(entry.words(), std::back_inserter(theirs), PathDigest);
  const auto [other, ours] = std::ranges::mismatch(theirs, paths, {}, {}, PathDigest);
  if (other == theirs.end() || ours == paths.end()) return "";
  return "the shared tier has it with another path in place of " + *ours;
}

// The state of one FetchFromTier() call. One task at a time uses it.
class Fetch : public std::enable_shared_from_this<Fetch> {
 public:
  Fetch(TierConnection connection, Keyring keys, FetchRequest request, Store& store,
        TaskRunner& tasks, std::function<void(FetchResult)> done)
      : connection_(std::move(connection)),
        keys_(std::move(keys)),
        request_(std::move(request)),
        store_(store),
        tasks_(tasks),
        done_(std::move(done)) {}

  void Begin() {
    step_ = request_.progress->Begin("asking the shared tier");
    for (const RemoteKey& key : request_.keys) {
      const Result<size_t> found = TryNewEntries(key);
      if (!found) return Finish(found.error());
      if (result_.run) break;
    }
    if (result_.run || !connection_.has_leases() || !request_.lease_permit ||
        connection_.sharing().read_only() || connection_.health().IsDown(/*for_writes=*/true)) {
      return Finish({});
    }
    Poll(kFirstPause);
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): each poll only queues the next.
  void Poll(std::chrono::milliseconds pause) {
    const Result<bool> waits = request_.cancelled() ? Result<bool>(false) : TryLease();
    if (!waits) return Finish(waits.error());
    if (!*waits) return Finish({});
    tasks_.After(pause, [self = shared_from_this(), pause] {
      self->tasks_.Post([self, pause] {
        self->connection_.Allow(1);
        self->Poll(std::min(pause * 2, self->request_.longest_pause));
      });
    });
  }

  // Returns whether to go on waiting for another node.
  Result<bool> TryLease() {
    // The lease's name includes the public key, since only a node with the same key is sure to
    // upload an entry that this node trusts.
    const RemoteKey& key = request_.keys[0];
    const std::string name = Hex(Hasher()
                                     .Add(key.key.bytes())
                                     .Add(key.bucket.bytes())
                                     .Add(keys_.public_key())
                                     .Finish()
                                     .bytes());
    const std::string holder = TRY(connection_.Lease(name, token_, Lease::kTime));
    // The lease holder uploads before it releases the lease, so list the entries again after
    // asking for it.
    const Result<size_t> new_entries = TryNewEntries(key);
    if (holder == token_)
      result_.lease =
          std::make_shared<Lease>(tasks_, connection_, name, token_, request_.lease_permit);
    if (result_.run) result_.lease.reset();
    if (builders_.empty()) step_ = request_.progress->Begin("waiting for another node's build");
    builders_.insert(holder);
    result_.is_leased_elsewhere = holder != token_;
    // A new entry that did not fit shows that this node's files differ from the others'.
    return TRY(new_entries) == 0 && holder != token_ &&
           builders_.size() <= request_.max_builders_waited_for;
  }

  // Returns how many entries for this key had not been seen before.
  Result<size_t> TryNewEntries(const RemoteKey& key) {
    std::vector<records::RemoteEntry> entries;
    for (const std::string& encoded : TRY(connection_.ListEntries(Hex(key.bucket.bytes())))) {
      if (!seen_.insert(Digest::Of(encoded)).second) continue;
      Result<records::RemoteEntry> entry = keys_.Open(encoded);
      if (!entry) {
        connection_.health().Ignored(entry.error().message);
      } else if (entry->key() == key.key.bytes()) {
        entries.push_back(*std::move(entry));
      } else if (result_.other_path.empty()) {
        result_.other_path = PathDifference(*entry, key.paths);
      }
    }
    std::ranges::sort(entries, std::greater(), &records::RemoteEntry::time);
    size_t tried = 0;
    for (const records::RemoteEntry& entry : entries) {
      if (!key.roots.empty()) result_.unfit.push_back(entry.run());
      if (const std::string pinned = PinnedElsewhere(entry.run(), key.roots); !pinned.empty())
        result_.other_path = "on the shared tier, " + pinned;
      if (!request_.may_fit(entry.run(), key.roots) || ++tried > kMaxManifestsTried) continue;
      const Result<> taken = TakeIfItFits(entry, key);
      if (!taken && taken.error().code != Code::kDamaged) return std::unexpected(taken.error());
      if (!taken) connection_.health().Ignored(taken.error().message);
      if (result_.run) break;
    }
    return entries.size();
  }

  Result<> TakeIfItFits(const records::RemoteEntry& entry, const RemoteKey& key) {
    const BlobSource source = std::bind_front(&TierConnection::Get, &connection_);
    if (entry.run().has_keyed()) {
      Strings outputs = TRY(UnpackOutputs(entry, source));
      if (outputs.size() != 1) return Fail(Code::kDamaged, "an entry is malformed");
      result_.value = std::move(outputs[0]);
    } else {
      TRY(store_.PutManifest(entry.run().manifest(), TRY(UnpackManifest(entry, source))));
      if (!request_.fits(entry.run(), key.roots)) return {};
      result_.pins = TRY(StoreOutputs(entry, TRY(UnpackOutputs(entry, source)), store_));
    }
    result_.run = entry.run();
    result_.key = key;
    return {};
  }

  void Finish(const std::optional<Error>& error) {
    step_.reset();
    if (error && error->code == Code::kTierDown)
      result_.notes.push_back(WithoutTierNote(connection_.sharing(), *error));
    done_(std::move(result_));
  }

  TierConnection connection_;
  const Keyring keys_;
  const FetchRequest request_;
  Store& store_;
  TaskRunner& tasks_;
  const std::function<void(FetchResult)> done_;
  const std::string token_ = RandomHex();

  BuildProgress::Step step_;
  std::set<Digest> seen_;
  std::set<std::string> builders_;
  FetchResult result_;
};

}  // namespace

void FetchFromTier(TierConnection connection, Keyring keys, FetchRequest request, Store& store,
                   TaskRunner& tasks, std::function<void(FetchResult)> done) {
  std::make_shared<Fetch>(std::move(connection), std::move(keys), std::move(request), store, tasks,
                          std::move(done))
      ->Begin();
}

std::string PathDigest(std::string_view argument) {
  return std::string(Digest::Of(argument).bytes().substr(0, 4));
}

std::string WithoutTierNote(const v1::Sharing& sharing, const Error& error) {
  return "building without the shared tier " + WithoutPassword(sharing.location()) + ": " +
         error.message;
}

}  // namespace opkiln
