#include "daemon/engine/build_attempt.h"

#include <algorithm>
#include <optional>

#include "daemon/base/utf8.h"
#include "daemon/engine/build_report.h"
#include "daemon/frontend/frontend.h"

namespace opkiln {
namespace {

std::optional<Response> FromIndex(const BuildAttempts::Parts& parts, const Digest& key,
                                  const Requester& requester) {
  auto record = parts.store.index().Get<records::RequestRecord>(key.bytes());
  if (!record || (record->upload_owed() && parts.remote.WouldUploadNow(requester.sharing)))
    return std::nullopt;
  RecordingFileSystem fs(parts.inputs, requester.since);
  if (record->has_gpus()) {
    const Result<v1::GpuReport> gpus = parts.gpus.Detect(*requester.environment, fs);
    if (!gpus || gpus->SerializeAsString() != record->gpus()) return std::nullopt;
  }
  const records::Run& run = record->run();
  if (!parts.executor.cache().Adopt(run, PathMap(), requester, fs)) return std::nullopt;
  v1::Result result;
  result.set_name(record->op());
  result.set_path(parts.store.blobs().PathOf(run.output()));
  result.set_key(run.key());
  result.set_outcome(v1::OUTCOME_HIT);
  if (!record->compiled().empty())
    std::ignore = result.mutable_compiled()->ParseFromString(record->compiled());
  return Response{.result = std::move(result),
                  .op = record->op(),
                  .library = run.output(),
                  .seconds = run.seconds(),
                  .as_of = requester.since,
                  .environment = parts.environments.CheckFor(run.environment()),
                  .watch_sets = fs.watch_sets(),
                  .is_cacheable = !record->upload_owed()};
}

// Runs steps 2 to 4 of the list in build_attempt.h. One task at a time uses an Attempt.
class Attempt : public std::enable_shared_from_this<Attempt> {
 public:
  Attempt(const BuildAttempts::Parts& parts, std::shared_ptr<const ParsedRequest> request,
          Requester requester, BuildAttempts::Gate proceed, std::function<void(Response)> done)
      : parts_(parts),
        request_(std::move(request)),
        requester_(std::move(requester)),
        proceed_(std::move(proceed)),
        done_(std::move(done)),
        frontend_(FrontendFor(request_->message, parts.store, parts.executor)) {}

  // NOLINTBEGIN(misc-no-recursion): a frontend asks for another plan at most once.
  void Plan(const Settings& settings) {
    settings_ = settings;
    requester_.may_precompile = settings.precompile;
    const auto plan = [this](Hardware& hardware, const ProbeContext& context) -> Result<> {
      Result<ActionGraph> graph = frontend_->Plan(hardware, context);
      requester_.op = frontend_->name();
      requester_.progress->SetOp(requester_.op);
      graph_ = TRY(std::move(graph));
      return {};
    };
    parts_.planner.Run(request_->message.target(), settings_, requester_, plan,
                       std::bind_front(&Attempt::RunGraph, shared_from_this()));
  }

 private:
  void RunGraph(Result<> planned, std::shared_ptr<PlanInputs> inputs) {
    plan_ = std::move(inputs);
    if (planned) planned = proceed_(plan_->fs.watch_sets());
    if (!planned) return Finish(std::unexpected(planned.error()));
    parts_.graphs.Run(std::move(graph_), requester_,
                      std::bind_front(&Attempt::Respond, shared_from_this()));
  }

  void Respond(GraphResult result) {
    if (frontend_->NeedsAnotherPlan(result)) {
      result.lease.reset();
      return Plan(settings_);
    }
    result_ = std::move(result);
    if (!result_.error) return Finish(std::unexpected(result_.error.error()));
    const GraphStep* failed = result_.failed();
    Result<ActionResult> delivered = frontend_->Localized(
        failed != nullptr ? failed->result : result_.whole.value_or(ActionResult()));
    if (!delivered) return Finish(std::unexpected(delivered.error()));
    delivered_ = *std::move(delivered);
    v1::Result report = ReportFor(result_, requester_.op);
    if (result_.whole) report.set_path(parts_.store.blobs().PathOf(delivered_.run.output()));
    frontend_->Respond(result_, delivered_, std::move(report), requester_, plan_->fs,
                       std::bind_front(&Attempt::Finish, shared_from_this()));
  }

  // NOLINTEND(misc-no-recursion)

  void Finish(Result<v1::Result> answer) {
    Response response{.result = std::move(answer),
                      .op = requester_.op,
                      .as_of = requester_.since,
                      .watch_sets = plan_->fs.watch_sets()};
    Confirm(response);
    const bool failed =
        !response.result && IsBuildFailure(response.result.error()) && !response.op.empty();
    if (RunsPlainlyAfter(response.result, request_->message)) {
      parts_.history.Add(HistoryOfPlainCall(result_, requester_, response.result.error()));
    } else if (auto build =
                   HistoryFor(result_, requester_, failed ? response.result.error().message : "")) {
      parts_.history.Add(*std::move(build));
    }
    result_.lease.reset();
    done_(std::move(response));
  }

  // Every result that the answer depends on.
  std::vector<const ActionResult*> Results() const {
    std::vector<const ActionResult*> results;
    for (const ActionResult& probe : plan_->probes) results.push_back(&probe);
    for (const GraphStep& step : result_.steps) results.push_back(&step.result);
    if (result_.steps.empty() && result_.whole) results.push_back(&*result_.whole);
    return results;
  }

  // Checks all inputs of the response again, to set `as_of` or `changed`. Stores the response if
  // its inputs are unchanged and were all traced.
  void Confirm(Response& response) {
    const std::vector<const ActionResult*> results = Results();
    if (results.empty()) return;
    // If every result came from the store, the checks made during the lookups are recent enough.
    Requester checker = requester_;
    if (std::ranges::any_of(
            results, [](auto* result) { return result->source != ActionResult::Source::kStored; }))
      checker.since = SteadyClock::now();
    // A command that ended in an error, as after a timeout, has no manifest to check.
    Time as_of = result_.error ? checker.since : requester_.since;
    std::string untracked;
    const bool has_library = response.result && result_.whole;
    // `all` merges the inputs of the planning and of all actions, with this requester's paths.
    records::Run all = has_library ? delivered_.run : records::Run();
    all.clear_roots();
    all.clear_pinned_roots();
    all.clear_log();
    all.clear_standard_output();
    all.clear_effects();
    all.set_revision(kRunRevision);
    (has_library ? *all.add_more_manifests() : *all.mutable_manifest()) = plan_->fs.StoreManifest();
    for (const ActionResult* result : results) {
      MergeInputs(result->run, all);
      if (!result->changed.empty()) response.changed = result->changed;
      if (result->untracked.empty()) continue;
      untracked = result->untracked;
      // The check cannot see an edit to an input that was not traced.
      as_of = std::min(as_of, result->started);
    }
    response.environment = parts_.environments.CheckFor(all.environment());

    RecordingFileSystem fs(parts_.inputs, checker.since);
    const Result<ActionResult> fits = parts_.executor.cache().Adopt(all, PathMap(), checker, fs);
    std::ranges::copy(fs.watch_sets(), std::back_inserter(response.watch_sets));
    if (!fits && response.changed.empty()) response.changed = fits.error().message;
    if (!response.changed.empty()) return;
    response.as_of = as_of;
    if (!has_library) return;
    response.library = all.output();
    response.seconds = all.seconds();
    if (untracked.empty()) return Keep(std::move(all), fs, response);
    // The launcher prints only what the compiler does.
    if (request_->message.has_invocation()) return;
    response.result->add_notes(ValidUtf8(
        response.op +
        " is not kept and will be built again, because the compiler's inputs cannot be followed: " +
        untracked));
  }

  void Keep(records::Run all, RecordingFileSystem& checked, Response& response) {
    // PATH and the trusted keys are part of the request's key. So the PATH searches and the signer
    // check can be replaced by a manifest of the files that those checks read.
    all.add_more_manifests(checked.StoreManifest());
    all.clear_searches();
    all.set_foreign(false);
    records::RequestRecord record;
    record.set_op(response.op);
    *record.mutable_run() = std::move(all);
    record.set_compiled(response.result->compiled().SerializeAsString());
    if (const std::optional<std::string>& gpus = plan_->gpus) record.set_gpus(*gpus);
    record.set_time(static_cast<int64_t>(WallSeconds(parts_.store.clock().WallNow())));
    record.set_upload_owed(GraphRunner::IsToUpload(result_, requester_));
    // A full disk is no reason to withhold a library that is stored.
    Index& index = parts_.store.index();
    std::ignore = index.Put(request_->key.bytes(), record);
    parts_.graphs.Publish(result_, requester_,
                          [&index, key = request_->key, library = response.library.digest()] {
                            auto stored = index.Get<records::RequestRecord>(key.bytes());
                            if (!stored || stored->run().output().digest() != library) return;
                            stored->set_upload_owed(false);
                            std::ignore = index.Put(key.bytes(), *stored);
                          });
    response.watch_sets = checked.watch_sets();
    response.is_cacheable = !record.upload_owed();
  }

  const BuildAttempts::Parts& parts_;
  const std::shared_ptr<const ParsedRequest> request_;
  Requester requester_;
  const BuildAttempts::Gate proceed_;
  const std::function<void(Response)> done_;
  const std::unique_ptr<Frontend> frontend_;

  Settings settings_;
  ActionGraph graph_;
  std::shared_ptr<PlanInputs> plan_;
  GraphResult result_;
  ActionResult delivered_;  // The graph's result or its failure, with this requester's paths.
};

Result<Settings> SettingsIfPlannable(const ParsedRequest& request, const Requester& requester,
                                     const BuildAttempts::Gate& proceed) {
  if (!request.has_subject()) {
    return request.message.has_alias()
               ? Fail(Code::kNotCached, "the op is not built")
               : Fail(Code::kInvalid, "the request has no op; set op or op_file");
  }
  TRY(proceed({}));
  return Settings::From(*requester.environment);
}

}  // namespace

void BuildAttempts::Run(std::shared_ptr<const ParsedRequest> request, Requester requester,
                        Gate proceed, std::function<void(Response)> done) {
  if (std::optional<Response> stored = FromIndex(parts_, request->key, requester))
    return done(*std::move(stored));
  const Result<Settings> settings = SettingsIfPlannable(*request, requester, proceed);
  if (!settings)
    return done({.result = std::unexpected(settings.error()), .as_of = requester.since});
  std::make_shared<Attempt>(parts_, std::move(request), std::move(requester), std::move(proceed),
                            std::move(done))
      ->Plan(*settings);
}

}  // namespace opkiln
