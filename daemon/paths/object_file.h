#ifndef OPKILN_DAEMON_PATHS_OBJECT_FILE_H_
#define OPKILN_DAEMON_PATHS_OBJECT_FILE_H_

#include <string>

namespace opkiln {

// What an object's sections say about the paths that it may hold.
struct ObjectFile {
  static ObjectFile Of(std::string contents);

  bool has_debug_info = false;
  // The contents of its compressed sections. Some assemblers compress debug information by default.
  std::string unpacked;
  // It has a compressed section that libelf cannot unpack.
  bool has_unreadable_section = false;
  // It holds a compiler's intermediate code, or is no ELF file at all.
  bool is_opaque = false;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_OBJECT_FILE_H_
