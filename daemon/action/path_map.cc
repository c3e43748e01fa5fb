#include "daemon/action/path_map.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <ranges>

#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/action/run.h"

namespace opkiln {
namespace {

// These divide the paths in flags, variables and messages, as in "-Wl,-rpath,/a:/b".
constexpr std::string_view kSeparators = " \t\r\n,:;=\"'`()<>[]\033";
// g++ quotes with these in a UTF-8 locale.
constexpr std::string_view kOpeningQuote = "\u2018";
constexpr std::string_view kClosingQuote = "\u2019";

// Whether a path can begin at the slash at `at`. A flag's name may stand ahead of it, as in "-I/a",
// and so may a terminal's colour code.
bool BeginsPath(std::string_view text, size_t at) {
  std::string_view before = text.substr(0, at);
  const auto ends_word = [&] {
    return before.empty() || kSeparators.contains(before.back()) || before.ends_with('@') ||
           before.ends_with('\0') || before.ends_with(kOpeningQuote);
  };
  if (ends_word()) return true;
  while (!before.empty() && IsNameCharacter(before.back())) before.remove_suffix(1);
  if (text[before.size()] == '-' && ends_word()) return true;
  before = before.substr(0, before.find_last_not_of("0123456789;") + 1);
  return before.ends_with("\033[");
}

bool EndsFolder(std::string_view rest) {
  return rest.empty() || rest[0] == '/' || kSeparators.contains(rest[0]) ||
         rest.starts_with(kClosingQuote);
}

// Copies `text`, with each of the folders replaced, and `plain(piece)` for all else.
std::string Rewrite(std::string_view text, const PathMove::Folders& folders, const auto& plain) {
  std::string result;
  size_t copied = 0;
  for (size_t at = 0; (at = text.find('/', at)) != std::string_view::npos;) {
    const PathMove::Folders::value_type* deepest = nullptr;
    for (const auto& candidate : folders) {
      if (text.substr(at).starts_with(candidate.first) &&
          EndsFolder(text.substr(at + candidate.first.size())) &&
          (deepest == nullptr || candidate.first.size() > deepest->first.size())) {
        deepest = &candidate;
      }
    }
    if (deepest == nullptr || (copied > 0 && at == copied) || !BeginsPath(text, at)) {
      ++at;
      continue;
    }
    result.append(plain(text.substr(copied, at - copied))).append(deepest->second);
    copied = at += deepest->first.size();
  }
  return result.append(plain(text.substr(copied)));
}

std::string Rewrite(std::string_view text, const PathMove::Folders& folders) {
  return Rewrite(text, folders, [](std::string_view piece) { return piece; });
}

}  // namespace

std::vector<std::string> PathMap::Root::spellings() const {
  return real == folder ? Strings{folder} : Strings{folder, real};
}

bool PathMap::Root::IsMentionedIn(std::string_view text) const {
  return MentionsFolder(text, folder) || (real != folder && MentionsFolder(text, real));
}

PathMap::PathMap(const Records& roots) {
  const auto is_folder = [](const std::string& path) { return path.size() > 1 && path[0] == '/'; };
  for (const records::Root& root : roots) {
    if (is_folder(root.folder()))
      Add(root.name(), root.folder(), is_folder(root.real_folder()) ? root.real_folder() : "");
  }
}

void PathMap::Add(const std::string& name, const std::string& folder, const std::string& real) {
  roots_[name] = {folder, real.empty() ? folder : real};
}

bool PathMap::HasSameNames(const PathMap& other) const {
  return std::ranges::equal(std::views::keys(roots_), std::views::keys(other.roots_));
}

PathMap::Records PathMap::ToRecords() const {
  Records records;
  for (const auto& [name, root] : roots_) {
    records::Root& record = *records.Add();
    record.set_name(name);
    record.set_folder(root.folder);
    if (root.real != root.folder) record.set_real_folder(root.real);
  }
  return records;
}

std::string PathMap::RootOf(std::string_view path) const {
  std::string_view deepest;
  size_t length = 0;
  for (const auto& [name, root] : roots_) {
    for (const std::string* folder : {&root.folder, &root.real}) {
      if (folder->size() <= length || !IsWithin(path, *folder)) continue;
      deepest = name;
      length = folder->size();
    }
  }
  return std::string(deepest);
}

std::string PathMap::Abstract(std::string_view text) const {
  if (empty()) return std::string(text);
  PathMove::Folders names;
  for (const auto& [name, root] : roots_) names.emplace_back(root.folder, "${" + name + "}");
  return Rewrite(text, names, [](std::string_view piece) { return Replaced(piece, "$", "$$"); });
}

bool PathMap::Names(std::string_view text, const std::string& root) const {
  return Abstract(text).contains("${" + root + "}");
}

PathMove::PathMove(const PathMap& from, const PathMap& to) {
  for (const auto& [name, root] : from.roots()) {
    const auto other = to.roots().find(name);
    const PathMap::Root& there = other == to.roots().end() ? root : other->second;
    Folders spellings = {{root.folder, there.folder}};
    if (root.real != root.folder) spellings.emplace_back(root.real, there.real);
    all_.insert(all_.end(), spellings.begin(), spellings.end());
    if (root != there) moved_.insert(moved_.end(), spellings.begin(), spellings.end());
    real_.emplace_back(root.real, there.real);
    has_symlinks_ = has_symlinks_ || there.real != there.folder;
  }
}

PathMove PathMove::Escaped(std::string (*escape)(std::string_view)) const {
  PathMove escaped = *this;
  for (auto& [from, to] : escaped.all_) {
    from = escape(from);
    to = escape(to);
  }
  return escaped;
}

std::string PathMove::operator()(std::string_view text) const { return Rewrite(text, all_); }
std::string PathMove::Real(std::string_view path) const { return Rewrite(path, real_); }

records::Entry PathMove::operator()(records::Entry entry) const {
  const bool was_reached = entry.kind() != records::KIND_ABSENT && !entry.path().empty() &&
                           entry.use() != records::USE_TWINS;
  if (!entry.real_path().empty() || (has_symlinks_ && was_reached))
    entry.set_real_path(Real(RealPathOf(entry)));
  entry.set_path((*this)(entry.path()));
  return entry;
}

bool PathMove::IsOnTheWay(const records::Entry& entry) const {
  if (entry.use() == records::USE_LIST ||
      (entry.kind() != records::KIND_FOLDER && entry.kind() != records::KIND_LINK))
    return false;
  return std::ranges::any_of(std::views::keys(moved_), [&](const std::string& folder) {
    return IsWithin(folder, entry.path()) &&
           (folder != entry.path() || entry.use() == records::USE_LINK);
  });
}

bool IsNameCharacter(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_' ||
         character == '-' || character == '.';
}

bool MentionsFolder(std::string_view text, std::string_view folder) {
  // A folder such as /src is the end of many other paths.
  const bool is_common = folder.rfind('/') == 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const void* found = memmem(text.data() + at, text.size() - at, folder.data(), folder.size());
    if (found == nullptr) break;
    at = static_cast<const char*>(found) - text.data();
    const size_t end = at + folder.size();
    if ((end == text.size() || !IsNameCharacter(text[end])) && (!is_common || BeginsPath(text, at)))
      return true;
  }
  return false;
}

}  // namespace opkiln
