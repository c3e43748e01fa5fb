#include "daemon/remote/bundle.h"

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "daemon/remote/trust.h"

namespace opkiln {
namespace {

constexpr std::string_view kName = "opkiln bundle ";
constexpr std::string_view kFirstLine = "opkiln bundle 1\n";
constexpr size_t kDigestBytes = 32;
constexpr size_t kMaxBytes = size_t{1} << 30;

void Report(const records::RemoteEntry& entry, v1::Result& result) {
  v1::OpSummary& op = *result.add_transferred();
  op.set_name(entry.op());
  op.set_key(entry.run().key());
}

Result<v1::Result> Add(std::string_view file, const Keyring& keys, const Keyring& usual,
                       Store& store) {
  const records::Bundle bundle = TRY(ParseBundle(file));
  const BlobSource source = [&](const std::string& name, size_t) {
    const auto blob = bundle.blobs().find(name);
    return blob == bundle.blobs().end() ? std::nullopt : std::optional(blob->second);
  };
  std::vector<records::RemoteEntry> entries;
  for (const std::string& signed_entry : bundle.entries()) {
    const records::RemoteEntry& entry = entries.emplace_back(TRY(keys.Open(signed_entry)));
    TRY(UnpackManifest(entry, source));
    TRY(UnpackOutputs(entry, source));
  }
  // Each entry is unpacked a second time, so that memory holds one op at a time.
  v1::Result result;
  for (records::RemoteEntry& entry : entries) {
    entry.mutable_run()->set_imported(true);
    if (!usual.Trusts(entry.run().signer()))
      TRY(TrustForImports(entry.run().signer(), store.folder()));
    TRY(store.PutManifest(entry.run().manifest(), TRY(UnpackManifest(entry, source))));
    const Pins pins = TRY(StoreOutputs(entry, TRY(UnpackOutputs(entry, source)), store));
    TRY(store.Keep(entry.key(), entry.run(), entry.op()));
    Report(entry, result);
  }
  return result;
}

}  // namespace

Result<v1::Result> ExportBundle(const v1::ExportRequest& request, const Keyring& keys,
                                const MayExport& may_export, Store& store) {
  std::set<std::string> wanted(request.keys().begin(), request.keys().end());
  Pins pins;
  std::vector<std::pair<std::string, records::ActionRecord>> chosen;
  store.index().ForEach<records::ActionRecord>([&](std::string_view key,
                                                   const records::ActionRecord& record) {
    // Runs are exported oldest first, so that the import restores their order. Any of them may
    // be the one in use.
    for (const records::Run& run : std::views::reverse(record.runs())) {
      const std::string& op = run.op().empty() ? record.op() : run.op();
      const bool by_name = std::ranges::any_of(request.names(), std::bind_front(IsNamedBy, op)) &&
                           !run.key().empty();
      if (!(by_name || wanted.contains(run.key())) || !may_export(run) ||
          !pins.emplace_back(store.blobs().Use(run.output())))
        continue;
      chosen.emplace_back(key, records::ActionRecord()).second.set_op(op);
      *chosen.back().second.add_runs() = run;
    }
  });

  v1::Result result;
  records::Bundle bundle;
  size_t bytes = 0;
  std::set<std::string> missing(request.names().begin(), request.names().end());
  for (const auto& [key, record] : chosen) {
    const PackedEntry packed = TRY(Pack(record.op(), key, record.runs(0), store));
    constexpr size_t kFraming = 128;  // More than a field's tag, length and name take.
    bytes += (*bundle.add_entries() = keys.Sign(packed.entry)).size() + kFraming;
    for (const auto& [name, blob] : packed.blobs)
      bytes += bundle.mutable_blobs()->insert({name, blob}).second ? blob.size() + kFraming : 0;
    if (bytes > kMaxBytes - 1024)
      return Fail(Code::kInvalid, "a bundle holds at most 1 GiB; export fewer ops to each");
    Report(packed.entry, result);
    std::erase_if(missing, std::bind_front(IsNamedBy, record.op()));
    wanted.erase(record.runs(0).key());
  }
  if (!missing.empty())
    return Fail(Code::kInvalid,
                "no op named '" + *missing.begin() + "' is stored; `opkiln list` shows the names");
  if (!wanted.empty())
    return Fail(Code::kInvalid, "the op with the key " + wanted.begin()->substr(0, 12) +
                                    " in `opkiln list` is not stored; build it again");
  std::string file = std::string(kFirstLine) + bundle.SerializeAsString();
  file += Digest::Of(file).bytes();
  if (struct stat info{};
      stat(request.path().c_str(), &info) == 0 &&
      (!S_ISREG(info.st_mode) ||
       (info.st_size > 0 &&
        !ReadFile(request.path(), kMaxBytes).value_or("").starts_with(kName)))) {
    return Fail(Code::kInvalid,
                request.path() + " exists and is not a bundle; choose another name");
  }
  if (const Result<> written = ReplaceFile(request.path(), file, 0644); !written)
    return Fail(written.error().code,
                written.error().message + "; make room there, or export to another folder");
  return result;
}

Result<records::Bundle> ParseBundle(std::string_view file) {
  if (!file.starts_with(kName))
    return Fail(Code::kInvalid, "it is not a bundle from `opkiln export`");
  if (!file.starts_with(kFirstLine))
    return Fail(
        Code::kInvalid,
        "it is from a newer opkiln, or was copied as text; upgrade this one, or copy it again");
  records::Bundle bundle;
  const size_t end = file.size() - std::min(file.size(), kDigestBytes);
  if (end < kFirstLine.size() || Digest::Of(file.substr(0, end)).bytes() != file.substr(end) ||
      !bundle.ParseFromArray(&file[kFirstLine.size()], static_cast<int>(end - kFirstLine.size()))) {
    return Fail(Code::kInvalid, "it is damaged or cut short; copy it again");
  }
  return bundle;
}

Result<v1::Result> ImportBundle(const std::string& path, const Keyring& keys, const Keyring& usual,
                                Store& store) {
  if (struct stat info{};
      stat(path.c_str(), &info) == 0 &&
      (!S_ISREG(info.st_mode) || info.st_size > static_cast<off_t>(kMaxBytes))) {
    return Fail(Code::kInvalid, path + " is not a bundle, which is a file of at most 1 GiB");
  }
  Result<v1::Result> result = Add(TRY(ReadFile(path, kMaxBytes)), keys, usual, store);
  if (result) return result;
  const bool untrusted = result.error().code == Code::kUntrusted;
  return Fail(
      result.error().code == Code::kNoSpace ? Code::kNoSpace : Code::kInvalid,
      "cannot import " + path + ": " + result.error().message +
          (untrusted ? ". If `opkiln key` prints that where the bundle was made, pass it to --trust"
                     : ""));
}

}  // namespace opkiln
