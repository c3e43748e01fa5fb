#include "daemon/frontend/compiler_call_frontend.h"

#include "common/base/files.h"
#include "daemon/base/utf8.h"
#include "daemon/frontend/blame.h"
#include "daemon/paths/dependency_file.h"
#include "daemon/paths/folders.h"
#include "daemon/paths/roots.h"
#include "daemon/probe/toolkit.h"

namespace opkiln {

Result<ActionGraph> CompilerCallFrontend::Plan(Hardware& hardware, const ProbeContext& context) {
  ProbeContext for_launcher = context;
  for_launcher.run = [&](Action probe) {
    probe.for_launcher = true;
    return context.run(probe);
  };
  call_ = TRY(ResolveInvocation(request_, hardware, for_launcher));
  name_ = ValidUtf8(std::string(BaseName(call_.invocation.source)));
  Action action = PlanInvocation(call_.invocation, call_.base);
  const GraphKey literal_key = KeyOf({{{action}}});
  RootHints hints{.takes_prefix_maps = call_.compiler.takes_prefix_maps()};
  if (action.is_gpu_compiler()) hints.toolkit = DirName(DirName(call_.invocation.compiler));
  // Only a source in a build tool's folder gets other internal names than nvcc would give it.
  if (const auto known = KnownFolderOf(action.source);
      action.is_nvcc() && known && known->kind == RootKind::kSourceTree) {
    hints.takes_source_names =
        InspectNvcc(call_.invocation.compiler, hardware.cpu().machine(), for_launcher)
            .value_or(Toolkit())
            .takes_source_names();
  }
  Relocate({&action}, hints, context);
  paths_ = action.paths;
  output_ = action.main_output();
  return ActionGraph{{{std::move(action)}},
                     paths_.empty() ? std::nullopt : std::optional(literal_key)};
}

Result<ActionResult> CompilerCallFrontend::Localized(ActionResult result) {
  const PathMove move(PathMap(result.run.builder_roots()), paths_);
  if (move.empty()) return result;
  for (records::Blob& dependencies : *result.run.mutable_more_outputs()) {
    const std::string text = TRY(ReadFile(store_.blobs().PathOf(dependencies)));
    dependencies = TRY(
        store_.AddBlob(MovedDependencies(text, move, call_.base.tool), dependencies, result.pins));
  }
  return result;
}

void CompilerCallFrontend::Respond(const GraphResult& /*graph*/, const ActionResult& result,
                                   v1::Result report, const Requester& requester,
                                   RecordingFileSystem& /*fs*/, Answer answer) {
  const std::string& log = result.run.log();
  // After an untracked run, or a failure with no error message, the launcher runs the plain
  // command. That has all the side effects, and shows the real error.
  if (!result.untracked.empty() ||
      (result.exit_code != 0 && !log.contains("error") && !log.contains("fatal")))
    return answer(Fail(Code::kUncacheable, "not cached: " + result.untracked));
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
  compiled.set_output(call_.invocation.output);
  compiled.set_dependency_output(call_.invocation.dependency_output);
  // A call has at most one further output.
  for (const records::Blob& dependencies : result.run.more_outputs())
    compiled.set_dependencies(store_.blobs().PathOf(dependencies));
  for (const std::string& name : result.removed)
    name == output_ ? compiled.set_removes_output(true) : compiled.set_removes_dependencies(true);
  return compiled;
}

}  // namespace opkiln
