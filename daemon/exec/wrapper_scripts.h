// Tells which wrapper scripts cannot notice that opkiln has rewritten a call's -o.
#ifndef OPKILN_DAEMON_EXEC_WRAPPER_SCRIPTS_H_
#define OPKILN_DAEMON_EXEC_WRAPPER_SCRIPTS_H_

#include <string>
#include <string_view>

namespace opkiln {

// Whether a shell script does nothing with its arguments but end in `exec PROGRAM ... "$@"`. It
// then neither reads them nor runs anything after the compiler. In doubt, the answer is no.
bool OnlyPassesArgumentsOn(std::string_view script);

// Whether the program is a script of any other kind.
bool MayActOnArguments(const std::string& program);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_EXEC_WRAPPER_SCRIPTS_H_
