#include "daemon/paths/run_paths.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "common/base/files.h"
#include "daemon/paths/folders.h"

namespace opkiln {
namespace {

constexpr std::string_view kPadding = "/opkiln-padding/";
// The room for each root's folder. A longer one stays in the run path, and pins the link.
constexpr size_t kRoom = 512;
// The room for all is one argument, which the kernel limits to 128 KiB.
constexpr size_t kMaxOpen = 64;

// Returns the folder of an argument that does nothing but add one run path.
std::string_view RunPathIn(std::string_view arg, std::string_view previous) {
  for (const std::string_view flag :
       {"-Wl,-rpath,", "-Wl,-rpath=", "-Wl,--rpath,", "-Wl,--rpath="}) {
    if (arg.starts_with(flag) && !arg.substr(flag.size()).contains(','))
      return arg.substr(flag.size());
  }
  constexpr std::string_view kFlag = "-rpath=";
  return previous == "-Xlinker" && arg.starts_with(kFlag) ? arg.substr(kFlag.size()) : "";
}

PathMap Placeholders(const PathMap& paths) {
  PathMap placeholders;
  for (const auto& [name, root] : paths.roots())
    placeholders.Add(name, std::string(kRootPrefix) + name);
  return placeholders;
}

}  // namespace

void LeaveRunPathsOpen(Action& link) {
  Strings for_the_linker;
  for (size_t i = 1; i < link.argv.size() && for_the_linker.size() < 2 * kMaxOpen; ++i) {
    std::string& arg = link.argv[i].text;
    const std::string folder(RunPathIn(arg, link.argv[i - 1].text));
    const auto root = link.paths.roots().find(link.paths.RootOf(folder));
    if (root == link.paths.roots().end() || folder.contains(':') ||
        !IsWithin(folder, root->second.folder) || root->second.folder.size() > kRoom)
      continue;
    arg.replace(arg.size() - folder.size(), root->second.folder.size(),
                std::string(kRootPrefix) + root->first);
    // The linker also searches a run path for the libraries that other libraries need.
    Append(for_the_linker, {"-Xlinker", "-rpath-link=" + folder});
  }
  if (for_the_linker.empty()) return;
  // A linker stores a symbol's name inside a longer string that ends with it. No symbol ends in a
  // slash, so none shares the bytes that WithRunPaths() overwrites.
  const std::string room(for_the_linker.size() / 2 * kRoom, '_');
  Append(for_the_linker, {"-Xlinker", "-rpath=" + std::string(kPadding) + room + "/"});
  link.Add(for_the_linker);
}

bool HasOpenRunPaths(const Action& link) { return link.argv.back().text.contains(kPadding); }

std::string WithRunPaths(std::string file, const PathMap& paths) {
  const PathMove move(Placeholders(paths), paths);
  const std::string padding = std::string(kPadding) + std::string(kRoom, '_');
  for (size_t at = 0; (at = file.find(padding, at)) != std::string::npos;) {
    const size_t begin = file.rfind('\0', at) + 1;
    const size_t size = std::min(file.find('\0', at), file.size()) - begin;
    Strings folders;
    for (const std::string_view folder : Split(std::string_view(file).substr(begin, size), ":")) {
      if (!folder.starts_with(kPadding)) folders.push_back(move(folder));
    }
    std::string run_path = Join(folders, ":");
    run_path.resize(size);
    file.replace(begin, size, run_path);
    at = begin + size;
  }
  return file;
}

}  // namespace opkiln
