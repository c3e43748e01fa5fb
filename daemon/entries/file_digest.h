#ifndef OPKILN_DAEMON_ENTRIES_FILE_DIGEST_H_
#define OPKILN_DAEMON_ENTRIES_FILE_DIGEST_H_

#include <functional>
#include <optional>
#include <string>

#include "daemon/entries/entry_service.h"

namespace opkiln {

// Finds the SHA-256 of the file at the absolute `path`. `done` is called once, perhaps before this
// returns, and gets nullopt if the file cannot be read.
//
// A large file's digest is shared through the tier, as a keyed entry under the file's checksum. So
// a new node still reads the whole file, but it computes only the checksum, which is much faster.
void FindDigest(const std::string& path, const v1::Sharing& sharing, const v1::Waiter& caller,
                Inputs& inputs, EntryService& entries,
                std::function<void(std::optional<Digest>)> done);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENTRIES_FILE_DIGEST_H_
