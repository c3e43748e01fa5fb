#ifndef OPKILN_DAEMON_REMOTE_FETCH_H_
#define OPKILN_DAEMON_REMOTE_FETCH_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "daemon/base/build_progress.h"
#include "daemon/remote/lease.h"
#include "daemon/remote/packed_entry.h"

namespace opkiln {

// Names a graph's result on a tier.
struct RemoteKey {
  std::string op;
  Digest key;     // The graph's key.
  Digest bucket;  // A digest of the graph without its folders, and of its sources' contents.
  Strings paths;  // The graph's arguments that hold paths, for telling which one differs.
  PathMap roots;
};

struct FetchRequest {
  // The graph's key, and then any under which an earlier release stored it.
  std::vector<RemoteKey> keys;
  // A quick test of a run, before its manifest is fetched.
  std::function<bool(const records::Run&, const PathMap&)> may_fit;
  // Whether a run would serve the requester. When this is called, the run's manifest is in the
  // index, but its outputs have not been fetched.
  std::function<bool(const records::Run&, const PathMap&)> fits;
  std::shared_ptr<BuildProgress> progress;
  std::function<bool()> cancelled;
  // Whether it is one of the many calls of a build tool.
  bool is_one_of_many = false;
  // Set for a fetch that no user has asked for, such as a probe's. Its notes, such as that the tier
  // is down, are then returned with the next fetch from that tier.
  bool passes_notes_on = false;
  bool wants_lease = true;
  // It waits for at most this many lease holders. A failed build releases its lease too, and the
  // nodes should not then fail one after another.
  size_t max_builders_waited_for = 3;
  std::chrono::milliseconds longest_pause{1000};  // Between two looks while it waits.
  // Held while it waits for the lease or has it. Without one it does neither.
  std::shared_ptr<void> lease_permit;
};

struct FetchResult {
  std::optional<records::Run> run;  // Its outputs are in the store, unless it is a keyed entry.
  std::string value;                // A keyed entry's, which is served before it is stored.
  RemoteKey key;                    // The key that it was found under.
  Pins pins;
  std::vector<records::Run> unfit;   // The tier's runs of the graph that did not fit.
  std::shared_ptr<Lease> lease;      // Set after a miss, if this node is to build for the cluster.
  bool is_leased_elsewhere = false;  // At the last look, another node had the lease.
  Strings notes;
  std::string other_path;  // A message, if the tier has the op with a different path.
};

// Looks for a result on the tier. After a miss it takes the lease, or waits for the node that has
// it, on a timer. Calls `done` once, perhaps before it returns. A failure of the tier is a miss.
void FetchFromTier(TierConnection connection, Keyring keys, FetchRequest request, Store& store,
                   TaskRunner& tasks, std::function<void(FetchResult)> done);

// An argument can hold a password, so a tier gets only this digest of it.
std::string PathDigest(std::string_view argument);
// The note for a request whose tier failed.
std::string WithoutTierNote(const v1::Sharing& sharing, const Error& error);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_FETCH_H_
