#include "daemon/paths/prefix_maps.h"

#include <algorithm>
#include <map>

#include "common/base/files.h"
#include "daemon/paths/line_tables.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

bool CanMapFolder(const Action& compile, std::string_view folder) {
  // nvcc and hipcc paste their flags into shell commands.
  return compile.is_gpu_compiler() ? NeedsNoQuoting(folder) : !folder.contains('=');
}

void AddHostFlag(Action& compile, const std::string& flag) {
  AppendFlags(compile, {Arg::Unkeyed(compile.is_nvcc() ? "-Xcompiler=" + flag : flag)});
}

// Of the maps that match a path, some compilers take the last and others the longest. `maps` is
// sorted, so an inner folder comes after the one that holds it, and wins under both rules.
void AddMaps(Action& compile, const std::map<std::string, std::string>& maps) {
  for (const auto& [folder, name] : maps) {
    // Without a slash, a map would also match a sibling with a longer name. With one, it does not
    // match the working folder, which is in debug information.
    const char* slash = compile.for_launcher ? "" : "/";
    AddHostFlag(compile, "-ffile-prefix-map=" + folder + slash + "=" + name + slash);
  }
}

}  // namespace

bool NeedsNoQuoting(std::string_view path) {
  return std::ranges::all_of(
      path, [](char c) { return IsNameCharacter(c) || c == '/' || c == '+' || c == '@'; });
}

bool CanMap(const Action& compile, const PathMap::Root& root) {
  return CanMapFolder(compile, root.folder) && CanMapFolder(compile, root.real);
}

bool MapsLineTables(const Action& compile, std::string_view scratch) {
  return compile.is_nvcc() && compile.Maps(compile.paths.RootOf(compile.source)) &&
         CanMapFolder(compile, scratch) && CommandPaths(compile).has_device_line_info;
}

Action WithPrefixMaps(Action command, const std::string& scratch) {
  if (command.mapped_roots.empty()) return command;
  std::map<std::string, std::string> maps;
  for (const auto& [name, root] : command.paths.roots()) {
    if (!command.Maps(name)) continue;
    for (const std::string& folder : root.spellings()) maps.emplace(folder, name);
  }
  // A root that keeps its folder is mapped to itself, if it lies in one that does not.
  for (const auto& [name, root] : command.paths.roots()) {
    for (const std::string& folder : root.spellings()) {
      const auto holds = [&](const auto& map) { return IsWithin(folder, map.first); };
      if (CanMap(command, root) && std::ranges::any_of(maps, holds)) maps.emplace(folder, folder);
    }
  }
  if (MapsLineTables(command, scratch)) MapLineTables(command, maps, scratch);
  AddMaps(command, maps);
  if (CanMapFolder(command, scratch)) AddHostFlag(command, "-ffile-prefix-map=" + scratch + "=.");
  // Debug information would otherwise list the flags that vary with the node's free memory.
  if (command.runs_gcc() && !command.for_launcher &&
      !command.CommandLine().contains("record-gcc-switches"))
    AddHostFlag(command, "-gno-record-gcc-switches");
  return command;
}

bool MapFoldersOfHeader(Action& compile, const PathMap& made_in) {
  std::map<std::string, std::string> maps;
  for (const auto& [name, root] : made_in.roots()) {
    const auto own = compile.paths.roots().find(name);
    if (own != compile.paths.roots().end() && own->second == root) continue;
    for (const std::string& folder : root.spellings()) {
      // The compile's own maps come later, and win where both match. A root without one must not
      // lie in this folder.
      for (const auto& [other, inner] : compile.paths.roots()) {
        const bool is_mapped = compile.Maps(other);
        if (!is_mapped && IsWithin(inner.folder, folder)) return false;
        if (is_mapped && other != name && IsWithin(folder, inner.folder)) return false;
      }
      maps.emplace(folder, name);
    }
  }
  AddMaps(compile, maps);
  return true;
}

void StabilizeInternalNames(Action& compile) {
  const std::string id = ShortHex(compile.Key().bytes());
  if (!compile.is_nvcc()) return AppendFlags(compile, {Arg::Unkeyed("-cuid=" + id)});
  // With -objtemp, intermediate files are named after the object, and not after the process.
  const Arg flag = Arg::Unkeyed("--orig_src_path_name=" + id);
  AppendFlags(compile, {"-objtemp", "-Xcudafe", flag, "-Xcicc", flag});
}

}  // namespace opkiln
