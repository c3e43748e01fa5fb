#ifndef OPKILN_COMMON_CONFIG_SETTINGS_H_
#define OPKILN_COMMON_CONFIG_SETTINGS_H_

#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/config/environment.h"

namespace opkiln {

enum class DebugInfo : std::uint8_t { kAsked, kLines, kNone };

// The parsed OPKILN_* variables, which docs/settings.md describes. Their types and defaults are
// in the table in settings.cc.
struct Settings {
  std::string home;
  std::chrono::seconds idle_exit{};
  std::chrono::seconds compile_timeout{};
  std::chrono::seconds response_timeout{};
  std::chrono::seconds history_age{};
  uint64_t max_size = 0;
  uint64_t max_watches = 0;
  Strings immutable;
  Strings roots;
  bool keep_arch_list = false;
  bool precompile = false;
  bool triton = false;
  bool torch_compile = false;
  std::chrono::seconds kernel_wait{};
  bool disable = false;
  DebugInfo debug_info = DebugInfo::kAsked;

  std::string shared;  // A folder or a URL, which may hold a password.
  bool shared_read_only = false;
  uint64_t shared_max_size = 0;
  std::chrono::seconds shared_max_age{};
  std::chrono::seconds shared_timeout{};
  std::string shared_ca_file;
  std::string signing_key;
  std::string trusted_keys;

  static Result<Settings> From(const Environment& environment);
};

// The rules of a setting's type that apply to its text before it is parsed.
struct SettingType {
  // Joins the items of a list, which a config file may write as an array. Empty for other types.
  std::string_view separator;
  // A config file must give a unit, since "max_size = 20" hardly means bytes.
  bool needs_unit = false;
  // Whether this text is a path. A config file must give it as an absolute one, and a variable's
  // is made absolute before another process gets it. Null if the type has no such text.
  bool (*is_path)(std::string_view text) = nullptr;
  // In a path, {uid} and {node} are replaced.
  bool has_placeholders = false;
};

// One row of the table of settings.
struct Setting {
  std::string_view key;  // "max_size".
  std::string_view fallback;
  SettingType type;
  // Parses text that is not empty into the setting's field.
  Result<> (*set)(std::string_view text, const Environment&, Settings&);

  std::string variable() const;  // "OPKILN_MAX_SIZE".
  bool IsPath(std::string_view text) const;
  Result<> Check(std::string_view text) const;
};
std::span<const Setting> AllSettings();
// If there is no such key, the error names the nearest one.
Result<const Setting*> FindSetting(std::string_view key);

// Returns the settings that `environment` holds, with paths made absolute. They travel to
// daemons and to other nodes, so a URL with a password is left out.
Environment SettingVariables(const Environment& environment);

// Returns the URL with *** in place of its user and password.
std::string WithoutPassword(std::string_view url);

// "1", "true", "yes", "on", and their opposites.
Result<bool> ParseFlag(std::string_view text);
// "500M", "1.5 GiB", "4096". Units are powers of 1024.
Result<uint64_t> ParseSize(std::string_view text);
// "30s", "10m", "2h", "7d".
Result<std::chrono::seconds> ParseDuration(std::string_view text);

}  // namespace opkiln

#endif  // OPKILN_COMMON_CONFIG_SETTINGS_H_
