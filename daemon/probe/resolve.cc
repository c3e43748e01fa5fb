#include "daemon/probe/resolve.h"

#include "client/support/files.h"
#include "daemon/plan/op_rules.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/gpu_setup.h"
#include "daemon/probe/libraries.h"
#include "daemon/probe/node.h"
#include "daemon/probe/op_file.h"
#include "daemon/probe/toolkit.h"
#include "daemon/probe/torch.h"

namespace opkiln {
namespace {

Result<> CheckFilesExist(const v1::Op& op, Survey& survey) {
  for (const v1::Source& source : op.sources()) {
    if (!source.has_text() && !survey.IsFile(source.path())) {
      return Fail(Code::kInvalid, "the source " + source.path() +
                                      " does not exist; correct its path, which starts at " +
                                      (op.directory().empty() ? "/" : op.directory()));
    }
  }
  // A daemon that sees another folder there must not be the one to build.
  for (const std::string& folder : op.include_dirs()) survey.IsFolder(folder);
  return {};
}

// Torch's flags come first, so that the op's own win.
Result<v1::Op> WithTorchFlags(const v1::Op& op, const Prober& prober) {
  const bool gpu = op.backend() == v1::BACKEND_UNSPECIFIED
                       ? std::ranges::any_of(op.sources(), IsGpuSource)
                       : op.backend() != v1::BACKEND_CPU;
  v1::Op merged = TRY(AskTorch(gpu, prober));
  for (auto* flags :
       {merged.mutable_cxx_flags(), merged.mutable_cuda_flags(), merged.mutable_hip_flags()}) {
    flags->Add("-DTORCH_EXTENSION_NAME=" + op.name());
  }
  // Here the op's own come first, as they do under torch.
  google::protobuf::RepeatedPtrField<std::string> torch_link_flags;
  torch_link_flags.Swap(merged.mutable_link_flags());
  merged.MergeFrom(op);
  merged.mutable_link_flags()->MergeFrom(torch_link_flags);
  return merged;
}

Result<Options> Parse(const auto& flags, Dialect dialect, const v1::Op& op) {
  return Normalize(TRY(ParseOptions(Strings(flags.begin(), flags.end()), dialect)), op.directory());
}

Result<> ParseFlags(Recipe& recipe) {
  const v1::Op& op = recipe.op;
  recipe.cxx_options = TRY(Parse(op.cxx_flags(), Dialect::kGnu, op));
  recipe.link_options = TRY(Parse(op.link_flags(), Dialect::kGnu, op));
  if (recipe.backend == v1::BACKEND_CUDA)
    recipe.gpu_options = TRY(Parse(op.cuda_flags(), Dialect::kNvcc, op));
  if (recipe.backend == v1::BACKEND_ROCM)
    recipe.gpu_options = TRY(Parse(op.hip_flags(), Dialect::kGnu, op));
  Strings libraries(op.libraries().begin(), op.libraries().end());
  if (recipe.backend != v1::BACKEND_CPU && !op.has_torch()) {
    libraries.emplace_back(recipe.backend == v1::BACKEND_CUDA ? "cudart" : "amdhip64");
  }
  for (const std::string& library : libraries) {
    if (!Trim(library).empty()) recipe.link_options.push_back({Meaning::kLibrary, "-l", library});
  }
  return {};
}

// For a CXX such as "g++ -march=native".
void MoveNativeToOptions(Recipe& recipe) {
  std::erase_if(recipe.cxx.command, [&](const std::string& word) {
    const Options option = ParseOptions({word}, Dialect::kGnu).value_or(Options());
    const bool native = AsksForNative(option);
    if (native) recipe.cxx_options.insert(recipe.cxx_options.begin(), option[0]);
    return native;
  });
}

// Adds the folders of conda and pip, and finds each library.
Result<> Locate(Recipe& recipe, const Prober& prober) {
  Strings prefixes;
  if (recipe.backend == v1::BACKEND_CUDA) prefixes = PipNvidiaFolders(recipe.op, prober);
  // An environment may hold nvidia/cu13 beside the packages of another CUDA.
  const Version cuda =
      recipe.toolkit.version ? recipe.toolkit.version : Version(recipe.op.torch().cuda_version());
  std::erase_if(prefixes, [&](const std::string& prefix) {
    return cuda &&
           ParseInteger<int>(After(BaseName(prefix), "cu")).value_or(cuda.first()) != cuda.first();
  });
  if (recipe.cpu.machine() == LocalCpu().machine()) {
    Append(prefixes, PathList(prober.environment, "CONDA_PREFIX"));
  }
  Strings fallback_dirs;
  for (const std::string& prefix : prefixes) {
    if (prober.survey.IsFolder(prefix + "/include"))
      recipe.fallback_include_dirs.push_back(prefix + "/include");
    fallback_dirs.push_back(prefix + "/lib");
  }
  // The toolkit's libraries come before the system's, and its stubs after all.
  Strings toolkit_dirs;
  for (const std::string& folder : recipe.toolkit.library_dirs) {
    (BaseName(folder) == "stubs" ? fallback_dirs : toolkit_dirs).push_back(folder);
  }
  recipe.link_options =
      TRY(LocateLibraries(std::move(recipe.link_options), recipe.cxx, toolkit_dirs, fallback_dirs,
                          recipe.from_torch_call ? "" : recipe.op.directory(), prober));
  return {};
}

}  // namespace

Result<v1::Op> ReadOp(const v1::BuildRequest& request, Survey& survey) {
  if (request.has_op_file()) return ReadOpFile(request.op_file(), survey);
  v1::Op op = request.op();
  if (request.has_op_json()) {
    if (auto parsed = ParseJson(request.op_json(), op); !parsed) {
      return Fail(Code::kInvalid, "cannot read the op: " + parsed.error().message +
                                      ". If opkiln was upgraded, run `opkiln stop`");
    }
  }
  return ValidateOp(std::move(op));
}

Result<Recipe> Resolve(v1::Op op, Hardware& hardware, const Prober& prober, Strings& notes) {
  TRY(CheckFilesExist(op, prober.survey));
  Recipe recipe{.from_torch_call = !op.torch().package_dir().empty(),
                .cpu = hardware.cpu(),
                .environment = prober.environment};
  recipe.op =
      op.has_torch() && !recipe.from_torch_call ? TRY(WithTorchFlags(op, prober)) : std::move(op);
  recipe.backend = TRY(ChooseBackend(recipe.op, hardware, prober.environment));
  recipe.debug_info = TRY(Settings::From(prober.environment)).debug_info;
  TRY(ParseFlags(recipe));

  recipe.cxx = TRY(FindCxx(recipe.cpu.machine(), prober));
  MoveNativeToOptions(recipe);
  if (recipe.op.has_torch()) TRY(CheckCompilerForTorch(recipe.op, recipe.cxx, prober));
  if (AsksForNative(recipe.cxx_options) || AsksForNative(recipe.link_options)) {
    Strings command = recipe.cxx.command;
    Append(command, {"-x", "c++"});
    recipe.cxx_native = TRY(ProbeCpuFlags(command, {}, recipe.cpu, prober));
  }
  if (recipe.backend != v1::BACKEND_CPU) TRY(SetUpGpu(recipe, hardware, prober, notes));
  TRY(Locate(recipe, prober));
  return recipe;
}

}  // namespace opkiln
