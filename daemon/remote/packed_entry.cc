#include "daemon/remote/packed_entry.h"

#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/base/files.h"

namespace opkiln {
namespace {

// A reader of the first format would not check a run's variables and CPU.
constexpr uint32_t kFirstFormat = 1;
constexpr uint32_t kFormatWithVariables = 2;
constexpr uint32_t kFormatOfKeyed = 3;
// A keyed entry carries blobs up to this size itself, so that a fetch takes one round trip.
constexpr size_t kMaxCarriedBytes = 1 << 20;
// Redis takes no larger value.
constexpr size_t kMaxBlobBytes = 512 << 20;

Result<> AddBlob(PackedEntry& packed, std::string_view digest, const std::string& data) {
  if (Digest::Of(data).bytes() != digest)
    return Fail(Code::kSystem,
                "a stored file of " + packed.entry.op() + " is damaged; build it again");
  std::string& blob = packed.blobs[Hex(digest)];
  blob.resize(ZSTD_compressBound(data.size()));
  const size_t size =
      ZSTD_compress(blob.data(), blob.size(), data.data(), data.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size) != 0) return Fail(Code::kSystem, ZSTD_getErrorName(size));
  blob.resize(size);
  packed.entry.add_sizes(data.size());
  return {};
}

Result<std::string> UnpackBlob(const records::RemoteEntry& entry, int number,
                               std::string_view digest, const BlobSource& source) {
  if (entry.format() < kFirstFormat || entry.format() > kFormatOfKeyed)
    return Fail(Code::kDamaged, "an entry is from a newer opkiln; upgrade this one");
  if (number >= entry.sizes_size() || entry.sizes(number) > kMaxBlobBytes)
    return Fail(Code::kDamaged, "an entry is malformed");
  const auto carried = entry.blobs().find(Hex(digest));
  const std::optional<std::string> packed =
      carried != entry.blobs().end()
          ? carried->second
          : TRY(source(Hex(digest), ZSTD_compressBound(entry.sizes(number))));
  if (!packed) return Fail(Code::kDamaged, "a file of " + entry.op() + " is missing");
  std::string data(entry.sizes(number), '\0');
  if (ZSTD_decompress(data.data(), data.size(), packed->data(), packed->size()) != data.size() ||
      Digest::Of(data).bytes() != digest) {
    return Fail(Code::kDamaged, "a file of " + entry.op() + " is damaged or was altered");
  }
  return data;
}

}  // namespace

Result<PackedEntry> Pack(const std::string& op, std::string_view key, const records::Run& run,
                         Store& store) {
  std::map<std::pair<std::string, int>, records::Entry> entries;
  for (const std::string& id : run.has_keyed() ? Strings() : ManifestsOf(run)) {
    const auto part = store.index().Get<records::Manifest>(id);
    if (!part) return Fail(Code::kSystem, op + " is no longer in the store; build it again");
    for (const records::Entry& input : part->entries())
      entries.try_emplace({input.path(), input.use()}, input);
  }
  records::Manifest manifest;
  for (auto& [path_use, input] : entries) *manifest.add_entries() = std::move(input);
  const std::string encoded = manifest.SerializeAsString();

  PackedEntry packed;
  const bool has_variables =
      !run.environment().variables().empty() || !run.environment().cpu().empty();
  packed.entry.set_format(has_variables ? kFormatWithVariables : kFirstFormat);
  packed.entry.set_op(op);
  packed.entry.set_key(std::string(key));
  packed.entry.set_time(WallSeconds());
  records::Run& sent = *packed.entry.mutable_run() = run;
  sent.clear_more_manifests();
  sent.clear_signer();
  // Only the launcher shows a stored run's output again.
  if (run.output().served()) sent.clear_log();
  sent.set_manifest(std::string(Digest::Of(encoded).bytes()));
  TRY(AddBlob(packed, sent.manifest(), encoded));
  for (const records::Blob& blob : OutputsOf(run)) {
    TRY(AddBlob(packed, blob.digest(), TRY(ReadFile(store.blobs().PathOf(blob), kMaxBlobBytes))));
  }
  if (!run.has_keyed()) return packed;
  packed.entry.set_format(kFormatOfKeyed);
  std::erase_if(packed.blobs, [&](const auto& blob) {
    return blob.second.size() <= kMaxCarriedBytes &&
           packed.entry.mutable_blobs()->insert({blob.first, blob.second}).second;
  });
  return packed;
}

Result<records::Manifest> UnpackManifest(const records::RemoteEntry& entry,
                                         const BlobSource& source) {
  records::Manifest manifest;
  const auto is_absolute = [](const records::Entry& input) {
    return input.path().starts_with('/') && !input.path().contains('\0');
  };
  if (!manifest.ParseFromString(TRY(UnpackBlob(entry, 0, entry.run().manifest(), source))) ||
      !std::ranges::all_of(manifest.entries(), is_absolute)) {
    return Fail(Code::kDamaged, "an entry is malformed");
  }
  return manifest;
}

Result<Strings> UnpackOutputs(const records::RemoteEntry& entry, const BlobSource& source) {
  Strings outputs;
  for (const records::Blob& blob : OutputsOf(entry.run())) {
    const std::string& name = blob.name();
    if (name.empty() || name.size() > 255 || name.starts_with('.') || name.contains('/') ||
        name.contains('\0')) {
      return Fail(Code::kDamaged, "an entry is malformed");
    }
    outputs.push_back(
        TRY(UnpackBlob(entry, static_cast<int>(outputs.size()) + 1, blob.digest(), source)));
  }
  return outputs;
}

Result<Pins> StoreOutputs(const records::RemoteEntry& entry, const Strings& outputs, Store& store) {
  Pins pins;
  size_t number = 0;
  for (const records::Blob& blob : OutputsOf(entry.run()))
    TRY(store.AddBlob(outputs[number++], blob, pins));
  return pins;
}

}  // namespace opkiln
