// The actions that make a precompiled header, and those that use one. No I/O.
#ifndef OPKILN_DAEMON_PCH_PRECOMPILE_H_
#define OPKILN_DAEMON_PCH_PRECOMPILE_H_

#include <optional>
#include <string>

#include "daemon/action/action.h"
#include "daemon/pch/expansion.h"
#include "daemon/pch/prefix.h"
#include "daemon/probe/probe_context.h"

namespace opkiln {

struct PchPlan {
  // The action that makes the header. It omits the op's name and, unless the prefix needs them, the
  // op's include folders, so that other ops get the same key. The prefix is the directives at the
  // top of the source that are precompiled (see prefix.h).
  Action make;
  bool is_common = false;     // Whether the prefix is torch's headers and nothing else.
  bool is_generated = false;  // As in Prefix.
};

// Plans the header for a compile. Returns nullopt if its compiler, flags or source allow none.
std::optional<PchPlan> PlanHeader(const Action& compile, const TextOf& text_of);

// Precompiles `text` with the compiler and the flags of `command`.
Action HeaderAction(Action::Tool tool, const Strings& command, const std::string& text);

// Returns the action that an op now wants in place of one that opkiln 0.3.0 or earlier noted, which
// had no roots. `empty_folder` stands for conda's include folder outside conda.
Action WithRoots(Action make, const std::string& empty_folder, const ProbeContext& context);

// Returns the action changed to preprocess, with `-E -dD`. It takes a compile or a PchPlan::make.
Action Preprocessing(Action action);

// Whether WithHeader turns -Werror off, since g++ would fail on warnings that the plain compile
// ignores. The compile's result then counts only if no other warning is left.
bool HoldsBackErrors(const Action& compile);

// Returns the compile, changed to use the precompiled header. `header` is the output of `make`.
Action WithHeader(Action compile, const Action& make, const records::Blob& header);
// Returns an action that preprocesses the source as the compile from WithHeader() sees it.
Action PreprocessingWithHeader(const Action& compile, const Action& make,
                               const records::Blob& header);

// These return clang actions that emit the IR of an empty source: the first after including the
// prefix as text, and the second after loading the precompiled header.
Action EmptySourcePlainly(const Action& make, const Strings& flags = {});
Action EmptySourceWithHeader(const Action& make, const records::Blob& header);

// A probe that fails if the prefix pushes one of the macros of `plain` and does not pop it. clang
// does not restore those, and no preprocessor prints the pragma.
Action PoppingMacros(const Action& make, const Expansion& plain);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PCH_PRECOMPILE_H_
