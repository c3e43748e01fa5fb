#include "daemon/paths/output_search.h"

#include <algorithm>
#include <cctype>

#include "common/base/files.h"
#include "daemon/action/run.h"
#include "daemon/inputs/disk.h"
#include "daemon/paths/command_paths.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/object_file.h"
#include "daemon/paths/roots.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

// A larger output of a launcher call is not read into memory, and serves one folder.
constexpr int64_t kMaxSearchedBytes = 256 << 20;

// A linker that embeds a file names the symbols after its path, spelled in this way.
std::string AsSymbolName(std::string folder) {
  std::ranges::replace_if(folder, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return "_binary_" + folder;
}

class OutputSearch {
 public:
  explicit OutputSearch(const Action& action) : action_(action) {}

  void Search(const std::string& path) {
    if (action_.as_given && Look(path).identity.size > kMaxSearchedBytes)
      return Suspect({}, "an output is too large to search for its paths");
    Result<std::string> output = ReadFile(path);
    findings.is_whole = findings.is_whole && output;
    if (!output) return;
    FindRootsIn(*output, "the output of " + action_.label + " holds its path");
    if (action_.as_given && !output->contains('\0')) {
      // Assembly has no sections that would show it.
      findings.has_debug_info |= CommandPaths(action_).has_debug_info;
    } else if (!MakesOnlyDeviceCode(action_) &&
               (action_.as_given || action_.kind == Action::Kind::kCompile)) {
      SearchObject(ObjectFile::Of(*std::move(output)));
    }
  }

  // A file outside the roots is written at the same path for each folder. That is right only if an
  // argument gave that path, and not if a tool came to it from a root.
  void CheckPlace(const std::string& path) {
    const auto gives_it = [&](const std::string& text) { return text.ends_with(path); };
    if (action_.paths.RootOf(path).empty() &&
        std::ranges::none_of(action_.argv, gives_it, &Arg::text))
      Suspect({}, "it writes " + path);
  }

  OutputFindings findings;

 private:
  void SearchObject(const ObjectFile& object) {
    findings.has_debug_info |= object.has_debug_info;
    FindRootsIn(object.unpacked, "the object's debug information holds its path");
    if (object.is_opaque)
      Suspect({}, "an output for -flto, or in another format than ELF, may hold its paths");
    if (!object.has_unreadable_section) return;
    // An op's maps do not match the working folder itself.
    RootNames spared = action_.mapped_roots;
    if (!action_.for_launcher) spared.erase(action_.paths.RootOf(action_.directory));
    Suspect(spared, "its debug information is compressed");
  }

  void FindRootsIn(std::string_view text, const std::string& reason) {
    const auto is_in_symbol = [&](const std::string& folder) {
      return text.contains(AsSymbolName(folder));
    };
    for (const auto& [name, root] : action_.paths.roots()) {
      if (IsGeneratedRoot(name) && IsGeneratedDeviceCode(action_)) continue;
      if (root.IsMentionedIn(text) ||
          (action_.as_given && std::ranges::any_of(root.spellings(), is_in_symbol)))
        findings.held.emplace(name, reason);
    }
  }

  void Suspect(const RootNames& spared, const std::string& reason) {
    for (const auto& [name, root] : action_.paths.roots()) {
      if (!spared.contains(name)) findings.unknown.emplace(name, reason);
    }
  }

  const Action& action_;
};

}  // namespace

OutputFindings SearchOutputs(const Action& action, const records::Run& run, const Blobs& blobs) {
  std::vector<records::Blob> outputs = OutputsOf(run);
  // A rewritten call's dependency file is rewritten for each folder too. A precompiled header holds
  // its builder's paths, and each compile that uses it maps them.
  if (!action.as_given)
    outputs.resize(run.has_output() && action.kind != Action::Kind::kHeader ? 1 : 0);
  OutputSearch search(action);
  for (const records::Blob& blob : outputs) search.Search(blobs.PathOf(blob));
  for (const records::FileEffect& effect : run.effects()) search.CheckPlace(effect.path());
  return std::move(search.findings);
}

}  // namespace opkiln
