#include "daemon/store/store.h"

#include <unistd.h>

#include <filesystem>
#include <set>

#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/base/secrets.h"
#include "daemon/store/distinguishing.h"
#include "daemon/store/layout.h"

namespace opkiln {
namespace {

// One format number covers the store's layout, the index and the history.
constexpr int kFormat = 1;
constexpr size_t kMaxLogs = 100;
constexpr std::chrono::minutes kManifestGrace{1};

// Hides the secrets in logs from opkiln 0.2.0, which began each log with the command in clear text.
void ConcealEarlierLogs(const std::string& folder) {
  const std::string marker = folder + "/logs/.concealed";
  std::error_code ignored;
  const auto concealed_at = std::filesystem::last_write_time(marker, ignored);
  const Strings names = ListFolder(folder + "/logs");
  for (const std::string& name : names) {
    const std::string path = Absolute(name, folder + "/logs");
    if (!IsLogName(name) || std::filesystem::last_write_time(path, ignored) < concealed_at)
      continue;
    const std::string text = ReadFile(path).value_or("");
    if (const std::string concealed = ConcealWords(text); concealed != text)
      std::ignore = WriteFile(path, concealed);
  }
  if (!names.empty()) std::ignore = WriteFile(marker, "\n");
}

// Equal for two runs that serve the same requesters with the same outputs.
std::string Essence(records::Run run) {
  run.clear_seconds();
  run.clear_log();
  run.clear_distinguishing();
  run.clear_op();
  return run.SerializeAsString();
}

}  // namespace

Result<> Store::Prepare(const std::string& folder) {
  const std::string path = folder + "/format";
  const int format = ParseInteger<int>(Trim(ReadFile(path).value_or(""))).value_or(0);
  if (format > kFormat) {
    return Fail(Code::kInvalid, "a newer opkiln wrote the store in " + folder + " (format " +
                                    std::to_string(format) +
                                    "); upgrade opkiln or set OPKILN_HOME to another folder");
  }
  for (const std::string& name : ListFolder(folder + "/tmp")) {
    if (IsStoreName(name)) RemoveTree(Absolute(name, folder + "/tmp"));
  }
  ConcealEarlierLogs(folder);
  std::ignore = MakeFolders(EmptyFolder(folder));
  return format == kFormat ? Result<>() : WriteFile(path, std::to_string(kFormat) + "\n");
}

Store::Store(std::string folder, uint64_t max_bytes, const Clock& clock)
    : folder_(std::move(folder)),
      max_bytes_(max_bytes),
      clock_(clock),
      index_(folder_ + "/index"),
      blobs_(folder_, clock) {}

Result<> Store::Keep(std::string_view key, records::Run run, const std::string& op) {
  // Enough to go back and forth between branches without compiling.
  constexpr int kMaxRunsPerPlace = 8;
  constexpr int kMaxRunsPerKey = 256;
  run.set_op(op);
  const Lock lock(records_mutex_);
  auto earlier = index_.Get<records::ActionRecord>(key).value_or(records::ActionRecord());
  const std::string essence = Essence(run);
  const PathMap place(run.roots());
  int runs_here = 1;
  std::vector<records::Run> others;
  for (records::Run& other : *earlier.mutable_runs()) {
    const bool stays = PathMap(other.roots()) == place
                           ? Essence(other) != essence && ++runs_here <= kMaxRunsPerPlace
                           : !other.has_output() || blobs_.Has(other.output());
    if (stays && others.size() + 1 < kMaxRunsPerKey) others.push_back(std::move(other));
  }
  Distinguish(run, others, index_);
  records::ActionRecord record;
  record.set_op(op);
  record.set_time(static_cast<int64_t>(WallSeconds(clock_.WallNow())));
  *record.add_runs() = std::move(run);
  for (records::Run& other : others) *record.add_runs() = std::move(other);
  return index_.Put(key, record);
}

std::vector<records::Run> Store::Forget(const std::string& op) {
  std::vector<records::Run> forgotten;
  std::map<std::string, records::ActionRecord> remainders;
  const Lock lock(records_mutex_);
  index_.EraseIf<records::ActionRecord>([&](std::string_view key, const auto& record) {
    records::ActionRecord rest = record;
    rest.clear_runs();
    for (const records::Run& run : record.runs()) {
      if (IsNamedBy(run.op().empty() ? record.op() : run.op(), op)) {
        forgotten.push_back(run);
      } else {
        *rest.add_runs() = run;
      }
    }
    if (rest.runs_size() == record.runs_size()) return false;
    if (!rest.runs().empty()) remainders.emplace(key, std::move(rest));
    return true;
  });
  for (const auto& [key, rest] : remainders) std::ignore = index_.Put(key, rest);
  return forgotten;
}

Result<records::Blob> Store::AddBlob(std::string_view contents, const records::Blob& like,
                                     Pins& pins) {
  // A blob that is there already is served on a full disk too.
  records::Blob blob = like;
  blob.set_digest(std::string(Digest::Of(contents).bytes()));
  if (pins.emplace_back(blobs_.Use(blob)) && ReadFile(blobs_.PathOf(blob)) == contents) return blob;
  TRY(MakeFolders(scratch_folder()));
  const std::string staged = scratch_folder() + "/" + RandomHex();
  const Result<> written = WriteFile(staged, contents);
  Result<records::Blob> added = written ? blobs_.Add(staged, like.name(), like.served(), pins)
                                        : std::unexpected(written.error());
  unlink(staged.c_str());
  return added;
}

Result<std::string> Store::SaveLog(const std::string& name, std::string_view text) {
  const std::string folder = folder_ + "/logs";
  TRY(MakeFolders(folder));
  std::multimap<std::filesystem::file_time_type, std::string, std::greater<>> newest_first;
  for (const std::string& log : ListFolder(folder)) {
    if (!IsLogName(log)) continue;
    std::error_code ignored;
    newest_first.emplace(std::filesystem::last_write_time(Absolute(log, folder), ignored), log);
  }
  size_t count = 0;
  for (const auto& [time, log] : newest_first) {
    if (++count >= kMaxLogs) RemoveTree(Absolute(log, folder));
  }
  std::string path = folder + "/" + name + ".log";
  TRY(WriteFile(path, text));
  return path;
}

Result<> Store::PutManifest(std::string_view id, const records::Manifest& manifest) {
  {
    const Lock lock(mutex_);
    const Time now = clock_.Now();
    // The ids are kept beyond the grace period, since a sweep asks about the time at which it
    // began.
    while (!new_manifests_.empty() && new_manifests_.front().first < now - 10 * kManifestGrace)
      new_manifests_.pop_front();
    new_manifests_.emplace_back(now, id);
  }
  return index_.Put(id, manifest);
}

std::set<std::string, std::less<>> Store::ManifestsInUse(Time time) {
  std::set<std::string, std::less<>> ids;
  const Lock lock(mutex_);
  for (const auto& [stored_at, id] : new_manifests_) {
    if (stored_at >= time - kManifestGrace) ids.insert(id);
  }
  ids.insert(pinned_manifests_.begin(), pinned_manifests_.end());
  return ids;
}

Pin Store::PinManifest(const std::string& id) {
  const Lock lock(mutex_);
  return {this, [pinned = pinned_manifests_.insert(id)](Store* store) {
            const Lock release_lock(store->mutex_);
            store->pinned_manifests_.erase(pinned);
          }};
}

uint64_t Store::Bytes() { return blobs_.Bytes() + index_.DiskBytes(); }

}  // namespace opkiln
