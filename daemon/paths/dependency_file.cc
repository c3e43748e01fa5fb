#include "daemon/paths/dependency_file.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace opkiln {
namespace {

std::string EscapedForMake(std::string_view path) {
  return Replaced(Replaced(Replaced(path, "$", "$$"), " ", "\\ "), "#", "\\#");
}

std::string EscapedByNvcc(std::string_view path) { return Replaced(path, " ", "\\ "); }

// Splits a rule without line breaks at the spaces that are not escaped.
Strings Words(std::string_view rule) {
  Strings words(1);
  for (const char c : rule) {
    if (c != ' ' || words.back().ends_with('\\')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

// Breaks lines as g++ does after 72 columns, or as clang does after 75.
std::string Wrapped(const Strings& words, bool as_clang) {
  std::string rule;
  size_t column = 0;
  bool in_targets = true;
  for (const std::string& word : words) {
    const size_t colon = in_targets && word.ends_with(':') ? 1 : 0;
    size_t size = word.size() - colon;
    // clang counts a file's name without its escapes.
    if (as_clang && !in_targets)
      size -= std::ranges::count(word, '\\') + (std::ranges::count(word, '$') / 2);
    if (column > 0 && column + size > (as_clang && in_targets ? 73 : 72)) {
      rule += as_clang ? " \\\n " : " \\\n";
      column = as_clang ? (in_targets ? 1 : 2) : 0;
    }
    if (!rule.empty()) {
      rule += ' ';
      ++column;
    }
    rule += word;
    column += size + colon;
    in_targets = in_targets && colon == 0;
  }
  return rule;
}

}  // namespace

std::string MovedDependencies(std::string_view text, const PathMove& move, Action::Tool tool) {
  // nvcc writes each name on a line of its own.
  if (tool == Action::Tool::kNvcc || tool == Action::Tool::kNvccOnGcc)
    return move.Escaped(EscapedByNvcc)(text);
  const std::string moved = Replaced(move.Escaped(EscapedForMake)(text), "\\\n", "");
  const size_t end = std::min(moved.find('\n'), moved.size());
  return Wrapped(Words(std::string_view(moved).substr(0, end)), tool != Action::Tool::kGcc) +
         moved.substr(end);
}

std::string NvccDependenciesOf(std::string_view source, std::string_view text) {
  const std::string joined = Replaced(text, "\\\n", "");
  const std::vector<std::string_view> rules = Split(joined, "\n");
  const size_t colon = rules.empty() ? std::string::npos : rules[0].find(" : ");
  if (colon == std::string::npos) return std::string(text);
  const std::string first = EscapedByNvcc(source);
  std::string result = std::string(rules[0].substr(0, colon)) + " : " + first;
  std::string empty_rules;
  std::set<std::string> seen = {first};
  const Strings files = Words(rules[0].substr(colon + 3));
  for (const std::string& file : files | std::views::drop(1)) {
    // nvcc leaves out a name such as <stdin>.
    if (file.starts_with('<') || !seen.insert(file).second) continue;
    result += " \\\n    " + file;
    empty_rules += "\n" + file + ":\n";
  }
  // -MP adds an empty rule for each header.
  return result + "\n" + (rules.size() > 1 ? empty_rules : "");
}

}  // namespace opkiln
