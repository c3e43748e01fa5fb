#include "daemon/exec/action_cache.h"

#include <algorithm>

#include "daemon/inputs/searches.h"
#include "daemon/remote/trust.h"

namespace opkiln {
namespace {

void MoveAllButManifests(records::Run& run, const PathMove& move, const PathMap& paths) {
  for (records::Search& search : *run.mutable_searches()) {
    for (std::string& match : *search.mutable_matches()) match = move.Real(match);
  }
  for (records::Tool& tool : *run.mutable_environment()->mutable_tools())
    tool.set_path(move(tool.path()));
  for (records::FileEffect& effect : *run.mutable_effects()) effect.set_path(move(effect.path()));
  run.set_log(move(run.log()));
  run.set_standard_output(move(run.standard_output()));
  *run.mutable_roots() = paths.ToRecords();
}

}  // namespace

std::optional<ActionResult> ActionCache::Lookup(const Digest& key, const PathMap& paths,
                                                const Requester& requester) {
  const auto record = store_.index().Get<records::EncodedActionRecord>(key.bytes());
  if (!record) return std::nullopt;
  // One message serves for all runs, since allocating hundreds of them would take most of the time.
  records::Run stored;
  for (const std::string& encoded : record->runs()) {
    if (!stored.ParseFromString(encoded) || !MayFit(stored, paths, requester.since)) continue;
    if (Result<ActionResult> result = Adopt(stored, paths, requester)) return *std::move(result);
  }
  return std::nullopt;
}

Result<ActionResult> ActionCache::Adopt(records::Run run, const PathMap& paths,
                                        const Requester& requester, Outputs outputs) {
  RecordingFileSystem fs(inputs_, requester.since);
  return Adopt(std::move(run), paths, requester, fs, outputs);
}

Result<ActionResult> ActionCache::Adopt(records::Run run, const PathMap& paths,
                                        const Requester& requester, RecordingFileSystem& fs,
                                        Outputs outputs) {
  std::optional<records::Run> own = Trusted(std::move(run), requester.sharing, fs);
  if (!own) return Fail(Code::kUnfit, "the trusted keys");
  if (own->has_terminal() && own->terminal() != requester.EncodedTerminal())
    return Fail(Code::kUnfit, "the terminal");
  const PathMap from(own->roots());
  if (!from.HasSameNames(paths) || !PinnedElsewhere(*own, paths).empty())
    return Fail(Code::kUnfit, "a folder");
  const PathMove move(from, paths);
  if (!move.empty()) MoveAllButManifests(*own, move, paths);
  own->clear_distinguishing();
  if (!SearchesMatch(own->searches(), *requester.environment, fs))
    return Fail(Code::kUnfit, "a program on PATH");
  if (!(move.empty() ? ManifestsMatch(*own, fs) : MoveManifests(*own, move, fs)))
    return Fail(Code::kUnfit, "an input");
  if (!environments_.CheckFor(own->environment()).Matches(*requester.environment))
    return Fail(Code::kUnfit, "a variable");
  ActionResult result{.run = *std::move(own)};
  // No record names a moved manifest until the request's result is stored.
  for (const std::string& id : move.empty() ? Strings() : ManifestsOf(result.run))
    result.pins.push_back(store_.PinManifest(id));
  if (outputs == Outputs::kIgnore) return result;
  for (const records::Blob& blob : OutputsOf(result.run)) {
    const std::string path = store_.blobs().PathOf(blob);
    if (!result.pins.emplace_back(store_.blobs().Use(blob)) || !IsIntact(path, blob, fs))
      return Fail(Code::kUnfit, path);
  }
  return result;
}

std::optional<records::Run> ActionCache::Trusted(records::Run run, const v1::Sharing& sharing,
                                                 RecordingFileSystem& fs) {
  if (run.foreign() && !IsStillTrusted(run, sharing, store_.folder(), fs)) return std::nullopt;
  return run.revision() < kRunRevision ? upgrade_(std::move(run)) : std::move(run);
}

bool ActionCache::MayFit(const records::Run& run, const PathMap& paths, Time since) {
  if (!PinnedElsewhere(run, paths).empty()) return false;
  if (run.distinguishing().empty()) return true;
  const PathMove move(PathMap(run.roots()), paths);
  RecordingFileSystem fs(inputs_, since);
  return std::ranges::all_of(run.distinguishing(), [&](const records::Entry& entry) {
    return move.IsOnTheWay(entry) || fs.Holds(move.empty() ? entry : move(entry));
  });
}

bool ActionCache::MoveManifests(records::Run& run, const PathMove& move, RecordingFileSystem& fs) {
  const auto move_one = [&](std::string& id) {
    auto stored = store_.index().Get<records::Manifest>(id);
    if (!stored) return false;
    records::Manifest moved;
    for (records::Entry& entry : *stored->mutable_entries()) {
      if (!move.IsOnTheWay(entry)) *moved.add_entries() = move(std::move(entry));
    }
    id = fs.StoreIfItMatches(moved).value_or("");
    return !id.empty();
  };
  return move_one(*run.mutable_manifest()) &&
         std::ranges::all_of(*run.mutable_more_manifests(), move_one);
}

bool ManifestsMatch(const records::Run& run, RecordingFileSystem& fs) {
  return std::ranges::all_of(ManifestsOf(run),
                             [&](const std::string& id) { return fs.Matches(id); });
}

}  // namespace opkiln
