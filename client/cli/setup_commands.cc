// The subcommands that are about how opkiln is set up.

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/subjects.h"
#include "client/rpc/drop_in.h"
#include "client/rpc/progress_display.h"
#include "common/base/files.h"
#include "common/config/config.h"

namespace opkiln {
namespace {

// The OPKILN_* variables that are valid although they are not settings.
constexpr std::string_view kOtherVariables =
    "OPKILN_SITE_CONFIG OPKILN_CC_GPUS OPKILN_RUN_MARKER OPKILN_FLASHINFER_WORKSPACE";

void WarnOfMisspeltVariables(const Environment& environment) {
  Strings known;
  for (const Setting& setting : AllSettings()) known.push_back(setting.variable());
  Append(known, Split(kOtherVariables, " "));
  for (const auto& [name, value] : environment) {
    if (!name.starts_with("OPKILN_") || std::ranges::contains(known, name)) continue;
    Say(name + " is no setting; the nearest is " +
        std::string(Nearest(name, {known.begin(), known.end()}).word));
  }
}

}  // namespace

Result<std::string> ApplyFlag(const std::string& assignment) {
  if (!assignment.contains('='))
    return Fail(Code::kInvalid, "--set takes KEY=VALUE, as in --set max_size=2G");
  const Setting* setting = TRY(FindSetting(assignment.substr(0, assignment.find('='))));
  const std::string value = assignment.substr(assignment.find('=') + 1);
  if (const Result<> valid = setting->Check(value); !valid)
    return Fail(Code::kInvalid,
                "--set " + std::string(setting->key) + ": " + valid.error().message);
  setenv(setting->variable().c_str(), value.c_str(), /*replace=*/1);
  return setting->variable();
}

void ComplainOfConfig(const Config& config) {
  for (const ConfigFile& file : config.files()) {
    for (const std::string& complaint : file.complaints) Say(complaint);
  }
}

Result<> BecomeUser(const std::string& name) {
  const std::optional<uid_t> uid = ParseInteger<uid_t>(name);
  const passwd* user = uid ? getpwuid(*uid) : getpwnam(name.c_str());
  if (user == nullptr) return Fail(Code::kInvalid, "there is no user '" + name + "'");
  if (user->pw_uid == geteuid()) return {};
  if (geteuid() != 0) return Fail(Code::kInvalid, "only root can see another user's daemon");
  setenv("HOME", user->pw_dir, /*replace=*/1);
  unsetenv("XDG_CACHE_HOME");
  unsetenv("XDG_CONFIG_HOME");
  const passwd ids = *user;
  if (initgroups(std::string(ids.pw_name).c_str(), ids.pw_gid) != 0 || setgid(ids.pw_gid) != 0 ||
      setuid(ids.pw_uid) != 0) {
    return FailErrno("cannot become " + name);
  }
  return {};
}

Result<int> ConfigCommand(const Config& config, const Strings& set_by_flag, bool json) {
  const Environment& environment = config.given();
  WarnOfMisspeltVariables(environment);
  TRY(config.Check());
  const std::vector<ConfigFile>& files = config.files();
  const Environment& merged = config.merged();
  const Settings& settings = config.settings();
  std::vector<Strings> rows = {{"SETTING", "FROM", "VALUE"}};
  for (const Setting& setting : AllSettings()) {
    const std::string variable = setting.variable();
    std::string value(Get(merged, variable));
    std::string source = value.empty()                                  ? "default"
                         : std::ranges::contains(set_by_flag, variable) ? "flag"
                                                                        : "variable";
    std::string path;
    const auto file = std::ranges::find_if(
        files, [&](const ConfigFile& f) { return !Get(f.variables, variable).empty(); });
    if (Get(environment, variable).empty() && file != files.end())
      std::tie(source, path) = std::tie(file->role, file->path);
    if (value.empty()) value = setting.fallback;
    if (setting.key == "home")
      value = value.empty() ? TRY(Home::Find(settings, merged)).folder() : settings.home;
    if (setting.key == "signing_key") value = settings.signing_key;
    if (setting.key == "shared") value = WithoutPassword(value);
    rows.push_back({std::string(setting.key), source, value});
    if (json)
      PrintLine(JsonObject({{"name", rows.back()[0]},
                            {"value", value},
                            {"source", source},
                            {"variable", variable},
                            {"file", path}}));
  }
  const int status = std::ranges::all_of(files, &Strings::empty, &ConfigFile::complaints) ? 0 : 1;
  if (json) return status;
  PrintTable(rows);
  PrintLine("");
  for (const ConfigFile& file : files)
    PrintLine(file.role + ": " + file.path +
              (access(file.path.c_str(), F_OK) == 0 ? "" : " (absent)"));
  return status;
}

Result<int> EnableCommand(const Package& package, const std::string& action,
                          const std::string& python) {
  const std::string program = python.empty() ? "" : Which(python, ProcessEnvironment());
  if (program.empty() && !python.empty())
    return Fail(Code::kInvalid, "there is no " + python + " on PATH");
  PrintLine(Trim(TRY(RunPython(package, program, "_enable", {action}))));
  return 0;
}

Result<int> EnvCommand(const Package& package, const Config& config, bool for_slurm) {
  if (config.disabled()) return 0;
  TRY(config.Check());
  for (const auto& [name, value] : DropInVariables(package, config)) {
    // Slurm takes the rest of the line literally, so a value gets no quotes and cannot hold a
    // newline.
    if (!for_slurm || !value.contains('\n'))
      PrintLine("export " + name + "=" + (for_slurm ? value : ShellQuote(value)));
  }
  return 0;
}

}  // namespace opkiln
