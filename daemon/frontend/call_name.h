#ifndef OPKILN_DAEMON_FRONTEND_CALL_NAME_H_
#define OPKILN_DAEMON_FRONTEND_CALL_NAME_H_

#include <string>

namespace opkiln {

// Returns a launcher call's name in the history: its build, a slash, and `file`, as in
// "libuv-build-3fa2/src/timer.c". `file` is the call's source or output, or else the compiler's
// bare name. `directory` is the call's working folder.
std::string CallName(const std::string& directory, const std::string& file);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_FRONTEND_CALL_NAME_H_
