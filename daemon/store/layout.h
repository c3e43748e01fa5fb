#ifndef OPKILN_DAEMON_STORE_LAYOUT_H_
#define OPKILN_DAEMON_STORE_LAYOUT_H_

#include <string>
#include <string_view>

namespace opkiln {

// Tells opkiln's own files in an instance's folder from any others.
//
// The folder's names are common ones (lib, tmp, logs), and a user may install into it
// or may have had it first. Only what passes these tests is ever deleted, and all else
// is an input like any other file.

// Whether a name in lib/, obj/ or tmp/ is opkiln's: 32 hexadecimal digits, and in tmp/ perhaps a
// suffix.
bool IsStoreName(std::string_view name);
// Whether a name in logs/ is opkiln's.
bool IsLogName(std::string_view name);

// Whether `path` is a stored file, a scratch file, or a folder on the way to those.
bool IsStorePath(std::string_view path, std::string_view store);

bool HoldsOtherFiles(const std::string& store);

// The folder that Triton uses as its cache, and whether a name in it is one of Triton's keys.
std::string TritonFolder(const std::string& store);
bool IsTritonName(std::string_view name);

// The name in obj/ of each keyed entry's value.
inline constexpr std::string_view kEntryFileName = "keyed-entry";

// A folder of the store that holds nothing.
std::string EmptyFolder(const std::string& store);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_LAYOUT_H_
