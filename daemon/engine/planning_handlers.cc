#include "daemon/engine/planning_handlers.h"

#include "daemon/base/utf8.h"
#include "daemon/frontend/frontend.h"
#include "daemon/probe/compiler.h"
#include "daemon/probe/doctor.h"
#include "daemon/store/layout.h"

namespace opkiln {
namespace {

Result<v1::Result> RunFrameworkProbe(const v1::Invocation& request, const ProbeContext& context) {
  if (request.argv().empty()) return Fail(Code::kInvalid, "the probe has no command");
  Action action = ToolProbe(TRY(ResolveCommand(request.argv(0), "CC", context)), context);
  action.Add({request.argv().begin() + 1, request.argv().end()});
  action.files["probe.c"] = request.probe_source();
  v1::Result result;
  result.mutable_compiled()->set_exit_code(TRY(context.run(action)).ok ? 0 : 1);
  return result;
}

v1::Result WarmReport(v1::Result report, const Strings& ops,
                      const std::vector<Result<ActionResult>>& headers) {
  report.set_outcome(v1::OUTCOME_HIT);
  for (size_t i = 0; i < headers.size(); ++i) {
    if (!headers[i]) {
      report.add_notes(
          ValidUtf8(ops[i] + " gets no precompiled header: " + headers[i].error().message));
      continue;
    }
    report.set_headers(report.headers() + 1);
    if (headers[i]->source != ActionResult::Source::kStored) report.set_outcome(v1::OUTCOME_BUILT);
  }
  return report;
}

}  // namespace

void PlanningHandlers::Plan(const Message& message, const Call& call, Body body,
                            std::function<void(v1::Result)> next) {
  const Result<Settings> settings = Settings::From(*call->requester().environment);
  if (!settings) return call->Finish(std::unexpected(settings.error()));
  const auto result = std::make_shared<v1::Result>();
  planner_.Run(
      message->target(), *settings, call->requester(),
      [result, body = std::move(body)](Hardware& hardware,
                                       const ProbeContext& context) -> Result<> {
        *result = TRY(body(hardware, context));
        return {};
      },
      [call, result, next = std::move(next)](Result<> planned,
                                             const std::shared_ptr<PlanInputs>& inputs) {
        // Records the probes' inputs in `fs`, so that the view check covers them as it does in a
        // build.
        for (const ActionResult& probe : inputs->probes) ManifestsMatch(probe.run, inputs->fs);
        if (Result<> same_files = call->CheckView(inputs->fs.watch_sets()); !same_files)
          planned = std::move(same_files);
        if (!planned) return call->Finish(std::unexpected(planned.error()));
        next ? next(std::move(*result)) : call->Finish(*result);
      });
}

void PlanningHandlers::Check(const Message& message, const Call& call) {
  Plan(message, call, [message](Hardware& hardware, const ProbeContext& context) {
    return CheckNode(*message, hardware, context);
  });
}

void PlanningHandlers::Describe(const Message& message, const Call& call) {
  Plan(message, call, DescribeNode);
}

void PlanningHandlers::TestToolchain(const Message& message, const Call& call) {
  Plan(message, call, [message](Hardware&, const ProbeContext& context) {
    return RunFrameworkProbe(message->invocation(), context);
  });
}

void PlanningHandlers::ListCommands(const Message& message, const Call& call) {
  Plan(message, call,
       [this, message](Hardware& hardware, const ProbeContext& context) -> Result<v1::Result> {
         const std::unique_ptr<Frontend> frontend = FrontendFor(*message, store_, executor_);
         v1::Result result;
         const ActionGraph graph = TRY(frontend->Plan(hardware, context));
         for (const ActionGraph::Node& node : graph.nodes)
           result.add_commands(ValidUtf8(node.action.CommandLine()));
         for (const std::string& note : frontend->notes()) result.add_notes(note);
         result.set_name(frontend->name());
         return result;
       });
}

void PlanningHandlers::Warm(const Message& message, const Call& call) {
  const auto requests = std::make_shared<std::vector<PchRequest>>();
  const auto choose = [this, message, requests](Hardware& hardware,
                                                const ProbeContext& context) -> Result<v1::Result> {
    if (!context.settings.precompile)
      return Fail(Code::kInvalid,
                  "the setting precompile is off, so no header would be used; turn it on");
    v1::Result report;
    if (message->subject_case() == v1::BuildRequest::SUBJECT_NOT_SET) {
      *requests = headers_.Latest(context.environment);
      for (auto& [make, op, environment] : *requests) {
        if (make.paths.empty())
          make = WithRoots(make, EmptyFolder(store_.folder()),
                           {context.fs, environment, context.settings, context.package});
      }
      return report;
    }
    const std::unique_ptr<Frontend> frontend = FrontendFor(*message, store_, executor_);
    const ActionGraph graph = TRY(frontend->Plan(hardware, context));
    *requests = headers_.RequestsOf(graph, frontend->name(), context.environment);
    report.set_name(frontend->name());
    return report;
  };
  Plan(message, call, choose, [this, call, requests](v1::Result report) {
    call->requester().progress->SetOp(report.name());
    Strings ops;
    for (const PchRequest& request : *requests) ops.push_back(request.op);
    headers_.Warm(
        std::move(*requests), call->requester(),
        [call, report = std::move(report), ops](const std::vector<Result<ActionResult>>& made) {
          call->Finish(WarmReport(report, ops, made));
        });
  });
}

}  // namespace opkiln
