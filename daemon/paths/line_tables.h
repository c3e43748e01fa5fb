// Keeps folders out of the line tables that nvcc's -lineinfo gives GPU code.
//
// nvcc has no prefix map. Its device front end takes the files' names from the line markers of the
// preprocessed source, so g++ runs the preprocessor through a script that rewrites those. The names
// have to be absolute, or the front end puts the working folder before them.
#ifndef OPKILN_DAEMON_PATHS_LINE_TABLES_H_
#define OPKILN_DAEMON_PATHS_LINE_TABLES_H_

#include <map>
#include <string>
#include <string_view>

#include "daemon/action/action.h"
#include "daemon/inputs/recording_file_system.h"
#include "daemon/paths/command_paths.h"
#include "daemon/runner/command_runner.h"

namespace opkiln {

// Whether MapLineTables() can serve the compile. It does not serve the user's own sources, since a
// profiler has to find those.
bool CanMapLineTables(const Action& compile, const CommandPaths& command, RecordingFileSystem& fs);

// Whether a file may have a raw string with a line that MapLineTables() would take for a marker.
bool HasLineMarkerInRawString(std::string_view text);

// `maps` gives each folder a root's name, or the folder itself if it keeps its path.
void MapLineTables(Action& compile, const std::map<std::string, std::string>& maps,
                   const std::string& scratch);

// Gives the messages and the dependency file of such a compile the real paths back. `compile` is as
// it was before MapLineTables().
Result<> RestoreRealPaths(const Action& compile, ProcessResult& process);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_LINE_TABLES_H_
