#ifndef OPKILN_DAEMON_PATHS_GENERATED_FOLDER_H_
#define OPKILN_DAEMON_PATHS_GENERATED_FOLDER_H_

#include <string>
#include <string_view>

namespace opkiln {

// Returns the folder of a launcher call's source, or else its working folder, if a program made it
// under a random name. Otherwise it returns an empty string. `source` may be empty.
std::string GeneratedFolderOf(std::string_view source, std::string_view directory);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_GENERATED_FOLDER_H_
