#include "daemon/paths/file_macro.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "common/base/files.h"
#include "daemon/inputs/vendor_folders.h"
#include "daemon/paths/folders.h"
#include "daemon/toolchain/compile_command.h"

namespace opkiln {
namespace {

constexpr size_t kMaxFilesFollowed = 1024;
constexpr size_t kMaxFileBytes = 16 << 20;

bool HasAny(std::string_view text, std::string_view words) {
  return std::ranges::any_of(Split(words, " "), [&](std::string_view word) {
    return memmem(text.data(), text.size(), word.data(), word.size()) != nullptr;
  });
}

// Returns the operands of the #include lines, with their opening quote or bracket.
Strings IncludesOf(std::string_view text) {
  Strings operands;
  for (std::string_view line : Split(text, "\n")) {
    if (!Trim(line).starts_with('#')) continue;
    line = Trim(Trim(line).substr(1));
    if (!line.starts_with("include")) continue;
    line = After(line, "include");
    if (line.starts_with('"') || line.starts_with('<'))
      operands.emplace_back(line.substr(0, line.find_first_of("\">", 1)));
  }
  return operands;
}

// Whether code may rely on the path of the compile's generated folder. An installed package's
// headers use it only in messages, and so does any header in code that runs on a GPU alone.
bool SeesGeneratedFolder(const Strings& users, const Action& compile) {
  const auto names_it = [&](const std::string& text) {
    return compile.paths.Names(text, RootName(RootKind::kGenerated, 1));
  };
  const auto may_rely = [&](const std::string& user) {
    const std::string root = compile.paths.RootOf(user);
    return IsGeneratedRoot(root) ||
           (KindOfRoot(root) != RootKind::kSitePackages && !MakesOnlyDeviceCode(compile));
  };
  return std::ranges::any_of(compile.argv, names_it, &Arg::text) &&
         std::ranges::any_of(users, may_rely);
}

}  // namespace

bool UsesFileMacro(std::string_view text) {
  return HasAny(text, "__FILE__ __BASE_FILE__ __builtin_FILE source_location");
}

bool IsVendorHeader(std::string_view path, const PathMap& paths) {
  const std::string root = paths.RootOf(path);
  const std::optional<RootKind> kind = KindOfRoot(root);
  if (IsOwnRoot(root) || IsGeneratedRoot(root) || kind == RootKind::kSourceTree) return false;
  if (kind == RootKind::kPythonInclude || kind == RootKind::kTorch || kind == RootKind::kToolkit)
    return true;
  if (kind == RootKind::kSitePackages || kind == RootKind::kBuildEnv)
    return HasAny(path, "/torch/include/ /include/pybind11/ -packages/nvidia/ /_rocm_sdk_");
  return HasAny(path, "/include/assert.h /include/cuda") || IsInVendorFolder(path);
}

Strings InlineUsersOfFileMacro(const Action& action) {
  Strings users;
  for (const auto& [name, text] : action.files) {
    if (UsesFileMacro(text)) users.emplace_back(BaseName(name));
  }
  if (std::ranges::any_of(action.argv, UsesFileMacro, &Arg::text) ||
      std::ranges::any_of(Assignments(action.environment), UsesFileMacro))
    users.emplace_back("a flag");
  return users;
}

Strings FindUsersOfFileMacro(const Action& compile, const CommandPaths& command) {
  Strings users = InlineUsersOfFileMacro(compile);
  std::set<std::string> seen;
  std::deque<std::pair<std::string, std::string>> pending;  // The folder and the text of each file.
  const auto visit = [&](const std::string& path) {
    if (seen.contains(path)) return true;
    if (IsVendorHeader(path, compile.paths)) return access(path.c_str(), F_OK) == 0;
    Result<std::string> text = ReadFile(path, kMaxFileBytes);
    if (!text) return false;
    seen.insert(path);
    if (UsesFileMacro(*text)) users.push_back(path);
    pending.emplace_back(DirName(path), *std::move(text));
    return true;
  };
  for (const auto& [name, text] : compile.files) pending.emplace_back("", text);
  if (!command.source.empty()) visit(compile.source);
  for (; !pending.empty() && seen.size() < kMaxFilesFollowed; pending.pop_front()) {
    const std::string folder = pending.front().first;
    for (const std::string& operand : IncludesOf(pending.front().second)) {
      const std::string name = operand.substr(1);
      if (operand[0] == '"' && visit(Absolute(name, folder.empty() ? "/" : folder))) continue;
      for (const std::string& include_dir : command.include_dirs) {
        if (visit(Absolute(name, Absolute(include_dir, compile.directory)))) break;
      }
    }
  }
  return users;
}

RootNames RootsReachedBy(const Strings& users, const Action& compile) {
  if (users.empty()) return {};
  // A macro gives the path of the file that uses it, which may be any of the user's own.
  RootNames roots = {compile.paths.RootOf(compile.source)};
  for (const std::string& user : users) roots.insert(compile.paths.RootOf(user));
  // A Python extension outlives the build tool's folders, so it cannot rely on their paths.
  const bool is_extension = compile.paths.roots().contains(RootName(RootKind::kPythonInclude, 1));
  if (!is_extension || !IsTemporaryRoot(compile.paths.RootOf(compile.source))) {
    for (const auto& [name, root] : compile.paths.roots()) {
      if (IsOwnRoot(name) || KindOfRoot(name) == RootKind::kSourceTree) roots.insert(name);
    }
  }
  if (const std::string generated = RootName(RootKind::kGenerated, 1);
      SeesGeneratedFolder(users, compile)) {
    roots.insert(generated);
  } else {
    roots.erase(generated);
  }
  std::erase_if(roots, [&](const std::string& name) {
    return name.empty() || (is_extension && IsTemporaryRoot(name));
  });
  return roots;
}

}  // namespace opkiln
