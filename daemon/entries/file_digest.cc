#include "daemon/entries/file_digest.h"

#include <fcntl.h>

#include <utility>

#include "common/base/fd.h"

namespace opkiln {
namespace {

// A smaller file is hashed in about the time of a fetch.
constexpr int64_t kMinSharedBytes = 16 << 20;
// How long a caller waits while another caller or node hashes the same contents.
constexpr std::chrono::seconds kLongestWaitForDigest{5};

EntryName NameOfDigest(const Digest& checksum) {
  v1::EntryKey key;
  key.set_name("file-digest/sha256");
  key.set_key(Hex(checksum.bytes()));
  return EntryName::From(key, "").value();
}

// Hashes the file on this node. The file tree keeps the digest until the file changes.
std::optional<Digest> DigestByTree(const std::string& path, Inputs& inputs) {
  return Digest::FromBytes(RecordingFileSystem(inputs).Record(path, records::USE_READ).content());
}

// Computes the file's SHA-256, and stores it under the checksum. Both come from one pass, so they
// belong together even if the file is being written.
std::optional<Digest> HashAndShare(const std::string& path, const v1::Sharing& sharing,
                                   const v1::Waiter& caller, EntryService& entries) {
  const Time began = SteadyClock::now();
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  Hasher hasher;
  const std::optional<Digest> checksum = Digest::ChecksumOfFile(file.get(), &hasher);
  if (!checksum) return std::nullopt;
  const Digest digest = hasher.Finish();
  v1::NewEntry entry;
  entry.set_value(std::string(digest.bytes()));
  entry.set_seconds(Seconds(SteadyClock::now() - began));
  std::ignore = entries.Put(NameOfDigest(*checksum), entry, sharing, caller);
  return digest;
}

}  // namespace

void FindDigest(const std::string& path, const v1::Sharing& sharing, const v1::Waiter& caller,
                Inputs& inputs, EntryService& entries,
                std::function<void(std::optional<Digest>)> done) {
  RecordingFileSystem fs(inputs);
  const FileIdentity file = fs.RecordAll({{path, records::USE_STAT}})[0].identity;
  if (!file.is_file()) return done(std::nullopt);
  if (sharing.location().empty() || file.size < kMinSharedBytes)
    return done(DigestByTree(path, inputs));

  const auto checksum = Digest::FromBytes(fs.Record(path, records::USE_CHECKSUM).content());
  if (!checksum) return done(std::nullopt);
  entries.Get({.name = NameOfDigest(*checksum),
               .filter = {sharing},
               .caller = caller,
               .wants_lease = true,
               .passes_notes_on = true,
               .patience = kLongestWaitForDigest,
               .is_abandoned = [] { return false; }},
              [=, &inputs, &entries, done = std::move(done)](const EntryService::Answer& answer) {
                std::optional<Digest> digest = Digest::FromBytes(answer.entry.value());
                // The file tree hashes once for all callers that have stopped waiting.
                if (answer.entry.state() == v1::FoundEntry::STATE_BUSY)
                  digest = DigestByTree(path, inputs);
                if (!digest) digest = HashAndShare(path, sharing, caller, entries);
                if (answer.release) answer.release();
                done(digest);
              });
}

}  // namespace opkiln
