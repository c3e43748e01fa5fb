// The proof that a precompiled header changes nothing.
//
// A forced header fails silently: a macro, an include folder or a second
// inclusion can give the source another meaning, and no compiler says so. So each
// use is checked against the plain preprocessor, token by token and line by line.
// That takes a second beside the compile. Compiling the preprocessed text instead
// would need no proof, but gives other machine code, since g++ places no-ops by
// where a macro's tokens came from.
#ifndef OPKILN_DAEMON_PLAN_PREPROCESSED_H_
#define OPKILN_DAEMON_PLAN_PREPROCESSED_H_

#include <string_view>

namespace opkiln {

// The name of the header that is precompiled, in a scratch folder.
inline constexpr std::string_view kPrefixHeader = "opkiln_prefix.h";

// Whether a preprocessed header leaves no pragma in force, such as a packing or a
// visibility. Compilers do not restore all of those from a precompiled header.
bool LeavesNoState(std::string_view header);

// Each is the output of `-E -dD`: of the source by itself, of the header under
// its own flags, and of the source with the header forced on it.
bool MeansTheSame(std::string_view plain, std::string_view header, std::string_view forced);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PLAN_PREPROCESSED_H_
