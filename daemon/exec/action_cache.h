#ifndef OPKILN_DAEMON_EXEC_ACTION_CACHE_H_
#define OPKILN_DAEMON_EXEC_ACTION_CACHE_H_

#include <functional>
#include <optional>

#include "daemon/exec/action_result.h"
#include "daemon/exec/requester.h"
#include "daemon/inputs/environment_use.h"
#include "daemon/inputs/recording_file_system.h"

namespace opkiln {

// Decides whether a run fits a requester. Stored, joined, fetched and imported runs all pass
// through Adopt(), and so does a request's stored answer. Thread-safe.
class ActionCache {
 public:
  // Converts a run of an earlier revision to the current one. Returns nullopt if the run may be
  // wrong.
  using Upgrader = std::function<std::optional<records::Run>(records::Run)>;
  enum class Outputs : uint8_t { kCheck, kIgnore };

  ActionCache(Store& store, Inputs& inputs, EnvironmentUses& environments, Upgrader upgrade)
      : store_(store), inputs_(inputs), environments_(environments), upgrade_(std::move(upgrade)) {}

  // Returns the newest stored run that Adopt() accepts. `paths` are the roots of the requester's
  // action.
  std::optional<ActionResult> Lookup(const Digest& key, const PathMap& paths,
                                     const Requester& requester);
  std::optional<ActionResult> Lookup(const Action& action, const Requester& requester) {
    return Lookup(action.Key(), action.paths, requester);
  }

  // Returns the run with its roots moved to `paths`, if it fits the requester. It fits when
  // 1. this node made it, or a key that the requester trusts has signed it;
  // 2. each root that it has pinned has the same folder in `paths`;
  // 3. each name that it looked for on PATH and LD_LIBRARY_PATH leads to the same file;
  // 4. each entry of its manifests matches;
  // 5. the variables that its tools name have the same values, and any messages that it printed
  //    went to the same kind of terminal; and
  // 6. its outputs are in the store, undamaged.
  // The error is kUnfit, and names what differs. `fs` records the files that the answer depends on.
  Result<ActionResult> Adopt(records::Run run, const PathMap& paths, const Requester& requester,
                             RecordingFileSystem& fs, Outputs outputs = Outputs::kCheck);
  Result<ActionResult> Adopt(records::Run run, const PathMap& paths, const Requester& requester,
                             Outputs outputs = Outputs::kCheck);

  // A quick test that reads no manifest. If it is false, Adopt() would refuse the run.
  bool MayFit(const records::Run& run, const PathMap& paths, Time since);

  // Checks only the run's signer (condition 1 above), and upgrades a run of an earlier revision.
  std::optional<records::Run> Trusted(records::Run run, const v1::Sharing& sharing,
                                      RecordingFileSystem& fs);

 private:
  // Moves the run's manifests, and returns whether they then match.
  bool MoveManifests(records::Run& run, const PathMove& move, RecordingFileSystem& fs);

  Store& store_;
  Inputs& inputs_;
  EnvironmentUses& environments_;
  const Upgrader upgrade_;
};

// Whether each entry of the run's manifests matches the files (condition 4 of Adopt()).
bool ManifestsMatch(const records::Run& run, RecordingFileSystem& fs);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_ACTION_CACHE_H_
