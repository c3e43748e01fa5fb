#ifndef OPKILN_CLIENT_SUPPORT_ENVIRONMENT_H_
#define OPKILN_CLIENT_SUPPORT_ENVIRONMENT_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "client/support/text.h"

namespace opkiln {

using Environment = std::map<std::string, std::string, std::less<>>;

// A copy of this process's variables. Not safe beside a thread that sets one.
Environment ProcessEnvironment();

// Empty when unset.
std::string_view Get(const Environment& environment, std::string_view name);

// "NAME=value" for each variable.
Strings Assignments(const Environment& environment);

// What a variable on the allow-list is for. No other leaves the client.
enum class Role : std::uint8_t {
  kNone,
  kCompiler,  // Given to compilers, and part of the key.
  kSearch,    // Given to compilers, and counted by what it resolves to.
  kLookup,    // Read by the daemon to find tools and targets.
  kPython,    // Given to the Python that is asked for torch's flags.
};

// `environment` supplies OPKILN_PASS_ENV, which extends the list.
Role RoleOf(std::string_view name, const Environment& environment);

// The variables on the allow-list, with relative paths made absolute.
Environment AllowedVariables(const Environment& environment);

// The absolute entries of a colon-separated variable.
Strings PathList(const Environment& environment, std::string_view name);

// The program that a shell would run for `name`, as an absolute path. Empty when
// there is none.
std::string Which(const std::string& name, const Environment& environment);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_SUPPORT_ENVIRONMENT_H_
