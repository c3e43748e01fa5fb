#include "client/rpc/drop_in.h"

#include "common/base/files.h"
#include "common/config/home.h"
#include "common/config/settings.h"

namespace opkiln {
namespace {

constexpr std::string_view kPreloadSeparators = ": ";

}  // namespace

Environment DropInVariables(const Package& package, const Config& config) {
  const Environment& environment = config.given();
  Environment variables;
  for (const auto& [name, value] : SettingVariables(environment)) {
    variables[name] = value;
    variables["PYTHON_" + name] = value;
  }
  const std::string hook = package.hook_folder();
  const std::string path(Get(environment, "PYTHONPATH"));
  if (path != hook && !path.starts_with(hook + ":")) {
    variables["PYTHONPATH"] = path.empty() ? hook : hook + ":" + path;
  }
  // FlashInfer builds in the user's home folder by default, where all nodes contend for one lock.
  if (!environment.contains("FLASHINFER_WORKSPACE_BASE")) {
    if (const auto home = Home::Find(config.settings(), config.merged())) {
      variables["FLASHINFER_WORKSPACE_BASE"] = home->flashinfer_folder();
      // This tells the adapter that the user did not choose the workspace.
      variables["OPKILN_FLASHINFER_WORKSPACE"] = home->flashinfer_folder();
    }
  }
  for (const char* name : {"FLASHINFER_CXX_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER"}) {
    if (!environment.contains(name) && ShellQuote(package.launcher()) == package.launcher())
      variables[name] = package.launcher();
  }
  return variables;
}

Result<std::string> PreloadForCompilers(const Package& package, const Environment& environment) {
  if (package.interceptor().find_first_of(kPreloadSeparators) != std::string::npos)
    return Fail(Code::kInvalid,
                "--compilers needs opkiln in a folder without spaces or colons, and it is in " +
                    package.folder());
  Environment others = environment;
  RemoveInterceptor(others);
  const std::string_view before = Get(others, "LD_PRELOAD");
  return (before.empty() ? "" : std::string(before) + ":") + package.interceptor();
}

void RemoveInterceptor(Environment& environment) {
  const auto is_ours = [](std::string_view library) {
    return BaseName(library) == BaseName(Package("").interceptor());
  };
  std::vector<std::string_view> libraries =
      Split(Get(environment, "LD_PRELOAD"), kPreloadSeparators);
  if (std::erase_if(libraries, is_ours) == 0) return;
  environment["LD_PRELOAD"] = Join(libraries, ":");
  if (libraries.empty()) environment.erase("LD_PRELOAD");
}

void MarkDropInSeen(const Environment& environment) {
  const std::string marker(Get(environment, kMarkerVariable));
  if (BaseName(marker).starts_with("opkiln-run-")) unlink(marker.c_str());
}

}  // namespace opkiln
