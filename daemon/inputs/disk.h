// The file calls behind FileTree. They may block, so no lock is held for them.

#ifndef OPKILN_DAEMON_INPUTS_DISK_H_
#define OPKILN_DAEMON_INPUTS_DISK_H_

#include <string>

#include "daemon/inputs/file_identity.h"

namespace opkiln {

struct FileState {
  FileIdentity identity;
  // A link's text, or the digest of a file or of a folder's names. Empty when
  // it was not asked for or could not be had.
  std::string content;
  // Whether `identity` stands for `content` from now on.
  bool settled = false;
  // A folder above it may not be searched. A compiler stops at that, where it
  // would pass over an absent file.
  bool denied = false;
};

// Does not follow a last link. Off local file systems it gets past the cache of
// attributes, as a compiler's open() does.
FileState Look(const std::string& path, bool local);

// Hashes the file or lists the folder that Look() found.
FileState ReadContent(const std::string& path, const FileIdentity& found, bool local);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_DISK_H_
