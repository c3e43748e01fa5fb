// Decides from a compile's options whether a precompiled header could change its output.
#ifndef OPKILN_DAEMON_PCH_HEADER_FLAGS_H_
#define OPKILN_DAEMON_PCH_HEADER_FLAGS_H_

#include "daemon/action/action.h"
#include "daemon/toolchain/options.h"

namespace opkiln {

// Whether opkiln can verify, under these options, that a precompiled header changes neither the
// machine code nor the diagnostics.
bool AllowHeader(const Options& options, Action::Tool tool);

// Whether the debug information may differ. With a header, clang leaves out the header's
// using-declarations, and g++ gives a few variables of optimized code other location lists.
bool HeaderChangesDebugInfo(const Options& options, Action::Tool tool);

// Whether a compile with the header's flags may write the name of any file that has code into its
// object, for debug information or a sanitizer's reports.
bool RecordsFileNames(const Action& make);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PCH_HEADER_FLAGS_H_
