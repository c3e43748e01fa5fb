#include "daemon/pch/header_flags.h"

#include <algorithm>

#include "daemon/toolchain/compile_command.h"

namespace opkiln {

bool AllowHeader(const Options& options, Action::Tool tool) {
  const Trait forbids = tool == Action::Tool::kGcc ? Trait::kNoPchOnGcc : Trait::kNoPchOnClang;
  return std::ranges::none_of(options, [&](const Option& option) {
    // A system root only decides where headers are found, as -isystem does.
    if (option.Has(Trait::kNamesSystemRoot)) return !option.value.starts_with('/');
    // A named file may bring in text ahead of the source, or hold further options.
    return option.Has(forbids) || option.meaning == Meaning::kIncludeFile ||
           option.meaning == Meaning::kOtherPath;
  });
}

bool RecordsFileNames(const Action& make) {
  const Result<Options> options = ParseOptions(FlagsOf(make), Dialect::kGnu);
  // Each option for debug information has the first of these traits.
  return !options || std::ranges::any_of(*options, [](const Option& option) {
    return option.Has(Trait::kRecordsCommandLine) || option.Has(Trait::kSanitizes);
  });
}

bool HeaderChangesDebugInfo(const Options& options, Action::Tool tool) {
  bool describes_variables = false;
  bool optimizes = false;
  bool asks_for_more = false;
  for (const Option& option : options) {
    if (option.Has(Trait::kDescribesVariables)) {
      describes_variables = true;
    } else if (option.Has(Trait::kTurnsDebugInfoOn) || option.Has(Trait::kTurnsDebugInfoOff)) {
      describes_variables = false;
    }
    if (option.meaning == Meaning::kOptimize) optimizes = option.value != "0";
    asks_for_more = asks_for_more || option.Has(Trait::kDetailsVariables);
  }
  return describes_variables && (tool == Action::Tool::kClang || optimizes || asks_for_more);
}

}  // namespace opkiln
