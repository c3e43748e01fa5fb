#include "daemon/exec/wrapper_scripts.h"

#include <algorithm>

#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/environment.h"

namespace opkiln {
namespace {

bool MayReadArguments(std::string_view line) {
  for (size_t at = 0; (at = line.find('$', at)) != std::string_view::npos;) {
    const size_t name = line.find_first_not_of('{', ++at);
    if (name < line.size() && std::string_view("@*#!123456789").contains(line[name])) return true;
  }
  // "for word; do" goes through the arguments, and a sourced file or `eval` may.
  return std::ranges::any_of(Split(line, " \t;&|()"), [](std::string_view word) {
    return MatchesAny("for select getopts eval source . *BASH_ARGV", word);
  });
}

}  // namespace

bool OnlyPassesArgumentsOn(std::string_view script) {
  const std::string joined = Replaced(script, "\\\n", " ");
  const std::vector<std::string_view> lines = Split(joined, "\n");
  const auto is_shell = [](std::string_view word) {
    return MatchesAny("sh bash dash", BaseName(word));
  };
  if (lines.empty() || std::ranges::none_of(Split(lines[0], "! \t"), is_shell)) return false;
  return std::ranges::none_of(lines, [](std::string_view line) {
    line = Trim(line);
    // In a pipeline or in the background, `exec` does not end the script.
    const bool hands_over = line.starts_with("exec ") && line.ends_with(" \"$@\"") &&
                            line.find_first_of(";&|") == std::string_view::npos;
    if (hands_over) line.remove_suffix(std::string_view("\"$@\"").size());
    return !line.starts_with('#') &&
           (line == "(" || line.ends_with(" (") || MayReadArguments(line));
  });
}

bool MayActOnArguments(const std::string& program) {
  constexpr size_t kMaxBytes = 64 << 10;
  return IsScript(program) && !OnlyPassesArgumentsOn(ReadFile(program, kMaxBytes).value_or(""));
}

}  // namespace opkiln
