#include "daemon/toolchain/resolved_op.h"

#include "daemon/action/action.h"

namespace opkiln {

std::string Compiler::Describe() const {
  if (family == Family::kOther) return command[0];
  return (family == Family::kGcc ? "g++ " : "clang ") + version.text() + " (" + command[0] + ")";
}

Action::Tool Compiler::tool() const {
  if (family == Family::kOther) return Action::Tool::kOther;
  return family == Family::kGcc ? Action::Tool::kGcc : Action::Tool::kClang;
}

bool Compiler::takes_prefix_maps() const {
  return family == Family::kOther || version.first() >= (family == Family::kGcc ? 8 : 10);
}

Action::Tool NvccTool(Compiler::Family host) {
  return host == Compiler::Family::kGcc ? Action::Tool::kNvccOnGcc : Action::Tool::kNvcc;
}

std::string HardwareKey(const v1::Cpu& cpu) {
  return cpu.machine() + " " + cpu.name() + " " + Join(cpu.features(), " ");
}

Environment CompilerVariables(const Environment& environment) {
  Environment variables = VariablesFor(Role::kCompiler, environment);
  // A ccache that poses as the compiler could answer with a stale object.
  variables["CCACHE_DISABLE"] = "1";
  return variables;
}

}  // namespace opkiln
