// One libFuzzer target for each parser. FUZZ_TARGET chooses it, and without that
// variable the program lists them.

#include <cstdlib>
#include <iostream>
#include <map>

#include "client/rpc/messages.h"
#include "common/config/config.h"
#include "common/config/settings.h"
#include "daemon/base/bounded_log.h"
#include "daemon/base/secrets.h"
#include "daemon/frontend/diagnostics.h"
#include "daemon/inputs/mounts.h"
#include "daemon/inputs/names_in_tools.h"
#include "daemon/pch/header_state.h"
#include "daemon/pch/plain_log.h"
#include "daemon/pch/precompile.h"
#include "daemon/pch/preprocessed.h"
#include "daemon/pch/private_fields.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/node.h"
#include "daemon/probe/op_file.h"
#include "daemon/remote/bundle.h"
#include "daemon/remote/tier.h"
#include "daemon/toolchain/commands.h"
#include "daemon/toolchain/cpu_models.h"
#include "daemon/toolchain/gpu_targets.h"
#include "daemon/toolchain/invocation.h"
#include "daemon/toolchain/nvcc_quoting.h"
#include "daemon/toolchain/tuning.h"
#include "daemon/tracer/recorder.h"

namespace opkiln {
namespace {

void Require(bool condition) {
  if (!condition) std::abort();
}

bool AcceptsAll(const Strings& /*flags*/) { return true; }

void ChooseFrom(const CudaCodes& codes) {
  Strings notes;
  const auto chosen = ChooseCudaCodes(
      {.listed = codes, .gpus = {{86}}, .toolkit_archs = {{75}, {80}, {86}, {90}}}, notes);
  Require(chosen && std::ranges::any_of(*chosen, [](auto& code) { return code.RunsOn({86}); }));
}

void Flags(std::string_view text) {
  Strings flags;
  Append(flags, Split(text, "\n"));
  for (const Dialect dialect : {Dialect::kGnu, Dialect::kNvcc}) {
    Result<Options> options = ParseOptions(flags, dialect);
    if (!options) continue;
    const Strings once = Render(Normalize(*options, "/op"));
    Require(once == Render(Normalize(ParseOptions(once, dialect).value_or(Options()), "/op")));
    ReplaceNative(*options, dialect, {{"-march=haswell"}, {"-mtune=haswell"}, {"avx2"}}, true);
    if (const auto codes = TakeCudaCodes(*options, {{75}, {80}})) ChooseFrom(*codes);
    std::ignore = QuoteForNvcc(*options);
  }
}

void ArchList(std::string_view text) {
  if (const auto codes = ParseCudaArchList(text)) {
    Require(ParseCudaArchList(FormatCudaArchList(*codes)).has_value());
    ChooseFrom(*codes);
  }
}

void OpFile(std::string_view text) {
  if (auto op = ParseOpFile(text, "/op/op.toml")) {
    std::ignore = PlanCompiles({.op = *std::move(op), .cxx = {.command = {"c++"}}});
  }
}

void Mounts(std::string_view text) {
  const MountTable first(text.substr(0, text.size() / 2));
  first.DifferingPoints(MountTable(text.substr(text.size() / 2)));
  Require(first.ChangedPoints(first).empty());
}

void NodeReports(std::string_view text) {
  for (const char* machine : {"x86_64", "aarch64", "ppc64le"})
    FlagsForCpu(IdentifyCpu(machine, text), AcceptsAll);
  if (const auto fingerprint = ParseFingerprint(text)) FlagsForCpu(fingerprint->cpu(), AcceptsAll);
}

void ToolOutput(std::string_view text) {
  ExplainFailure({}, {.cxx = ParseCompilerReport(text)}, text, "/log");
  Require(Excerpt(text, 64).size() < 4096);
  Require(!Printable(text).contains('\x1b'));
}

void ToolFile(std::string_view text) {
  const Strings names = {"SITE_FLAGS", "CC", "_", "BASH_FUNC_f%%", std::string(text.substr(0, 8))};
  NamesInScript(text, names);
  for (const auto kind : {ProgramKind::kOfWrapper, ProgramKind::kOfToolchain,
                          ProgramKind::kUnseparated, ProgramKind::kOfPython})
    NamesInProgram(text, kind, names);
  MayBeTool(text, records::OPENER_OTHER, /*with_libraries=*/false);
}

void Report(std::string_view text) {
  ConcealWords(std::string(text));
  v1::BuildReport report;
  for (const std::string_view line : Split(text, "\n")) {
    report.add_commands()->add_fields(std::string(line));
    report.add_changes()->set_detail(std::string(line));
  }
  Conceal(report);
}

void CallLog(std::string_view text) {
  Recorder recorder("/scratch");
  recorder.Replay(text);
  records::RunnerReport report;
  recorder.Fill(report);
}

void ClientInput(std::string_view text) {
  DecodeEvent(text);
  std::ignore = DecodeCpu(text);
  for (const char* name : {"OPKILN_MAX_SIZE", "OPKILN_IDLE_EXIT", "OPKILN_IMMUTABLE",
                           "OPKILN_PASS_ENV", "CXX", "PATH"}) {
    const Environment environment = {{name, std::string(text)}};
    std::ignore = Settings::From(environment);
    AllowedVariables(environment);
  }
}

void Config(std::string_view text) {
  ConfigFile file;
  if (ParseConfig(text, file)) Require(Settings::From(file.variables).has_value());
}

void Sources(std::string_view text) {
  FindPrefix(text, "/op", {"/include"}, [&](const std::string& path) {
    return path.ends_with(".h") ? std::optional(std::string(text.substr(text.size() / 2)))
                                : std::nullopt;
  });
  const std::string_view first = text.substr(0, text.size() / 2);
  const std::string_view second = text.substr(text.size() / 2);
  const Expansion plain = Expansion::Of(text);
  const Expansion header = Expansion::Of(first);
  MeansTheSame(plain, header, Expansion::AfterHeader(second));
  RenamesFile(plain, header, {});
  if (plain.code.size() >= header.code.size())
    MayLoseUnusedField({.argv = {"-Wall"}}, plain, header);
  for (const Action::Tool tool : {Action::Tool::kGcc, Action::Tool::kClang}) {
    LostState(plain, HeaderAction(tool, {"c++"}, ""));
    PlainLog({.making = first, .compiling = second}, plain, header, tool);
    PlainLog({.compiling = text}, plain, header, tool);
  }
}

void CompilerCall(std::string_view text) {
  for (const char* compiler : {"/bin/g++", "/bin/nvcc"}) {
    Strings argv = {compiler};
    Append(argv, Split(text, "\n"));
    if (const auto call = ParseInvocation(argv, [&](auto&) { return std::string(text); })) {
      const Action action = PlanInvocation(*call, {.tool = Action::Tool::kGcc, .directory = "/"});
      if (action.as_given) continue;
      PlanHeader(Tuned(action, 2, kUsefulMemory),
                 [](auto&) { return "#include <torch/extension.h>"; });
    }
  }
}

void Shared(std::string_view text) {
  std::ignore = ParseRedisUrl(text);
  std::ignore = ParseBundle(text);
  records::RemoteEntry entry;
  if (!entry.ParseFromString(std::string(text)) ||
      std::ranges::any_of(entry.sizes(), [](auto size) { return size > 1 << 20; }))
    return;
  const BlobSource source = [&](auto&, size_t) { return std::optional(entry.op()); };
  std::ignore = UnpackManifest(entry, source);
  std::ignore = UnpackOutputs(entry, source);
}

using Target = void (*)(std::string_view);

Target Chosen() {
  const std::map<std::string, Target> targets = {{"flags", Flags},
                                                 {"arch_list", ArchList},
                                                 {"op_file", OpFile},
                                                 {"mounts", Mounts},
                                                 {"node_reports", NodeReports},
                                                 {"tool_output", ToolOutput},
                                                 {"call_log", CallLog},
                                                 {"client_input", ClientInput},
                                                 {"config", Config},
                                                 {"sources", Sources},
                                                 {"compiler_call", CompilerCall},
                                                 {"shared", Shared},
                                                 {"tool_file", ToolFile},
                                                 {"report", Report}};
  const char* name = std::getenv("FUZZ_TARGET");
  if (name != nullptr) return targets.at(name);
  for (const auto& [known, target] : targets) std::cout << known << '\n' << std::flush;
  std::_Exit(0);
}

}  // namespace
}  // namespace opkiln

extern "C" __attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t* data,
                                                                             size_t size) {
  static const opkiln::Target kTarget = opkiln::Chosen();
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}
