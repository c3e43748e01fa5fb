#ifndef OPKILN_DAEMON_PATHS_OBJECT_FILE_H_
#define OPKILN_DAEMON_PATHS_OBJECT_FILE_H_

#include <string>

namespace opkiln {

// What an object's sections say about the paths that it may hold.
struct ObjectFile {
  static ObjectFile Of(std::string& contents);

  bool has_debug_info = false;
  bool is_compressed = false;
  // It holds a compiler's intermediate code, or is no ELF file at all.
  bool is_for_lto = false;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_OBJECT_FILE_H_
