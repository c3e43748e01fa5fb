#ifndef OPKILN_DAEMON_INPUTS_VENDOR_FOLDERS_H_
#define OPKILN_DAEMON_INPUTS_VENDOR_FOLDERS_H_

#include <algorithm>
#include <string_view>

#include "common/base/text.h"

namespace opkiln {

// Whether a header's folder has the name that torch, pybind11, Python, a GPU toolkit, a compiler or
// the C++ library gives its own.
inline bool IsInVendorFolder(std::string_view path) {
  static const std::vector<std::string_view> kFolders = Split(
      "/include/c++/ -gnu/c++/ /lib/gcc /lib/clang/ /include/clang/ /include/python3 "
      "/include/ATen/ /include/c10/ /include/torch/ /include/pybind11/ /include/hip/ "
      "/include/cccl/ /include/thrust/ /include/cub/ /include/cuda/ /include/crt/",
      " ");
  return std::ranges::any_of(kFolders, [&](std::string_view name) { return path.contains(name); });
}

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_VENDOR_FOLDERS_H_
