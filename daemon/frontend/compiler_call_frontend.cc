#include "daemon/frontend/compiler_call_frontend.h"

#include "common/base/files.h"
#include "daemon/base/utf8.h"
#include "daemon/exec/wrapper_scripts.h"
#include "daemon/frontend/blame.h"
#include "daemon/frontend/call_name.h"
#include "daemon/paths/dependency_file.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/generated_folder.h"
#include "daemon/paths/roots.h"
#include "daemon/probe/toolkit.h"
#include "daemon/toolchain/compile_command.h"
#include "daemon/toolchain/op_rules.h"

namespace opkiln {

namespace {

bool IsInSourceTree(const std::string& path) {
  const std::optional<KnownFolder> known = KnownFolderOf(path);
  return known && known->kind == RootKind::kSourceTree;
}

// Whether the call's compiler does the same when its output is put in the scratch folder.
bool MayRewrite(const LauncherCall& call) {
  const Invocation& command = call.invocation;
  // Toolkits install nvcc and hipcc as scripts, which do not act on the output's name.
  const bool is_wrapper = !call.base.is_gpu_compiler() && IsScript(command.compiler);
  if (command.names_output) return !is_wrapper || !MayActOnArguments(command.compiler);
  // A wrapper, and many of clang's flags, can change the default name of the output.
  return !is_wrapper && (call.base.tool == Action::Tool::kGcc || command.dialect == Dialect::kNvcc);
}

// Returns the digests of the inputs that go into the call's key.
std::map<std::string, std::string> KeyedFiles(const Invocation& call, const Action& action,
                                              RecordingFileSystem& fs) {
  Strings paths = call.objects;
  if (IsGeneratedRoot(action.paths.RootOf(action.source))) paths.push_back(call.source);
  std::map<std::string, std::string> digests;
  for (const std::string& path : paths)
    digests[path] = fs.Record(Absolute(path, action.directory), records::USE_READ).content();
  return digests;
}

v1::OutputFile& AddFile(v1::Compiled& compiled, const std::string& path, const std::string& stored,
                        v1::OutputFile::Arrival arrival) {
  v1::OutputFile& file = *compiled.add_files();
  file.set_path(path);
  file.set_stored(stored);
  file.set_mode(0666);
  file.set_arrival(arrival);
  return file;
}

}  // namespace

Result<Invocation> CompilerCallFrontend::Read(bool as_given, RecordingFileSystem& fs) {
  Result<Invocation> call = ReadInvocation(request_, as_given, fs);
  const auto is_source = [](const std::string& word) {
    return !word.starts_with('-') && LanguageOf(word) != Language::kUnknown;
  };
  const auto source = std::ranges::find_if(request_.argv(), is_source);
  std::string file = call ? (call->source.empty() ? call->output : call->source)
                     : source != request_.argv().end() ? *source
                                                       : "";
  if (file.empty() && !request_.argv().empty()) file = BaseName(request_.argv(0));
  name_ = CallName(Absolute(request_.directory(), "/"), file);
  if (!request_.runs_plainly().empty()) return Fail(Code::kUncacheable, request_.runs_plainly());
  if (call && call->as_given && !request_.takes_files())
    return RunsPlainly(PlainReason::kOutput,
                       "the caller takes only an object and a dependency file");
  return call;
}

Result<ActionGraph> CompilerCallFrontend::Plan(Hardware& hardware, const ProbeContext& context) {
  ProbeContext for_launcher = context;
  for_launcher.run = [&](Action probe) {
    probe.for_launcher = true;
    return context.run(probe);
  };
  const auto resolve = [&](bool as_given) -> Result<LauncherCall> {
    return ResolveInvocation(TRY(Read(as_given, context.fs)), request_, hardware, for_launcher);
  };
  call_ = TRY(resolve(as_given_));
  if (!call_.invocation.as_given && !MayRewrite(call_)) call_ = TRY(resolve(/*as_given=*/true));
  Action action = PlanInvocation(call_.invocation, call_.base);
  const GraphKey literal_key = KeyOf({{{action}}});
  RootHints hints{.takes_prefix_maps = call_.compiler.takes_prefix_maps()};
  if (action.is_gpu_compiler()) hints.toolkit = DirName(DirName(call_.invocation.compiler));
  // Only a source in a temporary folder gets other internal names than nvcc would give it.
  if (action.is_nvcc() && !action.as_given && !MakesOnlyDeviceCode(action) &&
      (IsInSourceTree(action.source) ||
       !GeneratedFolderOf(action.source, action.directory).empty())) {
    hints.takes_source_names =
        InspectNvcc(call_.invocation.compiler, hardware.cpu().machine(), for_launcher)
            .value_or(Toolkit())
            .takes_source_names();
  }
  Relocate({&action}, hints, context);
  action.keyed_files = KeyedFiles(call_.invocation, action, context.fs);
  paths_ = action.paths;
  output_ = action.main_output();
  return ActionGraph{
      {{std::move(action)}},
      paths_.empty() || call_.invocation.mode != "-c" ? std::nullopt : std::optional(literal_key)};
}

bool CompilerCallFrontend::NeedsAnotherPlan(const GraphResult& graph) {
  return !graph.steps.empty() && graph.steps[0].result.must_run_as_given &&
         !std::exchange(as_given_, true);
}

Result<ActionResult> CompilerCallFrontend::Localized(ActionResult result) {
  const PathMove move(PathMap(result.run.builder_roots()), paths_);
  // A call that ran as given is pinned to each folder that its outputs hold.
  if (move.empty() || call_.invocation.as_given) return result;
  for (records::Blob& dependencies : *result.run.mutable_more_outputs()) {
    const std::string text = TRY(ReadFile(store_.blobs().PathOf(dependencies)));
    dependencies = TRY(
        store_.AddBlob(MovedDependencies(text, move, call_.base.tool), dependencies, result.pins));
  }
  return result;
}

void CompilerCallFrontend::Respond(const GraphResult& graph, const ActionResult& result,
                                   v1::Result report, const Requester& requester,
                                   RecordingFileSystem& /*fs*/, Answer answer) {
  const std::string& log = result.run.log();
  // After an untracked run, or a failure with no error message, the launcher runs the plain
  // command. That has all the side effects, and shows the real error.
  if (!result.untracked.empty())
    return answer(RunsPlainly(graph.steps.at(0).result.plain_reason, result.untracked));
  // Those are the statuses of a program that could not be started, such as a script without "#!".
  if (result.exit_code == 126 || result.exit_code == 127)
    return answer(RunsPlainly(PlainReason::kFailure, "one of its programs could not be started"));
  if (result.exit_code != 0 && !log.contains("error") && !log.contains("fatal"))
    return answer(RunsPlainly(PlainReason::kFailure, "it failed without an error message"));
  report.clear_warnings();
  *report.mutable_compiled() = Describe(result);
  if (result.exit_code == 0) return answer(std::move(report));

  v1::Result failure;
  failure.set_outcome(v1::OUTCOME_FAILED);
  failure.mutable_compiled()->Swap(report.mutable_compiled());
  BlameArchitectures(call_, requester, executor_,
                     [failure, answer = std::move(answer)](const std::string& blame) mutable {
                       if (!blame.empty()) failure.add_notes(ValidUtf8(blame));
                       answer(std::move(failure));
                     });
}

v1::Compiled CompilerCallFrontend::Describe(const ActionResult& result) const {
  v1::Compiled compiled;
  compiled.set_exit_code(result.exit_code);
  compiled.set_log(result.run.log());
  compiled.set_standard_output(result.run.standard_output());
  compiled.set_source(call_.invocation.source);
  call_.invocation.as_given ? DescribeEffects(result.run, compiled)
                            : DescribeOutputs(result, compiled);
  return compiled;
}

void CompilerCallFrontend::DescribeEffects(const records::Run& run, v1::Compiled& compiled) const {
  static_assert(+records::ARRIVAL_AFTER_REMOVAL == +v1::OutputFile::ARRIVAL_AFTER_REMOVAL &&
                +records::ARRIVAL_BY_RENAME == +v1::OutputFile::ARRIVAL_BY_RENAME);
  const std::vector<records::Blob> outputs = OutputsOf(run);
  auto output = outputs.begin();
  for (const records::FileEffect& effect : run.effects()) {
    const bool is_removed = effect.removed() || output == outputs.end();
    AddFile(compiled, effect.path(), is_removed ? "" : store_.blobs().PathOf(*output++),
            static_cast<v1::OutputFile::Arrival>(effect.arrival()))
        .set_mode(effect.mode());
  }
}

void CompilerCallFrontend::DescribeOutputs(const ActionResult& result,
                                           v1::Compiled& compiled) const {
  const Invocation& call = call_.invocation;
  compiled.set_output(call.output);
  compiled.set_dependency_output(call.dependency_output);
  for (const std::string& name : result.removed)
    name == output_ ? compiled.set_removes_output(true) : compiled.set_removes_dependencies(true);
  // A call has at most one further output.
  for (const records::Blob& dependencies : result.run.more_outputs())
    compiled.set_dependencies(store_.blobs().PathOf(dependencies));
  if (!compiled.dependencies().empty() || compiled.removes_dependencies())
    AddFile(compiled, call.dependency_output, compiled.dependencies(),
            v1::OutputFile::ARRIVAL_IN_PLACE);
  if (!result.run.has_output() && !compiled.removes_output()) return;
  // nvcc's own tools overwrite a file. The assembler and clang make a new one.
  const auto arrival = call.mode != "-c" ? v1::OutputFile::ARRIVAL_IN_PLACE
                       : call_.base.tool == Action::Tool::kClang
                           ? v1::OutputFile::ARRIVAL_BY_RENAME
                           : v1::OutputFile::ARRIVAL_AFTER_REMOVAL;
  AddFile(compiled, call.output,
          result.run.has_output() ? store_.blobs().PathOf(result.run.output()) : "", arrival);
}

}  // namespace opkiln
