#include "daemon/paths/compiler_relocator.h"

#include <algorithm>

#include "common/base/files.h"
#include "daemon/paths/file_macro.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/line_tables.h"
#include "daemon/paths/output_search.h"
#include "daemon/paths/prefix_maps.h"
#include "daemon/paths/roots.h"
#include "daemon/store/layout.h"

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
  const OutputFindings outputs = SearchOutputs(action, run, store_.blobs());
  const bool is_whole = manifest && outputs.is_whole && result.untracked.empty();

  RootNames real_roots = action.real_roots;
  if (action.kind == Action::Kind::kCompile) {
    RootNames needed =
        PinVisibleRoots(action, findings.users_of_file_macro, outputs.has_debug_info, run);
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
  for (const auto& [root, reason] : outputs.unknown) PinRoot(run, root, reason);
  // Nothing was read from the empty folder, and each node may have it in another place.
  const auto is_empty_folder = [&](const records::PinnedRoot& pinned) {
    return action.paths.roots().at(pinned.root()).folder == EmptyFolder(store_.folder());
  };
  auto& pinned = *run.mutable_pinned_roots();
  pinned.erase(std::remove_if(pinned.begin(), pinned.end(), is_empty_folder), pinned.end());
  if (!is_whole) PinRootsExcept({}, "its inputs are not all known", action, run);
  for (const auto& [root, reason] : outputs.held) PinRoot(run, root, reason);
  return real_roots;
}

}  // namespace opkiln
