// The actions that make a precompiled header, and those that use one. No I/O.
#ifndef OPKILN_DAEMON_PLAN_PRECOMPILE_H_
#define OPKILN_DAEMON_PLAN_PRECOMPILE_H_

#include <optional>
#include <string>
#include <string_view>

#include "daemon/plan/action.h"
#include "daemon/plan/prefix.h"

namespace opkiln {

struct HeaderPlan {
  // Without the op's name and, where the prefix does not need them, without its
  // include folders, so that other ops come to the same key.
  Action make;
  bool is_common = false;  // As in Prefix.
};

// Nothing where the compiler, the flags or the source allow no header.
std::optional<HeaderPlan> PlanHeader(const Action& compile, const TextOf& text_of);

// Precompiles `text`. Its arguments are `command` and kHeaderArguments more.
inline constexpr int kHeaderArguments = 6;
Action HeaderAction(Action::Tool tool, const Strings& command, const std::string& text);

// The command with `-E -dD` in place of its output. For a compile, and for
// HeaderPlan::make.
Action Preprocessing(Action action);

// The compile with the header forced on it. `header` is the output of `make`.
Action WithHeader(Action compile, const Action& make, const records::Blob& header);
// The same, preprocessed.
Action PreprocessingWithHeader(const Action& compile, const Action& make,
                               const records::Blob& header);

// What the compiler said while it made the header, but for what it said of
// opkiln's own lines.
std::string WarningsOfHeader(std::string_view log);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PLAN_PRECOMPILE_H_
