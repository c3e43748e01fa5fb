// A keyed entry is named GROUP/NAME, as in "triton/softmax_kernel". A launcher call's group is its
// build, as in "libuv-3fa2/src/timer.c". No op's name has a slash.
#ifndef OPKILN_COMMON_BASE_ENTRY_NAMES_H_
#define OPKILN_COMMON_BASE_ENTRY_NAMES_H_

#include <cstddef>
#include <string_view>

namespace opkiln {

// The limit for one value, and for all values of one call.
inline constexpr size_t kMaxValueBytes = size_t{256} << 20;

// Returns "GROUP/", or an empty string for the name of an op.
inline std::string_view GroupOf(std::string_view name) {
  return name.substr(0, name.find('/') + 1);
}

inline bool IsGroup(std::string_view name) { return !name.empty() && GroupOf(name) == name; }

inline bool MayBeFileName(std::string_view wanted) { return wanted.contains('.'); }

// Whether `wanted` is this name, its group, or the end of a file's path in it.
inline bool IsNamedBy(std::string_view name, std::string_view wanted) {
  if (IsGroup(wanted)) return name.starts_with(wanted);
  return name == wanted || (MayBeFileName(wanted) && name.ends_with(wanted) &&
                            name[name.size() - wanted.size() - 1] == '/');
}

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_ENTRY_NAMES_H_
