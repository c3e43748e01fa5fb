// Decides whether code can see its own path.
//
// The test is whether any text that the compiler read spells the macro. Searching the object would
// be no proof, since a compiler turns a short string into immediate operands and computes with it.
// The preprocessor's output would be exact, but costs a second for a torch source.
#ifndef OPKILN_DAEMON_PATHS_FILE_MACRO_H_
#define OPKILN_DAEMON_PATHS_FILE_MACRO_H_

#include <string>
#include <string_view>

#include "daemon/action/action.h"
#include "daemon/paths/command_paths.h"

namespace opkiln {

// Whether the text has __FILE__, or another way for code to learn its own path.
bool UsesFileMacro(std::string_view text);

// Whether the file is a header of torch, pybind11, Python, a GPU toolkit, or the C or C++ library.
// Those use their paths, and the paths of the code that uses their macros, only in messages.
bool IsVendorHeader(std::string_view path, const PathMap& paths);

// Returns the texts of the action itself that use the macro: its inline files and its flags.
Strings InlineUsersOfFileMacro(const Action& action);

// Follows the #include lines of a compile's source, without evaluating any condition, and returns
// the files that use the macro, except for vendor headers. It does not search the compiler's own
// folders.
Strings FindUsersOfFileMacro(const Action& compile, const CommandPaths& command);

// Returns the roots whose paths can reach the program when those files use the macro.
RootNames RootsReachedBy(const Strings& users, const Action& compile);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_FILE_MACRO_H_
