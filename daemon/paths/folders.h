// Tells what a folder is from its path. No I/O.
#ifndef OPKILN_DAEMON_PATHS_FOLDERS_H_
#define OPKILN_DAEMON_PATHS_FOLDERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace opkiln {

enum class RootKind : uint8_t {
  kOwn,      // The user's sources, include folders and working folder.
  kInclude,  // One of the user's folders that only -isystem names.
  kSitePackages,
  kPythonInclude,
  kTorch,  // Torch's headers, outside site-packages.
  kToolkit,
  kConda,
  kCondaInclude,
  kBuildEnv,    // A build tool's temporary environment.
  kSourceTree,  // The folder into which a build tool has unpacked a package.
  kGenerated,   // A folder with a random name, into which a program has written a source.
};

// Stands before a root's name where a tool needs an absolute path.
inline constexpr std::string_view kRootPrefix = "/opkiln-root/";

// The name of a kind's first root is "op", and those of further ones are "op-2" and so on. Names
// are in keys, and stand in the compiler's output in place of the folders.
std::string RootName(RootKind kind, int number);
// Returns nullopt for the empty name, which PathMap::RootOf() gives a path under no root.
std::optional<RootKind> KindOfRoot(std::string_view name);
// Whether the root is the user's own, and not installed software or a build tool's.
bool IsOwnRoot(std::string_view name);
// Whether the root is a build tool's.
bool IsTemporaryRoot(std::string_view name);
bool IsGeneratedRoot(std::string_view name);

struct KnownFolder {
  RootKind kind;
  std::string folder;
};
// Returns the outermost folder of a clean, absolute path that its name shows to be a root.
std::optional<KnownFolder> KnownFolderOf(std::string_view path);

// Whether the name is `prefix` and the eight characters that Python's tempfile adds.
bool IsTemporaryName(std::string_view name, std::string_view prefix);

// Whether the path is in a folder that only the distribution's packages fill.
bool IsOfTheDistribution(std::string_view path);
// Whether the folder is, holds or lies in one that compilers search by themselves.
bool IsSystemFolder(std::string_view folder);

// Returns the deepest folder that holds both.
std::string CommonFolder(std::string_view a, std::string_view b);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_FOLDERS_H_
