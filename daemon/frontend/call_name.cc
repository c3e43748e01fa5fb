#include "daemon/frontend/call_name.h"

#include <unistd.h>

#include <filesystem>

#include "common/base/files.h"
#include "common/config/environment.h"
#include "daemon/base/digest.h"
#include "daemon/base/utf8.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/generated_folder.h"

namespace opkiln {
namespace {

// Returns the nearest folder from `directory` upwards that a build tool or git has marked, since
// make enters a folder for each part of a project.
std::string BuildFolderOf(const std::string& directory) {
  for (std::string folder = directory; folder.size() > 1; folder = DirName(folder)) {
    for (const char* mark : {"CMakeCache.txt", "build.ninja", "config.status", ".git"}) {
      if (access(Absolute(mark, folder).c_str(), F_OK) == 0) return folder;
    }
  }
  return directory;
}

std::string NameOfBuild(const std::string& folder) {
  std::string name(BaseName(folder));
  // Such a name says little without the project's.
  if (MatchesAny("build* *build out obj src debug release", Lower(name)))
    name = std::string(BaseName(DirName(folder))) + "-" + name;
  return name + "-" + Hex(Digest::Of(folder).bytes().substr(0, 2));
}

}  // namespace

std::string CallName(const std::string& directory, const std::string& file) {
  const std::string path = std::filesystem::path(Absolute(file, directory)).lexically_normal();
  const auto below = [&](const std::string& folder) {
    const std::string common = CommonFolder(folder, DirName(path));
    return ValidUtf8(common == "/" ? "/" + std::string(BaseName(path))
                                   : path.substr(common.size()));
  };
  // These folders have a new name each time, which would give each run a build of its own.
  if (const auto known = KnownFolderOf(path); known && known->kind == RootKind::kSourceTree)
    return RootName(known->kind, 1) + below(known->folder);
  if (const std::string generated = GeneratedFolderOf(path, directory); !generated.empty())
    return RootName(RootKind::kGenerated, 1) + "/" + ValidUtf8(std::string(BaseName(path)));
  const std::string build = BuildFolderOf(directory);
  return ValidUtf8(NameOfBuild(build)) + below(build);
}

}  // namespace opkiln
