#include "daemon/probe/resolve_invocation.h"

#include <string>

#include "common/base/files.h"
#include "common/base/plain_reason.h"
#include "common/base/program_names.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/gpu_setup.h"
#include "daemon/probe/nvcc_host.h"
#include "daemon/probe/toolkit.h"
#include "daemon/toolchain/gpu_flags.h"

namespace opkiln {
namespace {

constexpr size_t kMaxResponseFileBytes = 16 << 20;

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
  } else if (!IsLinker(command.compiler)) {
    call.compiler =
        InspectCompiler(command.compiler, "the launcher", machine, context).value_or(Compiler());
    call.base.tool = call.compiler.tool();
  }
}

// A launcher call's object may leave the node, so its targets change only if GPUs are named.
Result<> SettleGpuTargets(Invocation& call, Hardware& hardware, const ProbeContext& context) {
  const bool compiles = !call.source.empty();
  const bool has_targets = compiles || !ValuesOf(call.options, Meaning::kGencode).empty();
  if (call.dialect == Dialect::kNvcc && has_targets && hardware.gpus_are_named()) {
    const Toolkit toolkit = TRY(InspectNvcc(call.compiler, hardware.cpu().machine(), context));
    Strings notes;  // The launcher prints only what the compiler does.
    const CudaCodes codes =
        TRY(NarrowNvccTargets(call.options, toolkit, {}, hardware, context, notes));
    for (const CudaCode& code : codes) call.options.push_back(Recognize(code.flag(), call.dialect));
  }
  const Options all = call.WithResponseFiles();
  if (BuildsForVisibleGpus(all, call.dialect, context.environment) ||
      (IsHipcc(call) && ValuesOf(all, Meaning::kOffloadArch).empty())) {
    return RunsPlainly(PlainReason::kGpuTargets, "it builds for the GPUs that the caller sees");
  }
  return {};
}

}  // namespace

Result<Invocation> ReadInvocation(const v1::Invocation& request, bool as_given,
                                  RecordingFileSystem& fs) {
  if (!request.directory().starts_with('/'))
    return RunsPlainly(PlainReason::kArguments, "it needs its folder's absolute path");
  const ReadText read = [&](const std::string& name) {
    const std::string path = Absolute(name, request.directory());
    return fs.IsFile(path) ? fs.Read(path, kMaxResponseFileBytes).value_or("") : "";
  };
  return ParseInvocation({request.argv().begin(), request.argv().end()}, read, as_given);
}

Result<LauncherCall> ResolveInvocation(Invocation call, const v1::Invocation& request,
                                       Hardware& hardware, const ProbeContext& context) {
  if (!context.fs.IsProgram(call.compiler))
    return RunsPlainly(PlainReason::kArguments, call.compiler + " is no program");
  if (!call.as_given && !context.fs.IsFile(Absolute(call.source, request.directory())))
    return RunsPlainly(PlainReason::kArguments, call.source + " is no regular file");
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
