// A keyed entry is named GROUP/NAME, as in "triton/softmax_kernel". No op's name has a slash.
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

// Whether `wanted` is this name or its group.
inline bool IsNamedBy(std::string_view name, std::string_view wanted) {
  return name == wanted || (IsGroup(wanted) && name.starts_with(wanted));
}

}  // namespace opkiln

#endif  // OPKILN_COMMON_BASE_ENTRY_NAMES_H_
