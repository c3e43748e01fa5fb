#ifndef OPKILN_DAEMON_ENTRIES_ENTRY_NAME_H_
#define OPKILN_DAEMON_ENTRIES_ENTRY_NAME_H_

#include <string>

#include "common/base/result.h"
#include "daemon/base/digest.h"
#include "opkiln.pb.h"

namespace opkiln {

// An EntryKey, parsed.
struct EntryName {
  // `cpu` describes this node's CPU, as HardwareKey() does.
  static Result<EntryName> From(const v1::EntryKey& message, const std::string& cpu);

  // The key that `opkiln list` shows.
  std::string shown_key() const { return ShortHex(id.bytes()); }

  std::string name;  // GROUP/NAME.
  std::string cpu;   // Empty if the entry serves any CPU.
  Digest id;         // Its key in the store and on a tier.
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_ENTRY_NAME_H_
