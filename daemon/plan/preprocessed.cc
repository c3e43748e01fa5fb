#include "daemon/plan/preprocessed.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "client/support/text.h"

namespace opkiln {
namespace {

struct Code {
  std::string_view file;
  size_t line = 0;
  std::string_view text;

  bool operator==(const Code&) const = default;
};

struct Expansion {
  std::vector<Code> code;
  // In no order, since a source defines again what the header took from it.
  std::vector<std::string_view> macros;

  // With `after_header`, leaves out the prefix header and all that it includes.
  void Read(std::string_view output, bool after_header) {
    Code at;
    int header_depth = 0;
    while (!output.empty()) {
      at.text = output.substr(0, output.find('\n'));
      output.remove_prefix(std::min(at.text.size() + 1, output.size()));
      // # LINE "FILE" FLAGS, where the flag 1 enters the file and 2 returns to it.
      const size_t open = at.text.starts_with("# ") ? at.text.find('"') : std::string_view::npos;
      if (open != std::string_view::npos &&
          std::from_chars(at.text.begin() + 2, at.text.end(), at.line).ec == std::errc()) {
        const size_t close = at.text.rfind('"');
        at.file = at.text.substr(open + 1, close - open - 1);
        const std::string_view flags = at.text.substr(close + 1);
        const bool is_header = after_header && at.file.ends_with(kPrefixHeader);
        if (flags.starts_with(" 1") && (header_depth > 0 || is_header)) ++header_depth;
        if (flags.starts_with(" 2") && header_depth > 0) --header_depth;
        continue;
      }
      if (header_depth == 0) Add(at);
      ++at.line;
    }
  }

  void Add(const Code& line) {
    if (Trim(line.text).empty() || line.text.starts_with("#pragma GCC pch_preprocess")) return;
    if (!line.text.starts_with("#define ") && !line.text.starts_with("#undef ")) {
      code.push_back(line);
    } else if (!line.file.starts_with('<')) {  // <built-in> and <command-line>.
      macros.push_back(line.text);
    }
  }

  void SortMacros() {
    std::ranges::sort(macros);
    macros.erase(std::ranges::unique(macros).begin(), macros.end());
  }
};

}  // namespace

bool LeavesNoState(std::string_view header) {
  // Each is written without spaces, and counts by its start.
  struct Stack {
    std::string_view push, pop, inside;
    int depth = 0;
  };
  auto stacks =
      std::to_array<Stack>({{"GCCdiagnosticpush", "GCCdiagnosticpop", "GCCdiagnostic"},
                            {"clangdiagnosticpush", "clangdiagnosticpop", "clangdiagnostic"},
                            {"GCCvisibilitypush", "GCCvisibilitypop", ""},
                            {"GCCpush_options", "GCCpop_options", "GCCtarget GCCoptimize"},
                            {"clangattributepush", "clangattributepop", ""},
                            {"pack(push", "pack(pop", "pack("}});
  // These end with the next statement, or do nothing in g++ and clang.
  constexpr std::string_view kLocal =
      "once GCCsystem_header GCCunroll GCCivdep GCCwarning clangloop unroll nounroll message "
      "warning( region endregion "
      "ompparallel ompfor ompsimd ompatomic ompcritical ompsingle ompbarrier ompdeclaresimd "
      "ompdeclarereduction";
  for (size_t at = 0; (at = header.find("#pragma ", at)) != std::string_view::npos; ++at) {
    const std::string pragma = Replaced(After(header.substr(at), "#pragma "), " ", "");
    const auto is = [&](std::string_view starts) {
      return std::ranges::any_of(Split(starts, " "),
                                 [&](auto start) { return pragma.starts_with(start); });
    };
    const auto stack = std::ranges::find_if(
        stacks, [&](const Stack& s) { return is(s.push) || is(s.pop) || is(s.inside); });
    if (stack == stacks.end()) {
      if (!is(kLocal)) return false;
      continue;
    }
    // clang keeps one stack for both spellings.
    int& depth = (stack == &stacks[1] ? stacks[0] : *stack).depth;
    if (!is(stack->push) && depth == 0) return false;
    depth += static_cast<int>(is(stack->push)) - static_cast<int>(is(stack->pop));
  }
  return std::ranges::all_of(stacks, [](const Stack& stack) { return stack.depth == 0; });
}

bool MeansTheSame(std::string_view plain, std::string_view header, std::string_view forced) {
  Expansion wanted;
  wanted.Read(plain, /*after_header=*/false);
  Expansion got;
  got.Read(header, /*after_header=*/false);
  got.Read(forced, /*after_header=*/true);
  wanted.SortMacros();
  got.SortMacros();
  return !wanted.code.empty() && LeavesNoState(header) && wanted.code == got.code &&
         wanted.macros == got.macros;
}

}  // namespace opkiln
