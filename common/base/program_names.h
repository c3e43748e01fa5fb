#ifndef OPKILN_COMMON_BASE_PROGRAM_NAMES_H_
#define OPKILN_COMMON_BASE_PROGRAM_NAMES_H_

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace opkiln {

// Whether the program has one of the names, perhaps with a target before it or a version after it,
// as x86_64-linux-gnu-gcc-12 does. This file is free of allocation, for the preloaded libraries.
constexpr bool IsProgramNamed(std::string_view path,
                              std::initializer_list<std::string_view> names) {
  // substr() can throw, and would bring the C++ runtime into those libraries.
  std::string_view name = path;
  name.remove_prefix(path.rfind('/') + 1);
  const size_t dash = name.find_last_not_of("0123456789.");
  if (dash != std::string_view::npos && dash + 1 < name.size() && name[dash] == '-')
    name.remove_suffix(name.size() - dash);
  return std::ranges::any_of(names, [&](std::string_view known) {
    if (!name.ends_with(known)) return false;
    const std::string_view target(name.data(), name.size() - known.size());
    // Many other programs have names that end like "-cc".
    const bool is_target =
        known.size() > 2 || target.contains("-linux-") || target.contains("-none-");
    return target.empty() || (target.ends_with('-') && is_target);
  });
}

constexpr bool IsCompilerDriver(std::string_view path) {
  return IsProgramNamed(path, {"cc", "c++", "gcc", "g++", "clang", "clang++", "amdclang",
                               "amdclang++", "nvcc", "hipcc"});
}

constexpr bool IsLinker(std::string_view path) {
  return IsProgramNamed(path, {"ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"});
}

// Whether the program reads only code and libraries. A driver such as g++ or nvcc also
// reads files that can name variables.
constexpr bool IsCompilerProper(std::string_view path) {
  return IsLinker(path) ||
         IsProgramNamed(path, {"cc1", "cc1plus", "lto1", "cicc", "cudafe++", "ptxas", "nvlink",
                               "fatbinary", "as", "lld", "collect2", "clang"});
}

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_PROGRAM_NAMES_H_
