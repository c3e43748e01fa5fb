// The flags that keep folders out of a compiler's output. No I/O.
#ifndef OPKILN_DAEMON_PATHS_PREFIX_MAPS_H_
#define OPKILN_DAEMON_PATHS_PREFIX_MAPS_H_

#include <string>
#include <string_view>

#include "daemon/action/action.h"

namespace opkiln {

// Whether shells, makefiles and assemblers all write the path as it is.
bool NeedsNoQuoting(std::string_view path);

// Whether the compile's compiler can take a prefix map for the root.
bool CanMap(const Action& compile, const PathMap::Root& root);

// Whether WithPrefixMaps() also maps the compile's line tables, if its scratch folder lies there.
bool MapsLineTables(const Action& compile, std::string_view scratch);

// Returns the command with a prefix map for each mapped root that is not among its real roots, and
// one for its scratch folder.
Action WithPrefixMaps(Action command, const std::string& scratch);

// Adds the maps for the folders in which a precompiled header was made. g++ knows the header's
// files by those paths. Returns false if they cannot be told from the compile's own.
bool MapFoldersOfHeader(Action& compile, const PathMap& made_in);

// Makes nvcc or hipcc derive the names of internal symbols from the compile's key, and not from the
// source's path or a process id.
void StabilizeInternalNames(Action& compile);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_PREFIX_MAPS_H_
