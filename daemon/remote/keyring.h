#ifndef OPKILN_DAEMON_REMOTE_KEYRING_H_
#define OPKILN_DAEMON_REMOTE_KEYRING_H_

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/base/text.h"
#include "records.pb.h"

struct evp_pkey_st;

namespace opkiln {

// A user's Ed25519 key, and the public keys whose remote entries that user takes.
class Keyring {
 public:
  // Loads the signing key at `path`. With `to_sign`, it creates the key if there is none, and nodes
  // that race to do so all get the same one. `trusted` is a list of public keys, and of files that
  // hold one on each line.
  static Result<Keyring> Load(const std::string& path, std::string_view trusted, bool to_sign);

  // Returns the files that a `trusted` list names.
  static Strings FilesIn(std::string_view trusted);

  bool Trusts(const std::string& public_key) const {
    return std::ranges::contains(trusted_, public_key);
  }
  // Whether Load() created the signing key.
  bool is_new() const { return is_new_; }
  // In hexadecimal.
  const std::string& public_key() const { return public_key_; }

  std::string Sign(const records::RemoteEntry& entry) const;
  // Checks the signature and that the signer is trusted, and only then parses the entry. The
  // entry's run is returned with `foreign` and `signer` set.
  Result<records::RemoteEntry> Open(std::string_view signed_entry) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
  std::string public_key_;
  Strings trusted_;
  bool is_new_ = false;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_REMOTE_KEYRING_H_
