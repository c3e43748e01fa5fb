#include "daemon/paths/line_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "common/base/files.h"
#include "daemon/paths/dependency_file.h"
#include "daemon/paths/folders.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

// What a line table has before a relative path.
constexpr std::string_view kRelative = "/opkiln-root/cwd/";

constexpr std::string_view kScriptName = "opkiln-line-markers";
// g++ passes the script each command that it would run. The host's pass keeps its markers, so that
// the host compiler can quote the source in its messages.
constexpr std::string_view kScript = R"(for word; do
  shift
  [ "$word" != {given} ] || word={source}
  set -- "$@" "$word"
done
case " $* " in *" -E "*" __CUDA_ARCH__="*) "$@" || exit ;; *) exec "$@" ;; esac
while [ "$1" != -o ]; do shift; done
LC_ALL=C command -p sed -E -i {edits} "$2"
)";

// Returns the name under which nvcc gets the source. nvcc copies it into the object, so it must be
// the same in each folder. The script passes the preprocessor the real name.
std::string StableName(const Action& compile, const std::string& source) {
  if (!source.starts_with('/')) return source;
  if (!compile.directory.empty())
    return "./" + std::filesystem::path(source).lexically_relative(compile.directory).string();
  const std::string root = compile.paths.RootOf(source);
  return root + source.substr(compile.paths.roots().at(root).folder.size());
}

}  // namespace

bool CanMapLineTables(const Action& compile, const CommandPaths& command, RecordingFileSystem& fs) {
  const std::string root = compile.paths.RootOf(compile.source);
  if (compile.tool != Action::Tool::kNvccOnGcc || compile.as_given || root.empty() ||
      IsOwnRoot(root) || compile.CommandLine().contains("-wrapper"))
    return false;
  if (!command.source.starts_with('/')) return !command.source.empty();
  if (command.source.contains("/../") || !compile.paths.Names(command.source, root)) return false;
  const std::string& directory = compile.directory;
  // A relative path can climb only out of a folder whose path has no symlinks.
  return directory.empty() ||
         (compile.paths.RootOf(directory) == root &&
          (IsWithin(command.source, directory) || fs.RealPath(directory) == directory));
}

bool HasLineMarkerInRawString(std::string_view text) {
  text.remove_prefix(std::min(text.find("R\""), text.size()));
  for (size_t at = 0; (at = text.find("\n# ", at)) != std::string_view::npos;) {
    at += 3;
    const size_t end = text.find_first_not_of("0123456789", at);
    if (end != at && end != std::string_view::npos && text.substr(end).starts_with(" \""))
      return true;
  }
  return false;
}

void MapLineTables(Action& compile, const std::map<std::string, std::string>& maps,
                   const std::string& scratch) {
  // Only whole line markers are edited, and not those that name no file.
  std::string edits = R"(/^# [0-9]+ ".*"( [1-4])*$/!b
/ "<(built-in|command-line)>"/b
)";
  // An inner folder comes after the one that holds it, and `t` lets the first match end the line.
  for (const auto& [folder, name] : std::views::reverse(maps)) {
    edits +=
        fmt::format("s| \"{}/| \"{}{}/|;t\n", Replaced(Replaced(folder, ".", "\\."), "+", "\\+"),
                    name.starts_with('/') ? "" : kRootPrefix, name);
  }
  edits += fmt::format(R"(s|^(# [0-9]+ ")([^/])|\1{}\2|)", kRelative);

  Arg& source = *std::ranges::find(compile.argv, Arg::Role::kSource, &Arg::role);
  const std::string given = StableName(compile, source.text);
  // nvcc and g++ check that the file exists.
  if (compile.directory.empty()) compile.files[given] = "#error g++ did not run its -wrapper\n";
  compile.files[std::string(kScriptName)] = fmt::format(
      kScript, fmt::arg("given", ShellQuote(given)), fmt::arg("source", ShellQuote(source.text)),
      fmt::arg("edits", ShellQuote(edits)));
  source.text = given;
  AppendFlags(compile, {Arg::Unkeyed("-Xcompiler=-wrapper"),
                        Arg::Unkeyed("-Xcompiler=/bin/sh\\," + Absolute(kScriptName, scratch))});
}

Result<> RestoreRealPaths(const Action& compile, ProcessResult& process) {
  if (unlink(Absolute(kScriptName, process.scratch.folder()).c_str()) != 0) return {};
  const std::string source = CommandPaths(compile).source;
  const std::string given = StableName(compile, source);
  const auto restored = [&](std::string text) {
    for (const auto& [name, root] : compile.paths.roots())
      text = Replaced(text, fmt::format("{}{}/", kRootPrefix, name), root.folder + "/");
    return Replaced(text, kRelative, "");
  };
  process.log = Replaced(restored(process.log), '"' + given + '"', '"' + source + '"');
  for (const std::string& name : compile.outputs | std::views::drop(1)) {
    const std::string path = Absolute(name, process.scratch.folder());
    if (const Result<std::string> text = ReadFile(path))
      TRY(WriteFile(path, NvccDependenciesOf(source, restored(*text))));
  }
  return {};
}

}  // namespace opkiln
