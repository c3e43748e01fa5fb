#ifndef OPKILN_DAEMON_REMOTE_TIER_H_
#define OPKILN_DAEMON_REMOTE_TIER_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/base/text.h"
#include "opkiln.pb.h"

namespace opkiln {

// A folder or a server that a cluster's nodes share. It holds blobs, named by their
// contents, and small signed entries, in buckets. Nothing that it returns is trusted.
//
// A call may block for as long as a file system does. For use by one thread at a time. It
// is used again after a failed call, and after a pause in which a server may have hung up.
//
// A new kind of tier is a class of this interface and a row in tier.cc.
class Tier {
 public:
  // A larger entry is not read, and neither are a bucket's entries beyond this number.
  static constexpr size_t kMaxEntryBytes = 4 << 20;
  static constexpr size_t kMaxEntries = 256;

  virtual ~Tier() = default;

  virtual Result<Strings> ListEntries(const std::string& bucket) = 0;
  virtual Result<> PutEntry(const std::string& bucket, const std::string& name,
                            std::string_view entry) = 0;
  // Returns a blob, or nullopt if it is absent or larger than `limit`.
  virtual Result<std::optional<std::string>> Get(const std::string& name, size_t limit) = 0;
  virtual Result<> Put(const std::string& name, std::string_view blob) = 0;

  // Without leases, each node builds for itself what it does not find.
  virtual bool has_leases() const { return false; }
  // Takes the lease for `token` if it is free, or extends it if `token` has it.
  // Returns who has it now.
  virtual Result<std::string> Lease(const std::string& /*name*/, const std::string& token,
                                    std::chrono::seconds /*time*/) {
    return token;
  }
  virtual Result<> Release(const std::string& /*name*/, const std::string& /*token*/) { return {}; }

  // Removes what is past the limits on size and age, for a tier that does not expire it by itself.
  virtual void Prune() {}
};

// Chooses the tier by the location's URL scheme. It opens nothing until the first call.
std::unique_ptr<Tier> OpenTier(const v1::Sharing& sharing);
using TierFactory = std::function<std::unique_ptr<Tier>(const v1::Sharing&)>;

std::unique_ptr<Tier> FolderTier(const v1::Sharing& sharing);
std::unique_ptr<Tier> RedisTier(const v1::Sharing& sharing);

struct RedisAddress {
  std::string host;
  int port = 6379;
  std::string user;
  std::string password;
  std::string database;
  bool tls = false;
};
// redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS. Errors never quote the URL,
// which may hold a password.
Result<RedisAddress> ParseRedisUrl(std::string_view url);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_TIER_H_
