#ifndef OPKILN_DAEMON_TRACER_REDIRECTS_H_
#define OPKILN_DAEMON_TRACER_REDIRECTS_H_

#include <sys/types.h>

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/plain_reason.h"
#include "records.pb.h"

namespace opkiln {

// What a file call does to its path.
enum class Change : uint8_t {
  kNone,
  kWrite,         // Creates or empties the file.
  kWriteAndRead,  // The same, with a descriptor that can read as well.
  kCreateNew,     // Fails if the file exists.
  kRenameOnto,
  kRenameAway,
  kRemove,
  kMakeFolder,
  kRemoveFolder,
  kSetMode,
};

// Sends a launcher call's writes into its scratch folder, while the command sees its own paths.
//
// Many outputs hold their own names, or lie wherever a flag of some tool says. So the command runs
// as it was given, and the first call that writes or removes a path claims it. Each later call on
// that path reaches a stand-in file instead. The launcher then makes the changes itself.
//
// Letting the command write in place was rejected. A compile can outlive its caller, run twice or
// be killed, and would then overwrite a newer output or leave half of one.
class Redirects {
 public:
  explicit Redirects(const std::string& scratch);

  // Returns the stand-in for an absolute path, or an empty string if the call may use the path
  // itself. Fails with RunsPlainly() if no stand-in can give the call's effect.
  Result<std::string> Route(const std::string& path, Change change);
  // Whether a claimed path lies directly in the folder.
  bool HasClaimIn(const std::string& folder) const;
  // Whether an unclaimed path leads to a claimed file, by a symlink or a hard link.
  bool LeadsToClaim(std::string path) const;
  // Whether the path is claimed, under any spelling.
  bool IsClaimed(const std::string& path) const { return Find(path) != nullptr; }

  // Adds the final state of each claimed path. `looked_at` holds those that were examined before
  // they were claimed.
  void Fill(records::RunnerReport& report, const std::set<std::string>& looked_at) const;

 private:
  struct Claim {
    std::string path;  // As it was first spelled.
    std::string stand_in;
    Change first;
    records::Arrival arrival = records::ARRIVAL_IN_PLACE;
  };

  const Claim* Find(const std::string& path) const;
  Result<> Add(const std::string& path, const std::string& real, Change change);

  const std::string scratch_;
  const std::string real_scratch_;
  std::vector<Claim> claims_;
  std::map<std::string, size_t> by_real_path_;
  std::set<std::pair<dev_t, ino_t>> earlier_files_;
  std::set<std::string, std::less<>> names_;  // They spare resolving nearly every path.
};

// The stand-ins' names in the scratch folder begin with this.
inline constexpr std::string_view kStandInPrefix = "opkiln-stand-in-";

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TRACER_REDIRECTS_H_
