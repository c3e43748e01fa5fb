// Reads the files from which a compiler takes further arguments.
#ifndef OPKILN_DAEMON_TOOLCHAIN_RESPONSE_FILES_H_
#define OPKILN_DAEMON_TOOLCHAIN_RESPONSE_FILES_H_

#include <functional>
#include <string>
#include <string_view>

#include "daemon/toolchain/options.h"

namespace opkiln {

// Returns the text of a file that an argument names, or an empty string if it cannot be read.
using ReadText = std::function<std::string(const std::string& path)>;

// Splits a response file at white space, and honours quotes and backslashes, as gcc does.
Strings ResponseFileWords(std::string_view text);

// Returns the options in the response files that `options` name, nested ones too. They only tell
// what kind of call it is. The compiler reads the files itself.
Result<Options> OptionsInResponseFiles(const Options& options, Dialect dialect,
                                       const ReadText& read);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_RESPONSE_FILES_H_
