#include "client/support/settings.h"

#include <array>
#include <cctype>
#include <span>

#include "client/support/files.h"

namespace opkiln {
namespace {

struct Unit {
  std::string_view spellings;
  uint64_t factor;
};

std::string Lower(std::string_view text) {
  std::string lower;
  for (const unsigned char c : text) lower += static_cast<char>(std::tolower(c));
  return lower;
}

Result<uint64_t> ParseAmount(std::string_view text, std::span<const Unit> units,
                             const std::string& expected) {
  text = Trim(text);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string name = Lower(Trim({end, text.end()}));
  double factor = name.empty() ? 1 : 0;
  for (const Unit& unit : units) {
    if (Contains(Split(unit.spellings, " "), name)) factor = static_cast<double>(unit.factor);
  }
  if (error != std::errc() || factor == 0 || !(number >= 0 && number * factor < 1e18)) {
    return Fail(Code::kInvalid, "'" + std::string(text) + "' is not " + expected);
  }
  return static_cast<uint64_t>(number * factor);
}

Result<> Parse(std::string_view text, std::chrono::seconds& value) {
  constexpr auto kUnits = std::to_array<Unit>({{"s", 1}, {"m min", 60}, {"h", 3600}, {"d", 86400}});
  constexpr uint64_t kTenYears = uint64_t{3650} * 86400;  // Keeps time arithmetic in range.
  const uint64_t seconds = TRY(ParseAmount(text, kUnits, "a duration such as 30s, 10m or 2h"));
  value = std::chrono::seconds(std::min(seconds, kTenYears));
  return {};
}

Result<> Parse(std::string_view text, uint64_t& value) {
  value = TRY(ParseSize(text));
  return {};
}

Result<> Parse(std::string_view text, bool& value) {
  const std::string word = Lower(Trim(text));
  value = Contains(Split("1 true yes on", " "), word);
  if (value || Contains(Split("0 false no off", " "), word)) return {};
  return Fail(Code::kInvalid, "'" + std::string(text) + "' is neither 1 nor 0");
}

Result<> Parse(std::string_view text, DebugInfo& value) {
  const std::string word = Lower(Trim(text));
  value = word == "asked"   ? DebugInfo::kAsked
          : word == "lines" ? DebugInfo::kLines
                            : DebugInfo::kNone;
  if (Contains(Split("asked lines none off 0 false", " "), word)) return {};
  return Fail(Code::kInvalid, "'" + std::string(text) + "' is not one of asked, lines and none");
}

Result<> Parse(std::string_view text, std::string& path) {
  if (text.starts_with('~')) return Fail(Code::kInvalid, "no shell expanded its '~'; use $HOME");
  path = Absolute(text);
  return {};
}

Result<> Parse(std::string_view text, Strings& paths) {
  for (const auto path : Split(text, ":")) {
    if (!path.starts_with('/')) {
      return Fail(Code::kInvalid, "'" + std::string(path) + "' is not an absolute path");
    }
    paths.push_back(Absolute(path, "/"));
  }
  return {};
}

template <auto Member>
Result<> Set(std::string_view text, Settings& settings) {
  return Parse(text, settings.*Member);
}

struct Setting {
  const char* name;
  Result<> (*set)(std::string_view, Settings&);
};

constexpr auto kSettings = std::to_array<Setting>({
    {"OPKILN_HOME", Set<&Settings::home>},
    {"OPKILN_IDLE_EXIT", Set<&Settings::idle_exit>},
    {"OPKILN_COMPILE_TIMEOUT", Set<&Settings::compile_timeout>},
    {"OPKILN_RESPONSE_TIMEOUT", Set<&Settings::response_timeout>},
    {"OPKILN_MAX_SIZE", Set<&Settings::max_size>},
    {"OPKILN_MAX_WATCHES", Set<&Settings::max_watches>},
    {"OPKILN_IMMUTABLE", Set<&Settings::immutable>},
    {"OPKILN_KEEP_ARCH_LIST", Set<&Settings::keep_arch_list>},
    {"OPKILN_PRECOMPILE", Set<&Settings::precompile>},
    {"OPKILN_DEBUG_INFO", Set<&Settings::debug_info>},
    {"OPKILN_PASS_ENV", nullptr},  // Read by RoleOf().
});

}  // namespace

Result<Settings> Settings::From(const Environment& environment) {
  Settings settings;
  for (const Setting& setting : kSettings) {
    const std::string_view text = Get(environment, setting.name);
    if (text.empty() || setting.set == nullptr) continue;
    if (auto set = setting.set(text, settings); !set) {
      return Fail(Code::kInvalid, std::string(setting.name) + ": " + set.error().message);
    }
  }
  return settings;
}

Environment SettingVariables(const Environment& environment) {
  Environment variables;
  for (const Setting& setting : kSettings) {
    const std::string_view text = Get(environment, setting.name);
    if (!text.empty()) variables.emplace(setting.name, text);
  }
  if (const auto home = variables.find("OPKILN_HOME"); home != variables.end()) {
    home->second = Absolute(home->second);
  }
  return variables;
}

Result<uint64_t> ParseSize(std::string_view text) {
  constexpr auto kUnits = std::to_array<Unit>({{"b", 1},
                                               {"k kb kib", uint64_t{1} << 10},
                                               {"m mb mib", uint64_t{1} << 20},
                                               {"g gb gib", uint64_t{1} << 30},
                                               {"t tb tib", uint64_t{1} << 40}});
  return ParseAmount(text, kUnits, "a size such as 500M or 10G");
}

}  // namespace opkiln
