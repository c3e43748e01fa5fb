// Functions on a run: the record of what one execution of an action read and wrote. No I/O.
#ifndef OPKILN_DAEMON_ACTION_RUN_H_
#define OPKILN_DAEMON_ACTION_RUN_H_

#include <string>
#include <vector>

#include "common/base/text.h"
#include "daemon/action/path_map.h"
#include "records.pb.h"

namespace opkiln {

// The value of Run.revision in the runs that this release stores.
inline constexpr uint32_t kRunRevision = 1;

Strings ManifestsOf(const records::Run& run);
// Returns the run's outputs, with the main output first.
std::vector<records::Blob> OutputsOf(const records::Run& run);

// Makes `into` depend on all that `from` depends on: its files, searches, tools and variables.
void MergeInputs(const records::Run& from, records::Run& into);
void Merge(const records::EnvironmentUse& from, records::EnvironmentUse& into);

// Pins the root, unless the run has done so already.
void PinRoot(records::Run& run, const std::string& root, const std::string& reason,
             bool keeps_real_paths = false);
// If the run has pinned a root that lies elsewhere in `paths`, returns a sentence that names the
// folder and the reason. Otherwise it returns an empty string.
std::string PinnedElsewhere(const records::Run& run, const PathMap& paths);

// Stands between the paths of an entry of USE_TWINS.
inline constexpr std::string_view kTwinSeparator("\0", 1);

// The entry's path without links or "..".
std::string RealPathOf(const records::Entry& entry);
inline bool HaveSameRealPath(const records::Entry& a, const records::Entry& b) {
  return a.real_path() == b.real_path() || RealPathOf(a) == RealPathOf(b);
}
// Whether the entry is a regular file that was read in full.
inline bool IsReadFile(const records::Entry& entry) {
  return entry.use() == records::USE_READ &&
         (entry.kind() == records::KIND_FILE || entry.kind() == records::KIND_PROGRAM);
}
// Whether a use of a regular file depends on its contents.
inline bool ReadsContents(records::Use use) {
  return use == records::USE_READ || use == records::USE_SYMBOLS || use == records::USE_CHECKSUM;
}

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ACTION_RUN_H_
