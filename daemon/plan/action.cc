#include "daemon/plan/action.h"

namespace opkiln {

Arg Arg::InScratch(std::string name) {
  Arg arg(std::move(name));
  arg.in_scratch = true;
  return arg;
}

Arg Arg::Unkeyed(std::string text) {
  Arg arg(std::move(text));
  arg.keyed = false;
  return arg;
}

Digest Action::Key() const {
  Hasher hasher;
  // Raise this when the runner learns to see inputs that it used to miss.
  hasher.Field("tracing", "1");
  hasher.Field("kind", std::to_string(static_cast<int>(kind)));
  for (const Arg& arg : argv) {
    if (arg.keyed) hasher.Field(arg.in_scratch ? "scratch argument" : "argument", arg.text);
  }
  for (const auto& [name, value] : environment) hasher.Field("variable " + name, value);
  for (const auto& [name, text] : files) hasher.Field("file " + name, text);
  for (const auto& [name, blob] : objects) hasher.Field("object " + name, blob.digest());
  return hasher.Field("directory", directory)
      .Field("output", output)
      .Field("hardware", hardware)
      .Finish();
}

std::string Action::CommandLine() const {
  Strings words;
  for (const Arg& arg : argv) words.push_back(ShellQuote(arg.text));
  return Join(words, " ");
}

Environment VariablesFor(Role role, const Environment& environment) {
  Environment variables = environment;
  std::erase_if(variables,
                [&](const auto& entry) { return RoleOf(entry.first, environment) != role; });
  return variables;
}

}  // namespace opkiln
