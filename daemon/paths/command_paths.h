// Sorts the paths of a command. No I/O.
#ifndef OPKILN_DAEMON_PATHS_COMMAND_PATHS_H_
#define OPKILN_DAEMON_PATHS_COMMAND_PATHS_H_

#include <string>
#include <vector>

#include "daemon/action/action.h"
#include "daemon/toolchain/options.h"

namespace opkiln {

// The paths in an action's arguments and variables, by what the command does with them.
struct CommandPaths {
  explicit CommandPaths(const Action& action);

  // Where the command finds files. These may be relative.
  std::string source;  // Empty if it is in the scratch folder.
  Strings include_dirs;
  Strings system_include_dirs;  // Those of `include_dirs` that -isystem names.
  Strings others;               // Programs, libraries and their folders.

  // Any other text, which may reach the output: a description, and the text itself.
  std::vector<std::pair<std::string, std::string>> texts;

  // The folders that the command's own prefix maps replace: in any way, and in __FILE__.
  Strings mapped_prefixes;
  Strings macro_prefixes;

  bool has_debug_info = false;
  // False if nvcc only passes the source on to the host compiler.
  bool has_device_code = false;
  bool has_device_line_info = false;
  bool has_response_file = false;
  // A flag with the trait kHidesPaths, such as -G. Empty if there is none.
  std::string flag_that_hides_paths;

 private:
  void Add(const Option& option, Dialect dialect);
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_COMMAND_PATHS_H_
