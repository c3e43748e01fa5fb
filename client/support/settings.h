#ifndef OPKILN_CLIENT_SUPPORT_SETTINGS_H_
#define OPKILN_CLIENT_SUPPORT_SETTINGS_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "client/support/environment.h"
#include "client/support/result.h"

namespace opkiln {

enum class DebugInfo : std::uint8_t { kAsked, kLines, kNone };

// The OPKILN_* variables, which docs/settings.md describes.
struct Settings {
  std::string home;
  std::chrono::seconds idle_exit = std::chrono::hours(2);
  std::chrono::seconds compile_timeout = std::chrono::hours(1);
  std::chrono::seconds response_timeout{20};
  uint64_t max_size = uint64_t{10} << 30;
  uint64_t max_watches = 100'000;
  Strings immutable;
  bool keep_arch_list = false;
  bool precompile = true;
  DebugInfo debug_info = DebugInfo::kAsked;

  static Result<Settings> From(const Environment& environment);
};

// The settings that `environment` holds, with the home made absolute. None of
// them is a secret, so they may travel to daemons and to other nodes.
Environment SettingVariables(const Environment& environment);

// "500M", "1.5 GiB", "4096". Units are powers of 1024.
Result<uint64_t> ParseSize(std::string_view text);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_SUPPORT_SETTINGS_H_
