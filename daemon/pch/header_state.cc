#include "daemon/pch/header_state.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "common/base/files.h"
#include "common/base/text.h"
#include "daemon/base/file_identity.h"
#include "daemon/pch/header_flags.h"

namespace opkiln {
namespace {

// A family of pragmas whose state is pushed and popped. `inside` lists those that are safe between
// a push and its pop. In this file, pragmas are spelled without spaces and matched by prefix.
struct Stack {
  std::string_view push, pop, inside;
  int depth = 0;
};

// These pragmas leave no state to lose: each affects only the next statement, or does nothing in
// g++ and clang.
constexpr std::string_view kLocalPragmas =
    "once GCCsystem_header GCCunroll GCCivdep GCCwarning clangloop unroll nounroll message "
    "warning( region endregion "
    "ompparallel ompfor ompsimd ompatomic ompcritical ompsingle ompbarrier ompdeclaresimd "
    "ompdeclarereduction";

std::optional<std::string> LostPragma(const Expansion& header, bool gcc) {
  // g++ does not keep diagnostic pragmas in a precompiled header. A lost `ignored` gives extra
  // warnings, which can be removed from the log. A lost `warning` or `error` leaves some out, and
  // those cannot be added. So only `ignored` is safe for g++.
  auto stacks = std::to_array<Stack>(
      {{"GCCdiagnosticpush", "GCCdiagnosticpop", gcc ? "GCCdiagnosticignored\"" : "GCCdiagnostic"},
       {"GCCvisibilitypush", "GCCvisibilitypop", ""},
       {"GCCpush_options", "GCCpop_options", "GCCtarget GCCoptimize"},
       {"clangattributepush", "clangattributepop", ""},
       {"pack(push", "pack(pop", "pack("}});
  for (const Expansion::Code& code : header.code) {
    const std::string_view written = code.pragma();
    if (written.empty() || (gcc && written.starts_with("clang "))) continue;
    // clang keeps one stack for both spellings.
    const std::string pragma =
        Replaced(Replaced(written, " ", ""), "clangdiagnostic", "GCCdiagnostic");
    const auto is = [&](std::string_view starts) {
      return std::ranges::any_of(Split(starts, " "),
                                 [&](auto start) { return pragma.starts_with(start); });
    };
    const auto stack = std::ranges::find_if(
        stacks, [&](const Stack& s) { return is(s.push) || is(s.pop) || is(s.inside); });
    if (stack == stacks.end() ? !is(kLocalPragmas) : !is(stack->push) && stack->depth == 0)
      return "the effect of #pragma " + std::string(written) + " in " + std::string(code.file);
    if (stack != stacks.end())
      stack->depth += static_cast<int>(is(stack->push)) - static_cast<int>(is(stack->pop));
  }
  if (std::ranges::any_of(stacks, [](const Stack& stack) { return stack.depth != 0; }))
    return "a #pragma that is pushed and not popped";
  return std::nullopt;
}

// clang makes the file names in a precompiled header absolute, and normalises them. A name that
// changes could change the object, through __builtin_FILE(), the names of lambdas or the
// sanitizers.
std::optional<std::string> LostFileName(const Expansion& header, const Action& make) {
  std::string_view checked;
  for (const Expansion::Code& code : header.code) {
    if (code.file.data() == checked.data()) continue;
    checked = code.file;
    // With conda's GCC, clang reaches libstdc++'s configuration headers through a doubled slash.
    // Their names reach the object only in debug information and in a sanitizer's reports.
    if (checked.contains("/include/c++//") && !RecordsFileNames(make)) continue;
    if (!checked.starts_with('/') || checked.contains("/./") || checked.contains("//"))
      return "the spelling of " + std::string(checked);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> LostState(const Expansion& header, const Action& make) {
  // The header is precompiled without this macro, so the command line's definition takes effect
  // after the header and would undo the header's change to it.
  constexpr std::string_view kOpName = "TORCH_EXTENSION_NAME";
  if (std::ranges::contains(header.macros, kOpName, MacroName))
    return "a change to " + std::string(kOpName);
  const bool gcc = make.tool == Action::Tool::kGcc;
  std::optional<std::string> lost = LostPragma(header, gcc);
  return lost || gcc ? lost : LostFileName(header, make);
}

bool RenamesFile(const Expansion& plain, const Expansion& header,
                 const records::RunnerReport& plain_run) {
  std::set<std::string_view> in_header;
  for (const Expansion::Inclusion& one : header.inclusions) in_header.insert(one.file);
  std::set<std::string_view> read_again;
  for (const Expansion::Inclusion& one : plain.inclusions) {
    if (one.code_before >= header.code.size() && in_header.contains(one.file))
      read_again.insert(BaseName(one.file));
  }
  std::map<std::string_view, std::string_view> path_by_identity;
  return std::ranges::any_of(plain_run.accesses(), [&](const records::Access& access) {
    if (access.use() != records::USE_READ || !read_again.contains(BaseName(access.path())) ||
        FileIdentity::FromBytes(access.identity()).size == 0) {
      return false;
    }
    return path_by_identity.emplace(access.identity(), access.path()).first->second !=
           access.path();
  });
}

}  // namespace opkiln
