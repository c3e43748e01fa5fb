#include "daemon/toolchain/compile_command.h"

#include <algorithm>

#include "daemon/toolchain/options.h"

namespace opkiln {
namespace {

auto Find(auto& compile, Arg::Role role) {
  return std::ranges::find(compile.argv, role, &Arg::role);
}

}  // namespace

void AddCompile(Action& action, Arg source, const std::string& output) {
  source.role = Arg::Role::kSource;
  action.argv.insert(action.argv.end(), {Arg("-c", Arg::Type::kText, Arg::Role::kMode),
                                         std::move(source), "-o", Arg::Output(output)});
  action.outputs.insert(action.outputs.begin(), output);
}

bool MakesOnlyDeviceCode(const Action& action) {
  return action.is_nvcc() && std::ranges::any_of(action.argv, [](const Arg& arg) {
           return Recognize(arg.text, Dialect::kNvcc).meaning == Meaning::kCompileForDevice;
         });
}

const Arg& SourceOf(const Action& compile) { return *Find(compile, Arg::Role::kSource); }

Strings FlagsOf(const Action& compile) {
  Strings flags;
  std::transform(compile.argv.begin() + 1, Find(compile, Arg::Role::kMode),
                 std::back_inserter(flags), [](const Arg& arg) { return arg.text; });
  return flags;
}

void AppendFlags(Action& compile, const std::vector<Arg>& flags) {
  compile.argv.insert(Find(compile, Arg::Role::kMode), flags.begin(), flags.end());
}

void SetMode(Action& compile, std::string mode) {
  Find(compile, Arg::Role::kMode)->text = std::move(mode);
}

void SetSource(Action& compile, Arg source) {
  source.role = Arg::Role::kSource;
  *Find(compile, Arg::Role::kSource) = std::move(source);
}

void SetMainOutput(Action& compile, const std::string& name) {
  for (Arg& arg : compile.argv) {
    if (arg.type == Arg::Type::kOutput && arg.text == compile.outputs[0]) arg.text = name;
  }
  compile.outputs[0] = name;
}

}  // namespace opkiln
