#ifndef OPKILN_DAEMON_PATHS_DEPENDENCY_FILE_H_
#define OPKILN_DAEMON_PATHS_DEPENDENCY_FILE_H_

#include <string>
#include <string_view>

#include "daemon/action/action.h"

namespace opkiln {

// Returns a dependency file as the compiler would have written it after the move, with its lines
// broken in the same places. No I/O.
std::string MovedDependencies(std::string_view text, const PathMove& move, Action::Tool tool);

// Returns a dependency file of nvcc's with `source` as its first file, and with each file once.
std::string NvccDependenciesOf(std::string_view source, std::string_view text);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_DEPENDENCY_FILE_H_
