#include "daemon/action/run.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/base/files.h"

namespace opkiln {

Strings ManifestsOf(const records::Run& run) {
  Strings ids = {run.manifest()};
  Append(ids, run.more_manifests());
  return ids;
}

std::vector<records::Blob> OutputsOf(const records::Run& run) {
  std::vector<records::Blob> outputs;
  if (run.has_output()) outputs.push_back(run.output());
  outputs.insert(outputs.end(), run.more_outputs().begin(), run.more_outputs().end());
  return outputs;
}

void MergeInputs(const records::Run& from, records::Run& into) {
  for (const std::string& id : ManifestsOf(from)) {
    if (id != into.manifest() && !std::ranges::contains(into.more_manifests(), id))
      into.add_more_manifests(id);
  }
  for (const records::Search& search : from.searches()) {
    const auto same = [&](const records::Search& other) {
      return other.variable() == search.variable() && other.name() == search.name() &&
             std::ranges::equal(other.matches(), search.matches());
    };
    if (std::ranges::none_of(into.searches(), same)) *into.add_searches() = search;
  }
  Merge(from.environment(), *into.mutable_environment());
}

void Merge(const records::EnvironmentUse& from, records::EnvironmentUse& into) {
  std::set<std::string> known;
  for (const records::Tool& tool : into.tools()) known.insert(tool.digest());
  for (const records::Tool& tool : from.tools()) {
    if (known.insert(tool.digest()).second) *into.add_tools() = tool;
  }
  for (const records::Variable& variable : from.variables()) {
    if (std::ranges::find(into.variables(), variable.name(), &records::Variable::name) ==
        into.variables().end())
      *into.add_variables() = variable;
  }
  std::sort(into.mutable_variables()->pointer_begin(), into.mutable_variables()->pointer_end(),
            [](const auto* a, const auto* b) { return a->name() < b->name(); });
  if (!from.cpu().empty()) into.set_cpu(from.cpu());
}

void PinRoot(records::Run& run, const std::string& root, const std::string& reason,
             bool keeps_real_paths) {
  if (std::ranges::find(run.pinned_roots(), root, &records::PinnedRoot::root) !=
      run.pinned_roots().end())
    return;
  records::PinnedRoot& pinned = *run.add_pinned_roots();
  pinned.set_root(root);
  pinned.set_reason(reason);
  pinned.set_keeps_real_paths(keeps_real_paths);
}

std::string PinnedElsewhere(const records::Run& run, const PathMap& paths) {
  if (run.pinned_roots().empty()) return "";
  const PathMap own(run.roots());
  for (const records::PinnedRoot& pinned : run.pinned_roots()) {
    const auto was = own.roots().find(pinned.root());
    const auto is = paths.roots().find(pinned.root());
    if (was == own.roots().end() || (is != paths.roots().end() && is->second == was->second))
      continue;
    return "the build in " + was->second.folder + " serves no other folder, because " +
           pinned.reason();
  }
  return "";
}

std::string RealPathOf(const records::Entry& entry) {
  if (!entry.real_path().empty()) return entry.real_path();
  return Absolute(std::filesystem::path(entry.path()).lexically_normal().native(), "/");
}

}  // namespace opkiln
