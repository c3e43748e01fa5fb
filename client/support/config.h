// The user's and the site's config files. A key stands for its variable, so the
// rest of opkiln knows variables alone.
#ifndef OPKILN_CLIENT_SUPPORT_CONFIG_H_
#define OPKILN_CLIENT_SUPPORT_CONFIG_H_

#include <string>
#include <string_view>
#include <vector>

#include "client/support/environment.h"
#include "client/support/result.h"

namespace opkiln {

struct ConfigFile {
  std::string role;  // "user file" or "site file".
  std::string path;
  Environment variables;
};

// Where the user's config file and signing key lie. Empty without a home folder.
std::string ConfigFolder(const Environment& environment);

// Checks each key and value. `path` appears in errors.
Result<Environment> ParseConfig(std::string_view text, const std::string& path);

// The user's, then the site's. One that is missing has no variables.
Result<std::vector<ConfigFile>> ReadConfigFiles(const Environment& environment);

// Adds the files' settings where no variable is set.
Result<Environment> WithConfig(Environment environment);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_SUPPORT_CONFIG_H_
