#include "daemon/store/evictor.h"

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "common/base/entry_names.h"
#include "common/base/files.h"
#include "daemon/store/layout.h"

namespace opkiln {
namespace {

// A record that holds no file is dropped this long after it was written.
constexpr double kRecordSeconds = 30 * 86400;

// Removes the files that Triton looks for first, for the entries that `wanted` names. Triton then
// asks again, and a rank that has just found a kernel can still read its other files.
size_t ForgetTritonsCopies(const std::string& wanted, const std::string& store) {
  size_t removed = 0;
  for (const std::string& key :
       GroupOf(wanted).empty() ? Strings() : ListFolder(TritonFolder(store))) {
    const std::string folder = Absolute(key, TritonFolder(store));
    for (const std::string& file : IsTritonName(key) ? ListFolder(folder) : Strings()) {
      const bool is_kernel = file.starts_with("__grp__");
      const std::string name = is_kernel ? "triton/" + Replaced(After(file, "__grp__"), ".json", "")
                                         : "triton-tuning/" + Replaced(file, ".autotune.json", "");
      if ((is_kernel || file.ends_with(".autotune.json")) && IsNamedBy(name, wanted))
        removed += unlink(Absolute(file, folder).c_str()) == 0 ? 1 : 0;
    }
  }
  return removed;
}

}  // namespace

v1::CollectReport Evictor::ShrinkTo(uint64_t bytes) {
  const Lock lock(mutex_);
  return Evict(store_.blobs().Scan(), bytes);
}

bool Evictor::KeepToLimit() {
  const Lock lock(mutex_);
  if (store_.Bytes() <= store_.max_bytes()) return true;
  // A precompiled header is the size of hundreds of libraries. So the headers beyond their share of
  // the store are evicted first, even if other files are older.
  std::vector<Blobs::Stored> candidates = store_.blobs().Scan();
  uint64_t header_bytes = 0;
  std::set<std::string> surplus;
  for (const Blobs::Stored& stored : std::views::reverse(candidates)) {
    header_bytes += stored.is_header ? stored.bytes : 0;
    if (stored.is_header && header_bytes > store_.max_header_bytes()) surplus.insert(stored.folder);
  }
  std::ranges::stable_partition(
      candidates, [&](const auto& stored) { return surplus.contains(stored.folder); });
  // This goes below the limit, so that the next build need not evict again.
  Evict(candidates, store_.max_bytes() / 10 * 9);
  return store_.Bytes() <= store_.max_bytes();
}

v1::CollectReport Evictor::Forget(const std::string& op) {
  const Lock lock(mutex_);
  std::set<std::string> folders;
  const auto note = [&](const records::Blob& blob) {
    folders.emplace(DirName(store_.blobs().PathOf(blob)));
  };
  size_t forgotten = store_.index().EraseIf<records::RequestRecord>([&](auto, const auto& record) {
    const bool is_named = IsNamedBy(record.op(), op);
    if (is_named && record.has_run()) note(record.run().output());
    return is_named;
  });
  for (const records::Run& run : store_.Forget(op)) {
    std::ranges::for_each(OutputsOf(run), note);
    ++forgotten;
  }
  std::vector<Blobs::Stored> candidates = store_.blobs().Scan();
  std::erase_if(candidates, [&](const auto& stored) { return !folders.contains(stored.folder); });
  v1::CollectReport report = Evict(candidates, 0);
  report.set_forgotten_records(forgotten + ForgetTritonsCopies(op, store_.folder()));
  return report;
}

v1::CollectReport Evictor::Evict(const std::vector<Blobs::Stored>& candidates, uint64_t bytes) {
  const WallTime now = store_.clock().WallNow();
  const uint64_t before = store_.Bytes();

  v1::CollectReport report;
  uint64_t stored_bytes = before;
  for (const Blobs::Stored& stored : candidates) {
    if (stored_bytes <= bytes) break;
    const WallTime idle_since =
        stored.served ? now - Store::kServedProtection - Store::kUseInterval : now;
    if (store_.blobs().Remove(stored, idle_since)) {
      stored_bytes -= std::min(stored_bytes, stored.bytes);
    } else if (stored.served) {
      report.set_kept_in_use(report.kept_in_use() + 1);
    }
  }
  if (SweepIndex() > 0) store_.index().Compact();
  const uint64_t after = store_.Bytes();
  report.set_freed_bytes(static_cast<double>(before - std::min(before, after)));
  report.set_store_bytes(static_cast<double>(after));
  return report;
}

size_t Evictor::SweepIndex() {
  const auto expired = [now = WallSeconds(store_.clock().WallNow())](auto time) {
    return now - static_cast<double>(time) > kRecordSeconds;
  };
  const Time began = store_.clock().Now();
  std::set<std::string, std::less<>> manifests;
  size_t erased = store_.index().EraseIf<records::RequestRecord>([&](auto, const auto& record) {
    if (expired(record.time()) || !record.has_run() || !store_.blobs().Has(record.run().output()))
      return true;
    for (std::string& id : ManifestsOf(record.run())) manifests.insert(std::move(id));
    return false;
  });
  erased += store_.index().EraseIf<records::ActionRecord>([&](auto, const auto& record) {
    const bool useful = std::ranges::any_of(record.runs(), [&](const records::Run& run) {
      return run.has_output() ? store_.blobs().Has(run.output()) : !expired(record.time());
    });
    if (!useful) return true;
    for (const records::Run& run : record.runs()) {
      for (std::string& id : ManifestsOf(run)) manifests.insert(std::move(id));
    }
    return false;
  });
  erased += store_.index().EraseIf<records::Cost>(
      [&](auto, const auto& cost) { return expired(cost.time()); });
  erased += store_.index().EraseIf<records::ToolNames>(
      [&](auto, const auto& names) { return expired(names.time()); });
  erased += store_.index().EraseIf<records::PchRequest>(
      [&](auto, const auto& request) { return expired(request.time()); });
  // A running build has manifests that no record names yet. One that is stored again during this
  // last pass can still be lost, which costs a miss.
  manifests.merge(store_.ManifestsInUse(began));
  std::set<std::string, std::less<>> inputs;
  erased +=
      store_.index().EraseIf<records::Manifest>([&](std::string_view id, const auto& manifest) {
        if (!manifests.contains(id)) return true;
        for (const records::Entry& entry : manifest.entries()) {
          if (ReadsContents(entry.use())) inputs.insert(RealPathOf(entry));
        }
        return false;
      });
  return erased + store_.index().EraseDigestsIf(
                      [&](std::string_view path) { return !inputs.contains(path); });
}

}  // namespace opkiln
