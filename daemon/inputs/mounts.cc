#include "daemon/inputs/mounts.h"

#include <algorithm>
#include <array>
#include <map>

#include "common/base/files.h"

namespace opkiln {
namespace {

// This is deeper than real tables go. It ends the walk in a table whose parents form a cycle.
constexpr int kMaxDepth = 64;
// Past this many differing mount points, two views count as differing at the root.
constexpr size_t kMaxComparedPoints = 1024;

// The kernel writes a space, a tab, a line end and a backslash as \ooo.
std::string Unescape(std::string_view field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    const auto code = field[i] == '\\' && i + 3 < field.size()
                          ? ParseInteger<uint8_t>(field.substr(i + 1, 3), 8)
                          : std::nullopt;
    text += code ? static_cast<char>(*code) : field[i];
    if (code) i += 3;
  }
  return text;
}

}  // namespace

MountTable::MountTable(std::string_view mountinfo) {
  std::set<std::string_view> ids;
  for (const auto line : Split(mountinfo, "\n")) {
    const auto fields = Split(line, " ");
    if (fields.size() < 5 || !fields[4].starts_with('/')) continue;
    const std::string_view type = After(line, " - ");
    mounts_.push_back({std::string(fields[0]), std::string(fields[1]), std::string(fields[2]),
                       Unescape(fields[3]), Unescape(fields[4]),
                       std::string(type.substr(0, type.find(' ')))});
    points_.insert(mounts_.back().point);
    ids.insert(fields[0]);
  }
  for (Mount& mount : mounts_) {
    if (mount.parent == mount.id || !ids.contains(mount.parent)) mount.parent.clear();
  }
}

bool IsImageType(std::string_view type) {
  return type.contains("squash") || type.contains("erofs") ||
         std::ranges::contains(Split("iso9660 udf cramfs romfs", " "), type);
}

Strings MountTable::ImagePoints() const {
  Strings points;
  for (const Mount& mount : mounts_) {
    if (IsImageType(mount.type)) points.push_back(mount.point);
  }
  return points;
}

Strings MountTable::PointsNotInBoth(const MountTable& other, bool compare_ids) const {
  using Key = std::array<std::string_view, 4>;
  std::map<Key, int> balance;
  for (const auto& [table, weight] : {std::pair(this, 1), std::pair(&other, -1)}) {
    for (const Mount& mount : table->mounts_) {
      const std::string_view id = compare_ids ? std::string_view(mount.id) : "";
      balance[{mount.point, mount.device, mount.root, id}] += weight;
    }
  }
  Strings points;
  for (const auto& [key, count] : balance) {
    if (count != 0 && (points.empty() || points.back() != key[0])) points.emplace_back(key[0]);
  }
  return points;
}

Strings MountTable::ChangedPoints(const MountTable& other) const {
  return PointsNotInBoth(other, /*compare_ids=*/true);
}

Strings MountTable::DifferingPoints(const MountTable& other) const {
  Strings points = PointsNotInBoth(other, /*compare_ids=*/false);
  if (points.size() > kMaxComparedPoints) return {"/"};
  std::erase_if(points, [&](const auto& point) { return Locate(point) == other.Locate(point); });
  return points;
}

const MountTable::Mount* MountTable::MountAt(std::string_view path) const {
  // Of a mount's children on the way, the one nearest the root hides the rest.
  const Mount* current = nullptr;
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const std::string_view id = current == nullptr ? std::string_view() : current->id;
    const Mount* next = nullptr;
    for (const Mount& mount : mounts_) {
      if (mount.parent == id && IsWithin(path, mount.point) &&
          (next == nullptr || mount.point.size() <= next->point.size())) {
        next = &mount;
      }
    }
    if (next == nullptr) break;
    current = next;
  }
  return current;
}

std::pair<std::string, std::string> MountTable::TypeAndRootAt(std::string_view path) const {
  const Mount* mount = MountAt(path);
  if (mount == nullptr) return {};
  return {mount->type, mount->root};
}

std::string MountTable::Locate(std::string_view path) const {
  const Mount* current = MountAt(path);
  if (current == nullptr) return std::string(path);
  return current->device +
         Absolute("./" + std::string(path.substr(current->point.size())), current->root);
}

}  // namespace opkiln
