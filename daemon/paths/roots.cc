#include "daemon/paths/roots.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "common/base/files.h"
#include "daemon/paths/command_paths.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/generated_folder.h"
#include "daemon/paths/line_tables.h"
#include "daemon/paths/prefix_maps.h"
#include "daemon/paths/run_paths.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

// Each file that a command reads is searched for each root's folder.
constexpr size_t kMaxOwnRoots = 8;
constexpr size_t kMaxRoots = 24;

// Returns an absolute path up to its first "..", and an empty string for any other path.
std::string Clean(std::string_view path) {
  if (!path.starts_with('/')) return "";
  const std::string clean = Absolute(path, "/") + "/";
  return Absolute(clean.substr(0, clean.find("/../")), "/");
}

// Returns the folder that a path climbs to with "..", and an empty string if it has none or is not
// the user's own. g++ resolves such a path, and the result has to lie under a root too.
std::string HighestOnTheWay(const std::string& path) {
  const std::string normal = std::filesystem::path(path).lexically_normal();
  const bool climbs = (path + "/").contains("/../") && !KnownFolderOf(Clean(path));
  return climbs ? CommonFolder(Clean(path), normal) : "";
}

class RootFinder {
 public:
  RootFinder(const RootHints& hints, const ProbeContext& context)
      : context_(context),
        toolkit_(Clean(hints.toolkit)),
        conda_(Clean(Get(context.environment, "CONDA_PREFIX"))),
        conda_include_(Clean(hints.conda_include)) {}

  // Adds the root of the installed software that holds the path, and returns whether there is one.
  bool AddInstalled(std::string_view text, bool may_be_conda = true) {
    const std::string path = Clean(text);
    const auto is_in = [&](const std::string& folder) {
      return !folder.empty() && IsWithin(path, folder) && !IsSystemFolder(folder);
    };
    const std::optional<KnownFolder> known = KnownFolderOf(path);
    if (is_in(generated_)) {
      Add(RootKind::kGenerated, generated_);
    } else if (!path.empty() && path == conda_include_) {
      Add(RootKind::kCondaInclude, path);
    } else if (known) {
      Add(known->kind, known->folder);
    } else if (may_be_conda && is_in(conda_)) {
      Add(RootKind::kConda, conda_);
    } else if (may_be_conda && is_in(toolkit_)) {
      Add(RootKind::kToolkit, toolkit_);
    } else {
      return false;
    }
    return true;
  }

  void AddCommands(const std::vector<Action*>& actions) {
    Strings trees;
    Strings folders;
    std::set<std::string> system_include_dirs;
    for (const Action* action : actions) {
      const CommandPaths paths(*action);
      if (action->for_launcher) generated_ = GeneratedFolderOf(action->source, action->directory);
      AddInstalled(generated_);
      for (const std::string& folder : {std::string(DirName(paths.source)), action->directory}) {
        if (Clean(folder).empty() || AddInstalled(folder, /*may_be_conda=*/false)) continue;
        (action->for_launcher ? folders : trees).push_back(Clean(folder));
      }
      for (const std::string& folder : paths.include_dirs) {
        if (!AddInstalled(folder)) folders.push_back(Clean(folder));
      }
      if (action->for_launcher) {
        for (const std::string& folder : paths.include_dirs)
          folders.push_back(HighestOnTheWay(Absolute(folder, action->directory)));
        folders.push_back(HighestOnTheWay(action->source));
      }
      for (const std::string& folder : paths.system_include_dirs)
        system_include_dirs.insert(Clean(folder));
      for (const std::string& path : paths.others) AddInstalled(path);
      for (const std::string& prefix : paths.mapped_prefixes) {
        if (!AddInstalled(prefix)) folders.push_back(Clean(prefix));
      }
      for (const std::string& root : context_.settings.roots) {
        const auto is_in_root = [&](const std::string& path) { return IsWithin(path, root); };
        if (std::ranges::any_of(paths.others, is_in_root)) folders.push_back(root);
      }
    }
    // One root for all of an op's sources keeps their folders' names in its messages.
    trees = Merged(Outermost(trees));
    Append(trees, folders);
    for (std::string& folder : trees) {
      for (const std::string& root : context_.settings.roots) {
        if (IsWithin(folder, root)) folder = root;
      }
    }
    Strings own = Outermost(trees);
    if (own.size() > kMaxOwnRoots) own = Merged(own);
    own.resize(std::min(own.size(), kMaxOwnRoots));
    // A precompiled header has the -isystem folders, so their names must not depend on the others.
    for (const std::string& folder : own)
      Add(system_include_dirs.contains(folder) ? RootKind::kInclude : RootKind::kOwn, folder);
  }

  const PathMap& paths() const { return paths_; }

 private:
  // Returns the folders that lie in none of the others, in their order, without the system's.
  static Strings Outermost(const Strings& folders) {
    Strings outermost;
    for (const std::string& folder : folders) {
      const auto holds = [&](const std::string& outer) { return IsWithin(folder, outer); };
      if (folder.empty() || IsSystemFolder(folder) || std::ranges::any_of(outermost, holds))
        continue;
      const auto is_inside = [&](const std::string& inner) { return IsWithin(inner, folder); };
      const auto place = std::ranges::find_if(outermost, is_inside) - outermost.begin();
      std::erase_if(outermost, is_inside);
      outermost.insert(outermost.begin() + place, folder);
    }
    return outermost;
  }

  // Returns the one folder that holds them all, or else the folders as they are.
  static Strings Merged(const Strings& folders) {
    std::string common = folders.empty() ? "/" : folders[0];
    for (const std::string& folder : folders) common = CommonFolder(common, folder);
    return IsSystemFolder(common) ? folders : Strings{common};
  }

  void Add(RootKind kind, const std::string& folder) {
    if (paths_.roots().size() == kMaxRoots || !seen_.insert(folder).second) return;
    const std::string real = context_.fs.IsFolder(folder) ? context_.fs.RealPath(folder) : folder;
    // Compilers ignore -I for a folder that they search by themselves.
    if (real == "/" || (kind == RootKind::kOwn && IsSystemFolder(real))) return;
    paths_.Add(RootName(kind, ++counts_[kind]), folder, real);
  }

  const ProbeContext& context_;
  const std::string toolkit_;
  const std::string conda_;
  const std::string conda_include_;
  std::string generated_;
  std::set<std::string> seen_;
  std::map<RootKind, int> counts_;
  PathMap paths_;
};

void PinAllBut(const RootNames& spared, const std::string& reason, Action& action) {
  for (const auto& [name, root] : action.paths.roots()) {
    if (!spared.contains(name)) action.pinned_roots.emplace(name, reason);
  }
}

// Pins each root that an argument spells with "//" or "/./", or in a call that runs as given by its
// real path. The key keeps such a path as it is, so the files that it names must not move.
void PinByOtherSpellings(Action& action) {
  for (const Arg& arg : action.argv) {
    const std::string in_key = action.paths.Abstract(arg.text);
    const std::string clean =
        Join(Split(Replaced(Replaced(in_key, "/./", "//"), "/./", "//"), "/"), "/");
    const std::string meant = (in_key.starts_with('/') ? "/" : "") + clean;
    for (const auto& [name, root] : action.paths.roots()) {
      if (root.IsMentionedIn(meant) && (action.as_given || !root.IsMentionedIn(in_key)))
        action.pinned_roots.emplace(name, "an argument spells its path in another way");
    }
  }
}

// Pins each root whose folder an argument can carry into the output, or spells in a way that the
// key does not replace by the root's name.
void PinByArguments(const CommandPaths& command, Action& action) {
  Strings paths = command.include_dirs;
  Append(paths, command.others);
  paths.push_back(command.source);
  for (const std::string& path : paths) {
    const std::string root = action.paths.RootOf(Clean(path));
    if (!root.empty() && !action.paths.Names(path, root))
      action.pinned_roots.emplace(root, "the command spells it as " + path);
  }
  for (const auto& [name, root] : action.paths.roots()) {
    for (const std::string& folder : root.spellings()) {
      for (const std::string& prefix : command.mapped_prefixes) {
        if (folder.starts_with(prefix) && folder != prefix)
          action.pinned_roots.emplace(name,
                                      "the prefix map for " + prefix + " leaves a part of it");
      }
    }
  }
  // g++ lists a system header by its real path if that is the shorter.
  for (const std::string& folder : command.system_include_dirs) {
    const auto root = action.paths.roots().find(action.paths.RootOf(Clean(folder)));
    if (action.runs_gcc() && action.outputs.size() > 1 && root != action.paths.roots().end() &&
        root->second.real != root->second.folder)
      action.pinned_roots.emplace(root->first, "the dependency file depends on its symlinks");
  }
  PinByOtherSpellings(action);
  for (const auto& [description, text] : command.texts) {
    // A link's output is searched afterwards, so only a path that stays in its key pins it here.
    const std::string shown =
        action.kind == Action::Kind::kLink ? action.paths.Abstract(text) : text;
    for (const auto& [name, root] : action.paths.roots()) {
      if (root.IsMentionedIn(shown)) action.pinned_roots.emplace(name, description + " names it");
    }
  }
}

void ChooseMappedRoots(const CommandPaths& command, Action& compile) {
  const bool maps_all =
      !compile.for_launcher || IsTemporaryRoot(compile.paths.RootOf(compile.source));
  for (const auto& [name, root] : compile.paths.roots()) {
    const auto overlaps = [&](const std::string& prefix) {
      return root.folder.starts_with(prefix) || IsWithin(prefix, root.folder);
    };
    if ((maps_all || IsTemporaryRoot(name) || IsGeneratedRoot(name)) &&
        !compile.pinned_roots.contains(name) && CanMap(compile, root) &&
        std::ranges::none_of(command.mapped_prefixes, overlaps))
      compile.mapped_roots.insert(name);
  }
}

// Returns the roots that a GPU compiler's output does not depend on, though it has no map for them.
//
// A generated source's folder reaches the names of internal symbols, and line tables that point
// to a file which is gone. A working folder reaches nothing if no path starts from it.
RootNames RootsThatDoNotCount(const CommandPaths& command, const Action& compile) {
  const std::string generated = compile.paths.RootOf(compile.source);
  if (!IsGeneratedRoot(generated)) return {};
  RootNames roots = {generated};
  const std::string of_folder = compile.paths.RootOf(compile.directory);
  Strings paths = command.include_dirs;
  Append(paths, command.others);
  const auto leads_there = [&](const std::string& path) {
    return !path.starts_with('/') || compile.paths.Names(path, of_folder);
  };
  if (command.source.starts_with('/') && !command.has_debug_info &&
      std::ranges::none_of(paths, leads_there))
    roots.insert(of_folder);
  return roots;
}

// GPU code may be compressed, so no search of the object could show a path in it.
void RelocateGpuCompile(const RootHints& hints, const CommandPaths& command, Action& compile) {
  const std::string reason = "the GPU compiler makes names and messages from the paths";
  RootNames spared = RootsThatDoNotCount(command, compile);
  spared.insert_range(compile.mapped_roots);
  PinAllBut(spared, reason, compile);
  const std::string root = compile.paths.RootOf(compile.source);
  if (compile.as_given) return;
  if (compile.for_launcher && !compile.mapped_roots.contains(root)) {
    if (!root.empty() && !IsGeneratedDeviceCode(compile))
      compile.pinned_roots.emplace(root, reason);
    return;
  }
  if (compile.is_nvcc() && !command.has_device_code) return;
  if (!compile.is_nvcc() || hints.takes_source_names) return StabilizeInternalNames(compile);
  if (!root.empty()) compile.pinned_roots.emplace(root, reason);
}

// Pins the roots of a call that runs as given where no search of its outputs could be trusted.
void PinWhatCannotBeSearched(const CommandPaths& command, Action& action) {
  if (action.kind == Action::Kind::kCompile && command.has_response_file)
    PinAllBut({}, "a response file may have flags that record its paths", action);
  if (action.kind == Action::Kind::kLink && action.is_gpu_compiler())
    PinAllBut({RootName(RootKind::kGenerated, 1)}, "the GPU code may be compressed", action);
  for (const auto& [name, root] : action.paths.roots()) {
    if (!NeedsNoQuoting(root.folder + root.real))
      action.pinned_roots.emplace(name, "an output may hold its name with escapes");
  }
}

void RelocateCompile(const RootHints& hints, const CommandPaths& command, RecordingFileSystem& fs,
                     Action& compile) {
  // This code gets no prefix map, so that the first folder gets the bytes of a plain compile.
  const bool is_taken_as_it_is = IsGeneratedDeviceCode(compile);
  std::string flag = command.flag_that_hides_paths;
  if (flag.empty() && command.has_device_line_info && !is_taken_as_it_is &&
      !CanMapLineTables(compile, command, fs))
    flag = "-lineinfo";
  if (!flag.empty()) {
    PinAllBut({}, flag + " records its paths", compile);
  } else if (hints.takes_prefix_maps && !is_taken_as_it_is) {
    ChooseMappedRoots(command, compile);
  }
  if (compile.is_gpu_compiler()) RelocateGpuCompile(hints, command, compile);
}

}  // namespace

bool IsGeneratedDeviceCode(const Action& action) {
  return IsGeneratedRoot(action.paths.RootOf(action.source)) && MakesOnlyDeviceCode(action);
}

void Relocate(const std::vector<Action*>& actions, const RootHints& hints,
              const ProbeContext& context) {
  if (std::ranges::any_of(actions, [](const Action* action) {
        return (action->kind == Action::Kind::kCompile || action->as_given) &&
               action->tool == Action::Tool::kOther;
      }))
    return;
  RootFinder finder(hints, context);
  finder.AddCommands(actions);
  for (Action* action : actions) {
    action->paths = finder.paths();
    if (action->kind == Action::Kind::kLink && !action->for_launcher) LeaveRunPathsOpen(*action);
    const CommandPaths command(*action);
    PinByArguments(command, *action);
    if (action->as_given) PinWhatCannotBeSearched(command, *action);
    if (action->kind == Action::Kind::kCompile)
      RelocateCompile(hints, command, context.fs, *action);
  }
}

void RelocateProbe(Action& probe, const ProbeContext& context) {
  if (probe.kind != Action::Kind::kProbe || !probe.outputs.empty() || !probe.directory.empty())
    return;
  RootFinder finder({}, context);
  if (!finder.AddInstalled(probe.argv[0].text)) return;
  probe.paths = finder.paths();
  PinByArguments(CommandPaths(probe), probe);
}

void InheritRoots(Action& make, const Action& compile) {
  std::string text = Join(Assignments(make.environment), " ") + " " + make.files.begin()->second;
  for (const Arg& arg : make.argv) text += " " + arg.text;
  for (const auto& [name, root] : compile.paths.roots()) {
    if (!compile.paths.Names(text, name)) continue;
    make.paths.Add(name, root.folder, root.real);
    if (compile.Maps(name)) make.mapped_roots.insert(name);
  }
  PinAllBut(make.mapped_roots, "the header holds its paths", make);
  // clang checks a header's files at their own paths. g++ knows them by their contents.
  if (make.tool == Action::Tool::kClang) PinAllBut({}, "clang checks the header's paths", make);
}

}  // namespace opkiln
