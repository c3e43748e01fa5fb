#include "daemon/probe/resolve.h"

#include <algorithm>

#include "common/base/files.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/gpu_setup.h"
#include "daemon/probe/libraries.h"
#include "daemon/probe/node.h"
#include "daemon/probe/op_file.h"
#include "daemon/probe/toolkit.h"
#include "daemon/probe/torch.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {
namespace {

Result<> CheckFilesExist(const v1::Op& op, RecordingFileSystem& fs) {
  for (const v1::Source& source : op.sources()) {
    if (!source.has_text() && !fs.IsFile(source.path())) {
      return Fail(Code::kInvalid, "the source " + source.path() +
                                      " does not exist; correct its path, which starts at " +
                                      (op.directory().empty() ? "/" : op.directory()));
    }
  }
  // The lookup makes each include folder an input, so that a daemon which sees another folder at
  // that path than the client does refuses the build.
  for (const std::string& folder : op.include_dirs()) fs.IsFolder(folder);
  return {};
}

// Torch's flags come first, so that the op's own win.
Result<v1::Op> WithTorchFlags(const v1::Op& op, const ProbeContext& context) {
  const bool gpu = op.backend() == v1::BACKEND_UNSPECIFIED
                       ? std::ranges::any_of(op.sources(), IsGpuSource)
                       : op.backend() != v1::BACKEND_CPU;
  v1::Op merged = TRY(AskTorch(gpu, context));
  for (auto* flags :
       {merged.mutable_cxx_flags(), merged.mutable_cuda_flags(), merged.mutable_hip_flags()}) {
    flags->Add("-DTORCH_EXTENSION_NAME=" + op.name());
  }
  // Among the link flags, the op's own come first, as they do under torch.
  google::protobuf::RepeatedPtrField<std::string> torch_link_flags;
  torch_link_flags.Swap(merged.mutable_link_flags());
  merged.MergeFrom(op);
  merged.mutable_link_flags()->MergeFrom(torch_link_flags);
  return merged;
}

Result<Options> Parse(const auto& flags, Dialect dialect, const v1::Op& op) {
  return Normalize(TRY(ParseOptions(Strings(flags.begin(), flags.end()), dialect)), op.directory());
}

Result<> ParseFlags(ResolvedOp& resolved) {
  const v1::Op& op = resolved.op;
  resolved.cxx_options = TRY(Parse(op.cxx_flags(), Dialect::kGnu, op));
  resolved.link_options = TRY(Parse(op.link_flags(), Dialect::kGnu, op));
  if (resolved.backend == v1::BACKEND_CUDA)
    resolved.gpu_options = TRY(Parse(op.cuda_flags(), Dialect::kNvcc, op));
  if (resolved.backend == v1::BACKEND_ROCM)
    resolved.gpu_options = TRY(Parse(op.hip_flags(), Dialect::kGnu, op));
  Strings libraries(op.libraries().begin(), op.libraries().end());
  if (resolved.backend != v1::BACKEND_CPU && !op.has_torch()) {
    libraries.emplace_back(resolved.backend == v1::BACKEND_CUDA ? "cudart" : "amdhip64");
  }
  for (const std::string& library : libraries) {
    if (!Trim(library).empty()) resolved.link_options.push_back({Meaning::kLibrary, "-l", library});
  }
  return {};
}

// Moves `native` out of a CXX such as "g++ -march=native" and into the options, where it is
// replaced.
void MoveNativeToOptions(ResolvedOp& resolved) {
  std::erase_if(resolved.cxx.command, [&](const std::string& word) {
    const Options option = ParseOptions({word}, Dialect::kGnu).value_or(Options());
    const bool native = AsksForNative(option);
    if (native) resolved.cxx_options.insert(resolved.cxx_options.begin(), option[0]);
    return native;
  });
}

// Adds the folders of conda and pip, and finds each library.
Result<> Locate(ResolvedOp& resolved, const ProbeContext& context) {
  Strings prefixes;
  if (resolved.backend == v1::BACKEND_CUDA) prefixes = PipNvidiaFolders(resolved.op, context);
  // pip's folders of another CUDA version are dropped, since an environment may hold nvidia/cu13
  // beside the packages of CUDA 12.
  const Version cuda = resolved.toolkit.version ? resolved.toolkit.version
                                                : Version(resolved.op.torch().cuda_version());
  std::erase_if(prefixes, [&](const std::string& prefix) {
    return cuda &&
           ParseInteger<int>(After(BaseName(prefix), "cu")).value_or(cuda.first()) != cuda.first();
  });
  const Strings conda = resolved.cpu.machine() == LocalCpu().machine()
                            ? PathList(context.environment, "CONDA_PREFIX")
                            : Strings();
  Append(prefixes, conda);
  Strings fallback_dirs;
  for (const std::string& prefix : prefixes) {
    if (context.fs.IsFolder(prefix + "/include")) {
      resolved.fallback_include_dirs.push_back(prefix + "/include");
      if (std::ranges::contains(conda, prefix)) resolved.conda_include_dir = prefix + "/include";
    }
    fallback_dirs.push_back(prefix + "/lib");
  }
  // The toolkit's libraries come before the system's, and its stubs after all.
  Strings toolkit_dirs;
  for (const std::string& folder : resolved.toolkit.library_dirs) {
    (BaseName(folder) == "stubs" ? fallback_dirs : toolkit_dirs).push_back(folder);
  }
  resolved.link_options = TRY(
      LocateLibraries(std::move(resolved.link_options), resolved.cxx, toolkit_dirs, fallback_dirs,
                      resolved.from_torch_call ? "" : resolved.op.directory(), context));
  return {};
}

}  // namespace

Result<v1::Op> ReadOp(const v1::BuildRequest& request, RecordingFileSystem& fs) {
  if (request.has_op_file()) return ReadOpFile(request.op_file(), fs);
  v1::Op op = request.op();
  if (request.has_op_json()) {
    if (auto parsed = ParseJson(request.op_json(), op); !parsed) {
      return Fail(Code::kInvalid, "cannot read the op: " + parsed.error().message +
                                      ". If opkiln was upgraded, run `opkiln stop`");
    }
  }
  return ValidateOp(std::move(op));
}

Result<ResolvedOp> Resolve(v1::Op op, Hardware& hardware, const ProbeContext& context,
                           Strings& notes) {
  TRY(CheckFilesExist(op, context.fs));
  ResolvedOp resolved{.from_torch_call = !op.torch().package_dir().empty(),
                      .cpu = hardware.cpu(),
                      .environment = context.environment};
  resolved.op = op.has_torch() && !resolved.from_torch_call ? TRY(WithTorchFlags(op, context))
                                                            : std::move(op);
  resolved.backend = TRY(ChooseBackend(resolved.op, hardware, context.environment));
  resolved.debug_info = context.settings.debug_info;
  TRY(ParseFlags(resolved));

  // An op whose framework has tested its flags needs probes only to find the compiler and the
  // libraries. Those go through the tier, so that a node that fetches the op starts no compiler.
  ProbeContext toolchain_context = context;
  if (resolved.op.flags_are_tested()) toolchain_context.run = context.run_shared;
  resolved.cxx = TRY(FindCxx(resolved.cpu.machine(), toolchain_context));
  MoveNativeToOptions(resolved);
  resolved.keeps_native = resolved.op.flags_are_tested() && !hardware.is_elsewhere() &&
                          resolved.backend == v1::BACKEND_CPU;
  if (resolved.op.has_torch() && !resolved.op.flags_are_tested())
    TRY(CheckCompilerForTorch(resolved.op, resolved.cxx, context));
  if (!resolved.keeps_native &&
      (AsksForNative(resolved.cxx_options) || AsksForNative(resolved.link_options))) {
    Strings command = resolved.cxx.command;
    Append(command, {"-x", "c++"});
    resolved.cxx_native = TRY(ProbeCpuFlags(command, {}, resolved.cpu, context));
  }
  if (resolved.backend != v1::BACKEND_CPU) TRY(SetUpGpu(resolved, hardware, context, notes));
  TRY(Locate(resolved, toolchain_context));
  return resolved;
}

}  // namespace opkiln
