// The calls for compilers that run inside the caller. opkiln.proto describes the fields.
#ifndef OPKILN_CLIENT_RPC_ENTRIES_H_
#define OPKILN_CLIENT_RPC_ENTRIES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "client/rpc/client.h"

namespace opkiln {

struct EntryKey {
  std::string name;
  std::string key;
  std::string scope;
  bool for_this_cpu = false;
};

struct EntryQuery {
  enum class Mode : uint8_t { kLook, kLease, kRecordUse };

  std::vector<EntryKey> keys;
  Mode mode = Mode::kLook;
  bool waits = false;  // Wait for another's lease, for as long as the setting `kernel_wait` says.
  double made_before = 0;
  bool shared_only = false;
  bool copied = false;
};

struct FoundEntry {
  enum class State : uint8_t { kMissing, kFound, kLeased, kBusy };

  State state = State::kMissing;
  std::string value;
  std::string version;
};

struct FoundEntries {
  std::vector<FoundEntry> entries;
  std::string triton_folder;
  Strings notes;
  // Set if an entry is kLeased. The leases end with it, or with the process.
  std::unique_ptr<UnsharedSocket> leases;
};

struct NewEntry {
  EntryKey key;
  std::string value;
  std::string replaces;
  std::vector<std::pair<std::string, std::string>> facts;  // Each is a reason and a detail.
  double seconds = 0;
};

Result<FoundEntries> GetEntries(const Client& client, const EntryQuery& query);
// A batch may have 256 MiB of values.
Result<> PutEntries(const Client& client, const std::vector<NewEntry>& entries, bool copied);
// Returns each file's SHA-256 in hexadecimal, or with `in_background` nothing.
Result<Strings> HashFiles(const Client& client, const Strings& paths, bool in_background);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_ENTRIES_H_
