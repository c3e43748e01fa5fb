#include "daemon/paths/input_scanner.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <set>

#include "common/base/fd.h"
#include "common/base/files.h"
#include "daemon/action/run.h"
#include "daemon/paths/file_macro.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/line_tables.h"

namespace opkiln {
namespace {

constexpr size_t kMaxRemembered = 100'000;
// A larger program is a compiler proper, which gets its folders from its driver.
constexpr off_t kMaxProgramBytes = 4 << 20;

// A text that would lead a command into a root by another way than its arguments.
struct Tie {
  enum class Form : uint8_t {
    kFolder,
    kFromSearchedFolder,  // "project/", as in an #include, where /home/u is searched.
    kFromVariable,        // "/project", as in a script's "$HOME/project".
  };

  bool IsIn(std::string_view contents) const {
    if (form == Form::kFolder) return MentionsFolder(contents, text);
    if (form == Form::kFromVariable) return contents.starts_with("#!") && contents.contains(text);
    for (size_t at = 0; (at = contents.find(text, at)) != std::string_view::npos; ++at) {
      const std::string_view before = contents.substr(0, at);
      if (before.empty() || before.ends_with("./") ||
          (!IsNameCharacter(before.back()) && before.back() != '/'))
        return true;
    }
    return false;
  }

  std::string root;
  std::string text;
  Form form;
};

// Returns the way from `above` down to the folder, with a slash at the start, or an empty string.
std::string WayDown(std::string_view above, std::string_view folder) {
  if (above == folder || !above.starts_with('/') || !IsWithin(folder, above)) return "";
  return std::string(folder.substr(above == "/" ? 0 : above.size()));
}

std::vector<Tie> TiesOf(const Action& action, const records::Run& run,
                        const records::Manifest& manifest, const Environment& environment) {
  // A compiler looks at each include folder, and searches the folder of each file that it reads.
  std::set<std::string> searched;
  for (const records::Entry& entry : manifest.entries()) {
    if (entry.use() == records::USE_STAT && entry.kind() == records::KIND_FOLDER)
      searched.insert(RealPathOf(entry));
    if (IsReadFile(entry)) searched.emplace(DirName(entry.path()));
  }
  std::vector<Tie> ties;
  for (const auto& [name, root] : action.paths.roots()) {
    if (action.pinned_roots.contains(name)) continue;
    for (const std::string& folder : root.spellings()) {
      ties.push_back({name, folder, Tie::Form::kFolder});
      for (const std::string& above : searched) {
        if (const std::string way = WayDown(above, folder); !way.empty())
          ties.push_back({name, way.substr(1) + "/", Tie::Form::kFromSearchedFolder});
      }
      for (const records::Variable& variable : run.environment().variables()) {
        if (std::string way = WayDown(Get(environment, variable.name()), folder); !way.empty())
          ties.push_back({name, std::move(way), Tie::Form::kFromVariable});
      }
    }
  }
  return ties;
}

// Returns nullopt for machine code that need not be searched.
std::optional<std::string> ContentsToSearch(const std::string& path, bool is_link) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string head(8, '\0');
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0 || pread(file.get(), head.data(), head.size(), 0) < 0)
    return errno == EACCES ? std::nullopt : std::optional("");
  const bool is_code = head.starts_with(ELFMAG) || head == "!<arch>\n";
  const bool is_library = BaseName(path).contains(".so") || path.ends_with(".a");
  if (is_code && (info.st_size > kMaxProgramBytes || (is_link && is_library))) return std::nullopt;
  return ReadAll(file.get()).value_or("");
}

// A tool that resolves "/a/build/../include" reads "/a/include", which lies under no root and would
// not move. Pins each root that was left in such a way.
void PinResolvedEscapes(const PathMap& paths, const records::Manifest& manifest,
                        InputScanner::Findings& findings) {
  std::set<std::string_view> fixed;
  for (const records::Entry& entry : manifest.entries()) {
    const auto leads_to = [&](const auto& root) {
      return IsWithin(root.second.real, entry.path()) || IsWithin(root.second.folder, entry.path());
    };
    if (paths.RootOf(entry.path()).empty() && std::ranges::none_of(paths.roots(), leads_to))
      fixed.insert(entry.path());
  }
  for (const records::Entry& entry : manifest.entries()) {
    if (!entry.path().contains("/..") || entry.kind() == records::KIND_ABSENT) continue;
    const std::string root = paths.RootOf(entry.path());
    const std::string real = RealPathOf(entry);
    const auto inner = fixed.lower_bound(real + "/");
    if (!root.empty() && paths.RootOf(real).empty() &&
        (fixed.contains(real) || (inner != fixed.end() && IsWithin(*inner, real))))
      findings.pinned_roots.emplace(root, "a tool resolved " + entry.path());
  }
}

}  // namespace

InputScanner::Findings InputScanner::Scan(const Action& action, const records::Run& run,
                                          const records::Manifest& manifest,
                                          const Environment& environment) {
  Findings findings{.users_of_file_macro = InlineUsersOfFileMacro(action)};
  PinResolvedEscapes(action.paths, manifest, findings);
  const std::vector<Tie> ties = TiesOf(action, run, manifest, environment);
  const auto search_text = [&](std::string_view text, const std::string& description) {
    for (const Tie& tie : ties) {
      if (tie.IsIn(text)) findings.pinned_roots.emplace(tie.root, description + " names it");
    }
  };
  for (const records::Variable& variable : run.environment().variables())
    search_text(Get(environment, variable.name()), "the variable " + variable.name());
  // The text of a precompiled header, and the arguments, are in the key with their roots by name.
  for (const auto& [name, text] : action.files)
    search_text(action.kind == Action::Kind::kHeader ? action.paths.Abstract(text) : text, name);
  for (const Arg& arg : action.argv) {
    if (!arg.in_scratch()) search_text(action.paths.Abstract(arg.text), "an argument");
  }

  Hasher hasher;
  for (const Tie& tie : ties) hasher.Field(std::to_string(static_cast<int>(tie.form)), tie.text);
  const Digest of_ties = hasher.Finish();
  std::set<std::string_view> tools;
  for (const records::Tool& tool : run.environment().tools()) tools.insert(tool.path());
  const bool is_link = action.kind == Action::Kind::kLink;
  for (const records::Entry& entry : manifest.entries()) {
    const std::string& path = entry.path();
    if (!IsReadFile(entry)) continue;
    const bool is_code = !is_link && !tools.contains(path) && !IsVendorHeader(path, action.paths);
    if (!is_code && IsOfTheDistribution(RealPathOf(entry))) continue;
    const Digest key = Hasher().Add(of_ties.bytes()).Add(entry.content()).Finish();
    std::optional<Found> found;
    if (const Lock lock(mutex_); found_.contains(key)) found = found_[key];
    if (!found) {
      const std::optional<std::string> contents = ContentsToSearch(path, is_link);
      if (!contents) continue;
      if (Digest::Of(*contents).bytes() != entry.content()) {
        findings.changed = path;
        continue;
      }
      found = {.uses_file_macro = UsesFileMacro(*contents),
               .has_quoted_line_marker = HasLineMarkerInRawString(*contents)};
      for (size_t i = 0; i < ties.size(); ++i) {
        if (ties[i].IsIn(*contents)) found->ties.push_back(i);
      }
      const Lock lock(mutex_);
      if (found_.size() == kMaxRemembered) found_.clear();
      found_[key] = *found;
    }
    if (is_code && found->uses_file_macro) findings.users_of_file_macro.push_back(path);
    findings.has_quoted_line_marker |= is_code && found->has_quoted_line_marker;
    for (const size_t tie : found->ties)
      findings.pinned_roots.emplace(ties[tie].root, path + " names it");
  }
  return findings;
}

}  // namespace opkiln
