#include "daemon/paths/folders.h"

#include <algorithm>
#include <array>
#include <vector>

#include "common/base/files.h"
#include "common/base/text.h"

namespace opkiln {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"op", "include", "site-packages", "python-include", "torch", "toolkit", "conda",
     "conda-include", "build-env", "source-tree", "generated"});

constexpr auto kOfTheDistribution =
    std::to_array<std::string_view>({"/bin", "/lib", "/lib64", "/usr/bin", "/usr/include",
                                     "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"});
constexpr auto kOtherSystemFolders =
    std::to_array<std::string_view>({"/dev", "/etc", "/proc", "/sys", "/usr/local/bin",
                                     "/usr/local/include", "/usr/local/lib", "/usr/local/lib64"});

// Whether the name is that of a folder in uv's cache, such as "builds-v0".
bool IsBucket(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && ParseInteger<int>(name.substr(prefix.size()));
}

// Returns the kind of root that a folder is, given the components of its path.
std::optional<RootKind> KindOf(const std::vector<std::string_view>& names) {
  const std::string_view name = names.back();
  const std::string_view parent = names.size() > 1 ? names[names.size() - 2] : "";
  if (IsTemporaryName(name, "pip-build-env-") || IsTemporaryName(name, "build-env-") ||
      (IsBucket(parent, "builds-v") && name.starts_with(".tmp")))
    return RootKind::kBuildEnv;
  const auto is_of_uv = [](std::string_view above) { return IsBucket(above, "sdists-v"); };
  const bool holds_packages = IsTemporaryName(parent, "pip-install-") ||
                              IsTemporaryName(parent, "pip-wheel-") ||
                              IsTemporaryName(parent, "build-via-sdist-");
  if (IsTemporaryName(name, "pip-req-build-") || holds_packages ||
      (name == "src" && std::ranges::any_of(names, is_of_uv)))
    return RootKind::kSourceTree;
  if (name == "site-packages" || name == "dist-packages") return RootKind::kSitePackages;
  if (parent == "include" && name.starts_with("python3")) return RootKind::kPythonInclude;
  if (name == "include" && (parent == "torch" || parent == "libtorch")) return RootKind::kTorch;
  return std::nullopt;
}

}  // namespace

bool IsTemporaryName(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && name.size() == prefix.size() + 8 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", prefix.size()) ==
             std::string_view::npos;
}

std::string RootName(RootKind kind, int number) {
  return std::string(kNames[static_cast<size_t>(kind)]) +
         (number > 1 ? "-" + std::to_string(number) : "");
}

std::optional<RootKind> KindOfRoot(std::string_view name) {
  if (ParseInteger<int>(name.substr(name.rfind('-') + 1))) name = name.substr(0, name.rfind('-'));
  const auto* const found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<RootKind>(found - kNames.begin());
}

bool IsOwnRoot(std::string_view name) {
  return KindOfRoot(name) == RootKind::kOwn || KindOfRoot(name) == RootKind::kInclude;
}

bool IsGeneratedRoot(std::string_view name) { return KindOfRoot(name) == RootKind::kGenerated; }

bool IsTemporaryRoot(std::string_view name) {
  return KindOfRoot(name) == RootKind::kBuildEnv || KindOfRoot(name) == RootKind::kSourceTree;
}

std::optional<KnownFolder> KnownFolderOf(std::string_view path) {
  std::vector<std::string_view> names;
  for (const std::string_view name : Split(path, "/")) {
    names.push_back(name);
    if (const auto kind = KindOf(names)) return KnownFolder{*kind, {path.begin(), name.end()}};
  }
  return std::nullopt;
}

bool IsOfTheDistribution(std::string_view path) {
  return !path.contains("-packages/") &&
         std::ranges::any_of(kOfTheDistribution,
                             [&](std::string_view folder) { return IsWithin(path, folder); });
}

bool IsSystemFolder(std::string_view folder) {
  const auto overlaps = [&](std::string_view system) {
    return IsWithin(folder, system) || IsWithin(system, folder);
  };
  return !IsWithin(folder, "/dev/shm") && (std::ranges::any_of(kOfTheDistribution, overlaps) ||
                                           std::ranges::any_of(kOtherSystemFolders, overlaps));
}

std::string CommonFolder(std::string_view a, std::string_view b) {
  while (a.size() > 1 && !IsWithin(b, a)) a = DirName(a);
  return a.empty() ? "/" : std::string(a);
}

}  // namespace opkiln
