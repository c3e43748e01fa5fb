#include "daemon/paths/compiler_relocator.h"

#include <algorithm>

#include "common/base/files.h"
#include "daemon/paths/file_macro.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/line_tables.h"
#include "daemon/paths/object_file.h"
#include "daemon/paths/prefix_maps.h"
#include "daemon/paths/roots.h"
#include "daemon/store/layout.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

// Returns the roots whose real paths a debugger needs. If the source is the user's own, those are
// all mapped roots except a build tool's temporary ones. Otherwise there are none.
RootNames RootsForDebugger(const Action& compile) {
  const std::string of_source = compile.paths.RootOf(compile.source);
  if (!of_source.empty() && !IsOwnRoot(of_source) && !IsGeneratedRoot(of_source)) return {};
  RootNames roots = compile.mapped_roots;
  std::erase_if(roots, IsTemporaryRoot);
  return roots;
}

// Whether __FILE__ gives the root's folder where opkiln does not map it. It does not after the
// command's own prefix map, or where the command has only relative paths.
bool ShowsInFileMacro(const Action& compile, const CommandPaths& command, const std::string& root) {
  const std::string& folder = compile.paths.roots().at(root).folder;
  const auto covers = [&](const std::string& prefix) { return (folder + "/").starts_with(prefix); };
  const auto names = [&](const std::string& path) { return compile.paths.Names(path, root); };
  return std::ranges::none_of(command.macro_prefixes, covers) &&
         (names(command.source) || std::ranges::any_of(command.include_dirs, names) ||
          std::ranges::any_of(command.others, names));
}

void PinRootsExcept(const RootNames& spared, const std::string& reason, const Action& action,
                    records::Run& run) {
  for (const auto& [name, root] : action.paths.roots()) {
    if (!spared.contains(name)) PinRoot(run, name, reason);
  }
}

void PinRootsNamedIn(std::string_view text, const std::string& reason, const Action& action,
                     records::Run& run) {
  for (const auto& [name, root] : action.paths.roots()) {
    if (root.IsMentionedIn(text) && !(IsGeneratedRoot(name) && IsGeneratedDeviceCode(action)))
      PinRoot(run, name, reason);
  }
}

std::vector<records::Blob> OutputsToSearch(const Action& action, const records::Run& run) {
  std::vector<records::Blob> outputs = OutputsOf(run);
  if (action.as_given) return outputs;
  // A dependency file is rewritten for each folder. A precompiled header holds its builder's paths,
  // and each compile that uses it maps them.
  outputs.resize(run.has_output() && action.kind != Action::Kind::kHeader ? 1 : 0);
  return outputs;
}

// Pins the roots whose folders an output holds or may hold. Returns whether it has debug
// information.
bool PinRootsInOutput(const Action& action, const std::string& output, records::Run& run) {
  PinRootsNamedIn(output, "the output of " + action.label + " holds its path", action, run);
  const bool is_text = action.as_given && !output.contains('\0');
  if (is_text || MakesOnlyDeviceCode(action) ||
      (action.kind != Action::Kind::kCompile && !action.as_given))
    return false;
  const ObjectFile object = ObjectFile::Of(output);
  PinRootsNamedIn(object.unpacked, "the object's debug information holds its path", action, run);
  if (object.is_for_lto)
    PinRootsExcept({}, "an output in a compiler's own format may hold its paths", action, run);
  if (object.has_unreadable_section) {
    // An op's maps do not match the working folder itself.
    RootNames spared = action.mapped_roots;
    if (!action.for_launcher) spared.erase(action.paths.RootOf(action.directory));
    PinRootsExcept(spared, "its debug information is compressed", action, run);
  }
  return object.has_debug_info;
}

// A file outside the roots is written at the same path for each folder. That is right only if an
// argument gave that path, and not if a tool came to it from a root.
void PinByEffects(const Action& action, records::Run& run) {
  for (const records::FileEffect& effect : run.effects()) {
    const auto gives_it = [&](const std::string& text) { return text.ends_with(effect.path()); };
    if (action.paths.RootOf(effect.path()).empty() &&
        std::ranges::none_of(action.argv, gives_it, &Arg::text))
      PinRootsExcept({}, "it writes " + effect.path(), action, run);
  }
}

// Pins the roots that a compile's code or debugger can see, and returns those that are mapped.
RootNames PinVisibleRoots(const Action& compile, const Strings& users, bool has_debug_info,
                          records::Run& run) {
  RootNames real_roots;
  const CommandPaths command(compile);
  for (const std::string& root : RootsReachedBy(users, compile)) {
    const bool is_mapped = compile.mapped_roots.contains(root);
    if (is_mapped) real_roots.insert(root);
    if (is_mapped || ShowsInFileMacro(compile, command, root))
      PinRoot(run, root, users[0] + " uses __FILE__ or source_location", is_mapped);
  }
  for (const std::string& root : has_debug_info ? RootsForDebugger(compile) : RootNames()) {
    real_roots.insert(root);
    PinRoot(run, root, "a debugger needs the path of its sources", /*keeps_real_paths=*/true);
  }
  return real_roots;
}

}  // namespace

RootNames CompilerRelocator::GuessRealRoots(const Action& action, const records::Run* last) {
  if (action.kind != Action::Kind::kCompile) return {};
  RootNames roots;
  if (last == nullptr) {
    const CommandPaths command(action);
    if (command.has_debug_info) roots = RootsForDebugger(action);
    roots.merge(RootsReachedBy(FindUsersOfFileMacro(action, command), action));
  } else {
    for (const records::PinnedRoot& pinned : last->pinned_roots()) {
      if (pinned.keeps_real_paths()) roots.insert(pinned.root());
    }
  }
  std::erase_if(roots,
                [&](const std::string& root) { return !action.mapped_roots.contains(root); });
  return roots;
}

Action CompilerRelocator::WithPrefixMaps(Action command, const std::string& scratch) const {
  return opkiln::WithPrefixMaps(std::move(command), scratch);
}

Result<> CompilerRelocator::RestoreRealPaths(const Action& command, ProcessResult& process) const {
  return opkiln::RestoreRealPaths(command, process);
}

RootNames CompilerRelocator::Examine(const Action& action, const Environment& environment,
                                     ActionResult& result) {
  if (action.paths.empty()) return {};
  records::Run& run = result.run;
  const auto manifest = store_.index().Get<records::Manifest>(run.manifest());
  const InputScanner::Findings findings =
      scanner_.Scan(action, run, manifest.value_or(records::Manifest()), environment);
  if (result.changed.empty()) result.changed = findings.changed;
  // The first reason for a root is the one that is shown, and those from the outputs say least.
  records::Run by_outputs;
  bool is_whole = manifest && result.untracked.empty();
  bool has_debug_info = false;
  for (const records::Blob& blob : OutputsToSearch(action, run)) {
    const Result<std::string> output = ReadFile(store_.blobs().PathOf(blob));
    is_whole = is_whole && output;
    has_debug_info |= output && PinRootsInOutput(action, *output, by_outputs);
  }

  RootNames real_roots = action.real_roots;
  if (action.kind == Action::Kind::kCompile) {
    RootNames needed = PinVisibleRoots(action, findings.users_of_file_macro, has_debug_info, run);
    if (CommandPaths(action).has_device_line_info && !IsGeneratedDeviceCode(action)) {
      const std::string root = action.paths.RootOf(action.source);
      if (findings.has_quoted_line_marker && action.mapped_roots.contains(root)) {
        needed.insert(root);
        PinRoot(run, root, "a raw string may hold a line marker", /*keeps_real_paths=*/true);
      }
      if (!MapsLineTables(action, store_.folder()))
        PinRootsExcept({}, "-lineinfo records its paths", action, run);
    }
    // A command that ended early has not shown all that it needs.
    if (is_whole && run.has_output()) real_roots.clear();
    real_roots.merge(needed);
  }
  for (const auto& [root, reason] : action.pinned_roots) PinRoot(run, root, reason);
  for (const auto& [root, reason] : findings.pinned_roots) PinRoot(run, root, reason);
  for (const std::string& root : action.real_roots)
    PinRoot(run, root, "it was compiled with its real paths");
  // Nothing was read from the empty folder, and each node may have it in another place.
  const auto is_empty_folder = [&](const records::PinnedRoot& pinned) {
    return action.paths.roots().at(pinned.root()).folder == EmptyFolder(store_.folder());
  };
  auto& pinned = *run.mutable_pinned_roots();
  pinned.erase(std::remove_if(pinned.begin(), pinned.end(), is_empty_folder), pinned.end());
  if (!is_whole) PinRootsExcept({}, "its inputs are not all known", action, run);
  for (const records::PinnedRoot& held : by_outputs.pinned_roots())
    PinRoot(run, held.root(), held.reason());
  PinByEffects(action, run);
  return real_roots;
}

}  // namespace opkiln
