// The file calls behind FileTree. They may block, so no lock is held for them.

#ifndef OPKILN_DAEMON_INPUTS_DISK_H_
#define OPKILN_DAEMON_INPUTS_DISK_H_

#include <string>

#include "daemon/base/file_identity.h"
#include "records.pb.h"

namespace opkiln {

struct FileState {
  FileIdentity identity;
  // A link's text, or the digest of a file or of a folder's names. Empty when
  // it was not asked for or could not be had.
  std::string content;
  // Whether `content` can be trusted for as long as `identity` stays the same.
  bool settled = false;
  // Whether a parent folder denies search permission. A compiler fails on that, whereas it skips an
  // absent file.
  bool denied = false;
  // The use that a file's `content` was read for: USE_READ, USE_SYMBOLS or USE_CHECKSUM.
  records::Use read_for = records::USE_READ;
};

// Returns the state of `path`, like lstat(). NFS and FUSE are made to ask their server, as for a
// compiler's open(), in one round trip where an open and a close take three. NFS trusts a name
// until its folder changes, so look at the folder first.
FileState Look(const std::string& path);

// A number for the mount that holds `path`, which no other mount has had, in this boot
// or another. Zero before Linux 6.8, whose mount ids are all reused.
uint64_t UniqueMountOf(const std::string& path);

// Hashes the file or lists the folder that Look() found.
FileState ReadContent(const std::string& path, const FileIdentity& found, bool local,
                      records::Use use);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_DISK_H_
