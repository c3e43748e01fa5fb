#ifndef OPKILN_CLIENT_SUPPORT_TOML_TEXT_H_
#define OPKILN_CLIENT_SUPPORT_TOML_TEXT_H_

#include <toml++/toml.h>

#include <string>
#include <string_view>

#include "client/support/result.h"

namespace opkiln {

inline constexpr size_t kMaxTomlBytes = 1 << 20;

// `path` appears in errors.
Result<toml::table> ParseToml(std::string_view text, const std::string& path);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_SUPPORT_TOML_TEXT_H_
