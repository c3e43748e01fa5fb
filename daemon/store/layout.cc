#include "daemon/store/layout.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/text.h"

namespace opkiln {
namespace {

bool HoldsNamedFiles(std::string_view name) {
  return name == "lib" || name == "obj" || name == "tmp";
}

}  // namespace

bool IsStoreName(std::string_view name) {
  return IsHex(name.substr(0, name.find_first_of(".-")), 32);
}

bool IsLogName(std::string_view name) {
  const std::string_view end = name.substr(name.rfind('-') + 1);
  return name.contains('-') && end.ends_with(".log") && IsHex(end.substr(0, end.size() - 4), 8);
}

bool IsStorePath(std::string_view path, std::string_view store) {
  if (!IsWithin(path, store)) return false;
  const auto names = Split(path.substr(store.size()), "/");
  return names.empty() || (HoldsNamedFiles(names[0]) && !std::ranges::contains(names, "..") &&
                           (names.size() == 1 || IsStoreName(names[1])));
}

std::string EmptyFolder(const std::string& store) { return store + "/empty"; }

std::string TritonFolder(const std::string& store) { return store + "/triton-cache"; }

bool IsTritonName(std::string_view name) {
  return name.size() == 52 &&
         name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == std::string_view::npos;
}

bool HoldsOtherFiles(const std::string& store) {
  return std::ranges::any_of(ListFolder(store), [&](const std::string& name) {
    if (HoldsNamedFiles(name))
      return !std::ranges::all_of(ListFolder(Absolute(name, store)), IsStoreName);
    return std::ranges::none_of(
        Split("daemon.log empty format history.db index lock logs socket start.lock triton-cache "
              "trusted- view",
              " "),
        [&](std::string_view start) { return name.starts_with(start); });
  });
}

}  // namespace opkiln
