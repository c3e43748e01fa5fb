#include "daemon/store/distinguishing.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "daemon/action/run.h"

namespace opkiln {
namespace {

// The entries only save time, so these bounds cost nothing else.
constexpr int kMaxEntries = 64;
constexpr int kMaxRunsRead = 4;
// Several differences are kept, since the first may be an edit of the other run's, and would not
// tell this run from a third.
constexpr int kEntriesForEachRun = 4;

std::vector<records::Entry> EntriesOf(const records::Run& run, Index& index) {
  std::vector<records::Entry> entries;
  for (const std::string& id : ManifestsOf(run)) {
    auto manifest = index.Get<records::Manifest>(id).value_or(records::Manifest());
    std::ranges::move(*manifest.mutable_entries(), std::back_inserter(entries));
  }
  return entries;
}

}  // namespace

void Distinguish(records::Run& run, const std::vector<records::Run>& others, Index& index) {
  if (others.empty()) return;
  const std::vector<records::Entry> entries = EntriesOf(run, index);
  // An absent file is recorded as USE_STAT, whatever the use. So the path alone is the key here.
  std::multimap<std::string_view, const records::Entry*> by_path;
  for (const records::Entry& entry : entries) by_path.emplace(entry.path(), &entry);

  // Adds this run's entry that contradicts `theirs`, and returns whether there is one.
  const auto contradict = [&](const records::Entry& theirs, const PathMove& move) {
    for (auto [it, end] = by_path.equal_range(move(theirs.path())); it != end; ++it) {
      const records::Entry& own = *it->second;
      const bool differs =
          (own.kind() == records::KIND_ABSENT) != (theirs.kind() == records::KIND_ABSENT) ||
          (own.use() == theirs.use() && own.content() != theirs.content());
      if (!differs || move.IsOnTheWay(theirs)) continue;
      if (run.distinguishing_size() < kMaxEntries &&
          std::ranges::find(run.distinguishing(), own.path(), &records::Entry::path) ==
              run.distinguishing().end())
        *run.add_distinguishing() = own;
      return true;
    }
    return false;
  };

  const PathMap paths(run.roots());
  int runs_read = 0;
  for (const records::Run& other : others) {
    if (!PinnedElsewhere(other, paths).empty()) continue;
    const PathMove move(PathMap(other.roots()), paths);
    const auto contradicts = [&](const records::Entry& theirs) { return contradict(theirs, move); };
    if (std::ranges::any_of(other.distinguishing(), contradicts) || ++runs_read > kMaxRunsRead)
      continue;
    int found = 0;
    for (const records::Entry& theirs : EntriesOf(other, index)) {
      if (contradicts(theirs) && ++found == kEntriesForEachRun) break;
    }
  }
}

}  // namespace opkiln
