// Finds, in a header's preprocessed text, state that g++ or clang would lose by precompiling it.
#ifndef OPKILN_DAEMON_PCH_HEADER_STATE_H_
#define OPKILN_DAEMON_PCH_HEADER_STATE_H_

#include <optional>
#include <string>

#include "daemon/action/action.h"
#include "daemon/pch/expansion.h"
#include "records.pb.h"

namespace opkiln {

// Describes what the compiler would not restore from this precompiled header. Returns nullopt if it
// restores everything.
std::optional<std::string> LostState(const Expansion& header, const Action& make);

// Whether the source includes one of the header's files again, and that file is reached by two
// paths. With a precompiled header, clang then names the file by the path that the source used, and
// not by the first path. Line markers show only the first path, so this looks at the files that the
// plain preprocessor opened.
bool RenamesFile(const Expansion& plain, const Expansion& header,
                 const records::RunnerReport& plain_run);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PCH_HEADER_STATE_H_
