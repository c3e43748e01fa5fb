#include "daemon/inputs/twin_headers.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "common/base/files.h"
#include "daemon/action/run.h"
#include "daemon/inputs/vendor_folders.h"

namespace opkiln {

std::string RelationOfTwins(const std::vector<FileIdentity>& twins) {
  std::map<int64_t, size_t> times;
  std::map<std::pair<uint64_t, uint64_t>, size_t> files;
  std::string relation;
  for (size_t i = 0; i < twins.size(); ++i) {
    const FileIdentity& twin = twins[i];
    relation += fmt::format(
        "{},{} ", times.try_emplace(twin.modified_ns / FileIdentity::kSecond, i).first->second,
        files.try_emplace({twin.device, twin.inode}, i).first->second);
  }
  return relation;
}

std::vector<records::Entry> FindTwins(const std::vector<FileTree::Observation>& inputs) {
  std::unordered_map<std::string_view, std::vector<const FileTree::Observation*>> by_contents;
  for (const FileTree::Observation& input : inputs) {
    if (IsReadFile(input.entry)) by_contents[input.entry.content()].push_back(&input);
  }
  std::vector<records::Entry> entries;
  for (const auto& [contents, group] : by_contents) {
    if (group.size() == 1) continue;
    const records::Entry& first = group[0]->entry;
    const auto is_first = [&](const auto* twin) {
      return RealPathOf(twin->entry) == RealPathOf(first);
    };
    const auto is_vendors = [](const auto* twin) { return IsInVendorFolder(twin->entry.path()); };
    if (std::ranges::all_of(group, is_first) || std::ranges::all_of(group, is_vendors)) continue;
    const std::string text = ReadFile(first.path()).value_or("");
    if (!text.contains("ragma") || !text.contains("once")) continue;
    Strings paths;
    std::vector<FileIdentity> identities;
    for (const FileTree::Observation* twin : group) {
      paths.push_back(twin->entry.path());
      identities.push_back(twin->identity);
    }
    entries.emplace_back().set_path(Join(paths, kTwinSeparator));
    entries.back().set_use(records::USE_TWINS);
    entries.back().set_content(RelationOfTwins(identities));
  }
  return entries;
}

}  // namespace opkiln
