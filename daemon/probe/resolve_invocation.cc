#include "daemon/probe/resolve_invocation.h"

#include <string>

#include "common/base/files.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/gpu_setup.h"
#include "daemon/probe/nvcc_host.h"
#include "daemon/probe/toolkit.h"
#include "daemon/toolchain/gpu_flags.h"

namespace opkiln {
namespace {

bool IsHipcc(const Invocation& call) { return BaseName(call.compiler) == "hipcc"; }

// Fills in the call's tool, and the compiler if it is the host's.
void Identify(LauncherCall& call, const std::string& machine, const ProbeContext& context) {
  const Invocation& command = call.invocation;
  if (IsHipcc(command)) {
    // hipcc is not probed, since it queries the GPUs even to print its macros.
    call.base.tool = Action::Tool::kHipcc;
  } else if (command.dialect == Dialect::kNvcc) {
    call.base.tool =
        NvccTool(NvccHostFamily(command.compiler, command.options, call.base.directory, context)
                     .value_or(Compiler::Family::kOther));
  } else {
    call.compiler =
        InspectCompiler(command.compiler, "the launcher", machine, context).value_or(Compiler());
    call.base.tool = call.compiler.tool();
  }
}

// A launcher call's object may leave the node, so its targets change only if GPUs are named.
Result<> SettleGpuTargets(Invocation& call, Hardware& hardware, const ProbeContext& context) {
  if (call.dialect == Dialect::kNvcc && hardware.gpus_are_named()) {
    const Toolkit toolkit = TRY(InspectNvcc(call.compiler, hardware.cpu().machine(), context));
    Strings notes;  // The launcher prints only what the compiler does.
    const CudaCodes codes =
        TRY(NarrowNvccTargets(call.options, toolkit, {}, hardware, context, notes));
    for (const CudaCode& code : codes) call.options.push_back(Recognize(code.flag(), call.dialect));
  }
  if (BuildsForVisibleGpus(call.options, call.dialect, context.environment) ||
      (IsHipcc(call) && ValuesOf(call.options, Meaning::kOffloadArch).empty())) {
    return Fail(Code::kUncacheable, "not cached: it builds for the GPUs that the caller sees");
  }
  return {};
}

}  // namespace

Result<LauncherCall> ResolveInvocation(const v1::Invocation& request, Hardware& hardware,
                                       const ProbeContext& context) {
  Invocation call = TRY(ParseInvocation({request.argv().begin(), request.argv().end()}));
  if (!request.directory().starts_with('/') || !context.fs.IsProgram(call.compiler) ||
      !context.fs.IsFile(Absolute(call.source, request.directory()))) {
    return Fail(Code::kUncacheable, "not cached: its folder, compiler or source is missing");
  }
  TRY(SettleGpuTargets(call, hardware, context));
  Action base{.directory = request.directory(),
              .environment = CompilerVariables(context.environment),
              .hardware = HardwareKey(hardware.cpu())};
  for (const std::string& variable : request.variables())
    base.environment[variable.substr(0, variable.find('='))] =
        variable.substr(variable.find('=') + 1);
  LauncherCall resolved{std::move(call), std::move(base)};
  Identify(resolved, hardware.cpu().machine(), context);
  return resolved;
}

}  // namespace opkiln
