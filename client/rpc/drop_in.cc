#include "client/rpc/drop_in.h"

#include "client/support/settings.h"

namespace opkiln {

Environment DropInVariables(const Package& package, const Environment& environment) {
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
  return variables;
}

}  // namespace opkiln
