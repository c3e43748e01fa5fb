#include "common/config/settings.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <span>
#include <type_traits>

#include "common/base/files.h"
#include "common/config/config.h"

namespace opkiln {
namespace {

struct Unit {
  std::string_view spellings;
  uint64_t factor;
};

Result<uint64_t> ParseAmount(std::string_view text, std::span<const Unit> units,
                             const std::string& expected) {
  text = Trim(text);
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  const std::string name = Lower(Trim({end, text.end()}));
  double factor = name.empty() ? 1 : 0;
  for (const Unit& unit : units) {
    if (std::ranges::contains(Split(unit.spellings, " "), name))
      factor = static_cast<double>(unit.factor);
  }
  if (error != std::errc() || factor == 0 || !(number >= 0 && number * factor < 1e18)) {
    std::string message = "'" + std::string(text) + "' is not " + expected;
    for (const Unit& unit : units) {
      if (error == std::errc() && factor == 0 && name[0] == unit.spellings[0] &&
          !name.starts_with("mo") && name != "ms") {
        message += "; did you mean " + std::string(text.begin(), end) +
                   (units.size() > 4 ? static_cast<char>(std::toupper(name[0])) : name[0]) + "?";
      }
    }
    return Fail(Code::kInvalid, message);
  }
  return static_cast<uint64_t>(std::ceil(number * factor));
}

Result<DebugInfo> ParseDebugInfo(std::string_view text) {
  const std::string word = Lower(Trim(text));
  if (word == "asked") return DebugInfo::kAsked;
  if (word == "lines") return DebugInfo::kLines;
  if (std::ranges::contains(Split("none off 0 false", " "), word)) return DebugInfo::kNone;
  return Fail(Code::kInvalid, "'" + std::string(text) + "' is not one of asked, lines and none");
}

Result<std::string> ParseText(std::string_view text) { return std::string(text); }

Result<std::string> ParsePath(std::string_view text) {
  if (text.starts_with('~')) return Fail(Code::kInvalid, "no shell expanded its '~'; use $HOME");
  return Absolute(text);
}

Result<Strings> ParseFolders(std::string_view text) {
  Strings paths;
  for (const auto path : Split(text, ":")) {
    if (!path.starts_with('/')) {
      return Fail(Code::kInvalid, "'" + std::string(path) + "' is not an absolute path");
    }
    paths.push_back(Absolute(path, "/"));
  }
  return paths;
}

// A shared tier is a folder, a URL, or "off", which overrides a tier that a config file names.
bool IsNoTier(std::string_view text) { return Trim(text) == "off"; }
bool IsTierFolder(std::string_view text) { return !IsNoTier(text) && !text.contains("://"); }

Result<std::string> ParseTier(std::string_view text) {
  if (IsNoTier(text)) return "";
  text = Trim(text);
  if (!text.contains(':') || text.starts_with('/')) return ParsePath(text);
  if (std::ranges::contains(Split("redis rediss valkey valkeys", " "),
                            text.substr(0, text.find("://"))))
    return std::string(text);
  return Fail(Code::kInvalid, "it is neither a folder nor a URL such as redis://HOST:6379");
}

bool Always(std::string_view /*text*/) { return true; }

// Replaces {uid} and {node}, so that one line of a site's file serves every user and node.
std::string WithPlaceholders(const std::string& path, const Environment& environment) {
  if (!path.starts_with('/') || !path.contains('{')) return path;
  utsname names{};
  uname(&names);
  const std::string_view node = Get(environment, "SLURMD_NODENAME");
  return Replaced(Replaced(path, "{uid}", std::to_string(geteuid())), "{node}",
                  node.empty() ? names.nodename : node);
}

template <typename Value>
struct Type {
  Result<Value> (*parse)(std::string_view text);
  SettingType rules;
};

constexpr Type<bool> kFlag = {ParseFlag};
constexpr Type<uint64_t> kCount = {ParseSize};
constexpr Type<uint64_t> kSize = {ParseSize, {.needs_unit = true}};
constexpr Type<std::chrono::seconds> kDuration = {ParseDuration, {.needs_unit = true}};
constexpr Type<DebugInfo> kDebugInfo = {ParseDebugInfo};
constexpr Type<std::string> kList = {ParseText, {.separator = ","}};
constexpr Type<Strings> kFolders = {ParseFolders, {.separator = ":"}};
constexpr Type<std::string> kPath = {ParsePath, {.is_path = Always}};
constexpr Type<std::string> kOwnPath = {ParsePath, {.is_path = Always, .has_placeholders = true}};
constexpr Type<std::string> kTier = {ParseTier,
                                     {.is_path = IsTierFolder, .has_placeholders = true}};

// A row whose field does not fit its type fails to compile.
template <const auto& Kind, auto Field = nullptr>
constexpr Setting Row(std::string_view key, std::string_view fallback = "") {
  const auto set = [](std::string_view text, [[maybe_unused]] const Environment& environment,
                      [[maybe_unused]] Settings& settings) -> Result<> {
    auto value = Kind.parse(text);
    if (!value) return std::unexpected(value.error());
    if constexpr (Kind.rules.has_placeholders) *value = WithPlaceholders(*value, environment);
    if constexpr (!std::is_null_pointer_v<decltype(Field)>) settings.*Field = *std::move(value);
    return {};
  };
  return {key, fallback, Kind.rules, set};
}

constexpr auto kSettings = std::to_array<Setting>({
    Row<kOwnPath, &Settings::home>("home"),
    Row<kSize, &Settings::max_size>("max_size", "10G"),
    Row<kDuration, &Settings::idle_exit>("idle_exit", "2h"),
    Row<kDuration, &Settings::history_age>("history_age", "90d"),
    Row<kDuration, &Settings::compile_timeout>("compile_timeout", "1h"),
    Row<kDuration, &Settings::response_timeout>("response_timeout", "20s"),
    Row<kCount, &Settings::max_watches>("max_watches", "100000"),
    Row<kFolders, &Settings::immutable>("immutable"),
    Row<kFolders, &Settings::roots>("roots"),
    Row<kFlag, &Settings::keep_arch_list>("keep_arch_list", "0"),
    Row<kFlag, &Settings::precompile>("precompile", "1"),
    Row<kDebugInfo, &Settings::debug_info>("debug_info", "asked"),
    Row<kList>("pass_env"),  // It has no field, since RoleOf() reads the variable itself.
    Row<kFlag, &Settings::triton>("triton", "1"),
    Row<kFlag, &Settings::torch_compile>("torch_compile", "1"),
    Row<kDuration, &Settings::kernel_wait>("kernel_wait", "2m"),
    Row<kFlag, &Settings::disable>("disable", "0"),
    Row<kTier, &Settings::shared>("shared"),
    Row<kFlag, &Settings::shared_read_only>("shared_read_only", "0"),
    Row<kSize, &Settings::shared_max_size>("shared_max_size", "50G"),
    Row<kDuration, &Settings::shared_max_age>("shared_max_age", "30d"),
    Row<kDuration, &Settings::shared_timeout>("shared_timeout", "3s"),
    Row<kPath, &Settings::shared_ca_file>("shared_ca_file"),
    Row<kOwnPath, &Settings::signing_key>("signing_key"),
    Row<kList, &Settings::trusted_keys>("trusted_keys"),
});

}  // namespace

std::string Setting::variable() const {
  std::string name = "OPKILN_";
  for (const unsigned char c : key) name += static_cast<char>(std::toupper(c));
  return name;
}

bool Setting::IsPath(std::string_view text) const {
  return !text.empty() && type.is_path != nullptr && type.is_path(text);
}

Result<> Setting::Check(std::string_view text) const {
  Settings scratch;
  return text.empty() ? Result<>() : set(text, {}, scratch);
}

std::span<const Setting> AllSettings() { return kSettings; }

Result<const Setting*> FindSetting(std::string_view key) {
  std::vector<std::string_view> keys;
  for (const Setting& setting : kSettings) {
    if (setting.key == key) return &setting;
    keys.push_back(setting.key);
  }
  const Suggestion nearest = Nearest(Replaced(Lower(key), "opkiln_", ""), keys);
  return Fail(Code::kInvalid,
              "there is no setting '" + std::string(key.substr(0, 100)) + "'; " +
                  (nearest.is_close ? "did you mean '" + std::string(nearest.word) + "'?"
                                    : "the settings are " + Join(keys, ", ")));
}

Result<Settings> Settings::From(const Environment& environment) {
  Settings settings;
  for (const Setting& setting : kSettings) {
    std::string_view text = Get(environment, setting.variable());
    if (text.empty()) text = setting.fallback;
    if (auto set = text.empty() ? Result<>() : setting.set(text, environment, settings); !set) {
      return Fail(Code::kInvalid, setting.variable() + ": " + set.error().message);
    }
  }
  if (const std::string folder = ConfigFolder(environment);
      settings.signing_key.empty() && !folder.empty()) {
    settings.signing_key = folder + "/signing-key";
  }
  return settings;
}

Environment SettingVariables(const Environment& environment) {
  Environment variables;
  for (const Setting& setting : kSettings) {
    const std::string text(Get(environment, setting.variable()));
    if (text.empty() || WithoutPassword(text) != text) continue;
    variables.emplace(setting.variable(), setting.IsPath(text) ? Absolute(text) : text);
  }
  if (const auto site = Get(environment, "OPKILN_SITE_CONFIG"); !site.empty())
    variables["OPKILN_SITE_CONFIG"] = Absolute(site);
  return variables;
}

std::string WithoutPassword(std::string_view url) {
  const size_t scheme = url.find("://");
  if (scheme == std::string_view::npos || url.starts_with('/')) return std::string(url);
  const size_t at = url.rfind('@');
  const std::string rest(url.substr(at == std::string_view::npos ? scheme + 3 : at));
  // Some clients take a password after a '?' or a ','.
  return std::string(url.substr(0, scheme + 3)) + (at == std::string_view::npos ? "" : "***") +
         rest.substr(0, rest.find_first_of("?,;&#= "));
}

Result<bool> ParseFlag(std::string_view text) {
  const std::string word = Lower(Trim(text));
  if (std::ranges::contains(Split("1 true yes on", " "), word)) return true;
  if (std::ranges::contains(Split("0 false no off", " "), word)) return false;
  return Fail(Code::kInvalid, "'" + std::string(text) + "' is neither 1 nor 0");
}

Result<std::chrono::seconds> ParseDuration(std::string_view text) {
  constexpr auto kUnits = std::to_array<Unit>({{"s", 1}, {"m min", 60}, {"h", 3600}, {"d", 86400}});
  constexpr uint64_t kTenYears = uint64_t{3650} * 86400;  // Keeps time arithmetic in range.
  return std::chrono::seconds(
      std::min(TRY(ParseAmount(text, kUnits, "a duration such as 30s, 10m or 2h")), kTenYears));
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
