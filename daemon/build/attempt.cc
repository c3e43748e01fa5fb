#include "daemon/build/attempt.h"

#include "client/support/files.h"
#include "daemon/build/batch.h"
#include "daemon/build/diagnostics.h"
#include "daemon/inputs/searches.h"
#include "daemon/plan/commands.h"
#include "daemon/probe/doctor.h"
#include "daemon/probe/resolve.h"
#include "daemon/probe/symbol_versions.h"

namespace opkiln {
namespace {

// Keeps an answer within the 4 MB that gRPC clients take by default.
constexpr size_t kMaxWarningBytes = 256 << 10;
constexpr size_t kMaxCommandBytes = 2 << 20;

v1::Result Hit(const records::OpRecord& record, const Blobs& blobs) {
  v1::Result result;
  result.set_name(record.op());
  result.set_path(blobs.PathOf(record.library()));
  result.set_key(record.key());
  result.set_outcome(v1::OUTCOME_HIT);
  return result;
}

v1::Result DryRun(const Recipe& recipe, const std::vector<Action>& compiles) {
  v1::Result result;
  result.set_name(recipe.op.name());
  std::vector<records::Blob> objects;
  for (const Action& compile : compiles) {
    result.add_commands(ValidUtf8(compile.CommandLine()));
    objects.emplace_back().set_name(compile.output);
  }
  result.add_commands(ValidUtf8(PlanLink(recipe, objects).CommandLine()));
  return result;
}

}  // namespace

Attempt::Attempt(const Workshop& workshop, const Question& question, Clock::time_point since,
                 Activity& activity, Gate proceed)
    : workshop_(workshop),
      question_(question),
      activity_(activity),
      proceed_(std::move(proceed)),
      since_(since) {
  report_.set_outcome(v1::OUTCOME_HIT);
}

Verdict Attempt::Run() {
  const Store::Lease lease = workshop_.store.Hold();
  if (question_.wants_library()) {
    if (std::optional<Verdict> memo = FromMemo()) return *std::move(memo);
  }
  Survey plan(workshop_.inputs, since_);
  const Prober prober{plan, question_.environment, workshop_.package,
                      std::bind_front(&Attempt::RunProbe, this)};
  Verdict verdict{.result = Answer(prober), .op = op_, .library = library_, .as_of = since_};
  Conclude(plan, verdict);
  return verdict;
}

std::optional<Verdict> Attempt::FromMemo() {
  const auto record = workshop_.store.index().Get<records::OpRecord>(question_.memo_key.bytes());
  if (!record) return std::nullopt;
  Survey survey(workshop_.inputs, since_);
  if (record->has_gpus()) {
    const Result<v1::GpuReport> gpus = workshop_.gpus.Detect(question_.environment, survey);
    if (!gpus || gpus->SerializeAsString() != record->gpus()) return std::nullopt;
  }
  if (!workshop_.store.blobs().Touch(record->library()) ||
      !std::ranges::all_of(record->manifests(), [&](const auto& id) { return survey.Holds(id); })) {
    return std::nullopt;
  }
  return Verdict{.result = Hit(*record, workshop_.store.blobs()),
                 .op = record->op(),
                 .library = record->library(),
                 .witness = survey.witness(),
                 .as_of = since_,
                 .lasting = true};
}

Result<v1::Result> Attempt::Answer(const Prober& prober) {
  if (question_.method == Method::kBuild && !question_.has_op()) {
    if (question_.request.warm()) return Warm(workshop_.headers.Recent());
    return question_.request.has_alias()
               ? Fail(Code::kNotCached, "the op is not built")
               : Fail(Code::kInvalid, "the request has no op; set op or op_file");
  }
  TRY(proceed_({}));
  Hardware hardware = TRY(Hardware::For(question_.request.target(), workshop_.gpus, prober));
  if (question_.method == Method::kCheck) return CheckNode(question_.request, hardware, prober);
  if (question_.method == Method::kDescribe) return DescribeNode(hardware, prober);
  Result<v1::Result> result = Build(hardware, prober);
  gpus_ = hardware.detected();
  if (!result && result.error().code == Code::kToolchain) workshop_.gpus.ForgetEmpty();
  return result;
}

Result<v1::Result> Attempt::Build(Hardware& hardware, const Prober& prober) {
  const v1::BuildRequest& request = question_.request;
  v1::Op op = TRY(ReadOp(request, prober.survey));
  op_ = op.name();
  activity_.SetOp(op_);
  for (const std::string& input : request.alias().inputs()) {
    prober.survey.Note(Absolute(input, "/"), records::USE_READ);
  }
  Strings notes;
  const Recipe recipe = TRY(Resolve(std::move(op), hardware, prober, notes));
  const std::vector<Action> compiles = TRY(PlanCompiles(recipe));
  if (request.dry_run()) {
    v1::Result result = DryRun(recipe, compiles);
    result.mutable_notes()->Assign(notes.begin(), notes.end());
    return result;
  }
  TRY(proceed_(prober.survey.witness()));

  if (request.warm()) {
    std::vector<Headers::Wish> wishes;
    for (const Action& compile : compiles) {
      const std::optional<HeaderPlan> header = workshop_.headers.PlanFor(compile);
      if (header && std::ranges::none_of(wishes, [&](const auto& wish) {
            return wish.make.Key() == header->make.Key();
          })) {
        wishes.push_back({header->make, op_, question_.environment});
      }
    }
    return Warm(wishes);
  }
  const Action link = PlanLink(recipe, TRY(RunAll(compiles, recipe)));
  library_ = TRY(RunAll({link}, recipe))[0];
  const std::string path = workshop_.store.blobs().PathOf(library_);
  // What this process has loaded says nothing of a program, or of another node.
  const bool loads_here =
      !hardware.is_elsewhere() && !recipe.op.executable() && request.libstdcxx().starts_with('/');
  if (loads_here) prober.survey.Note(request.libstdcxx(), records::USE_READ);
  TRY(CheckRuntimeFits(path, loads_here ? request.libstdcxx() : "",
                       request.target().file().empty() ? "" : hardware.libc()));

  Hasher key;
  for (const Action& compile : compiles) key.Add(compile.Key().bytes());
  v1::Result result = report_;
  result.set_name(op_);
  result.set_path(path);
  result.set_key(ShortHex(key.Add(link.Key().bytes()).Finish().bytes()));
  if (result.outcome() == v1::OUTCOME_BUILT) {
    for (const std::string& note : notes) result.add_notes(op_ + ": " + note);
  }
  return result;
}

Result<std::vector<records::Blob>> Attempt::RunAll(const std::vector<Action>& actions,
                                                   const Recipe& recipe) {
  auto results = RunBatch(actions, AsRequester(), workshop_.executor, workshop_.headers,
                          workshop_.store.blobs());
  for (size_t i = 0; i < actions.size(); ++i) {
    if (const auto& ran = results[i]; ran && *ran) Note(actions[i], **ran);
  }
  std::vector<records::Blob> outputs;
  for (size_t i = 0; i < actions.size(); ++i) {
    std::optional<Result<Ran>>& result = results[i];
    if (!result) continue;  // Another has failed.
    const Ran ran = TRY(*std::move(result));
    if (ran.exit_code != 0) {
      const std::string log_path =
          TRY(workshop_.store.SaveLog(op_ + "-" + ShortHex(actions[i].Key().bytes()).substr(0, 8),
                                      actions[i].CommandLine() + "\n" + ran.run.log()));
      return Fail(Code::kCompile, ExplainFailure(actions[i], recipe, ran.run.log(), log_path));
    }
    outputs.push_back(ran.run.output());
  }
  return outputs;
}

Result<v1::Result> Attempt::Warm(const std::vector<Headers::Wish>& wishes) {
  v1::Result result = report_;
  result.set_name(op_);
  for (const std::string& problem :
       MakeHeaders(wishes, AsRequester(), workshop_.executor, workshop_.headers, result)) {
    result.add_notes(ValidUtf8(problem));
  }
  return result;
}

Requester Attempt::AsRequester() const {
  return {op_, question_.environment, since_, question_.request.cached_only(), activity_};
}

void Attempt::Note(const Action& action, const Ran& ran) {
  ran_.push_back(ran);
  if (action.is_probe()) return;
  if (ran.source == Ran::Source::kRun) {
    report_.set_outcome(v1::OUTCOME_BUILT);
    if (report_.ByteSizeLong() < kMaxCommandBytes)
      report_.add_commands(ValidUtf8(action.CommandLine()));
    std::string& warnings = *report_.mutable_warnings();
    warnings += ValidUtf8(ran.run.log().substr(0, kMaxWarningBytes - warnings.size()));
  } else if (ran.source == Ran::Source::kOthersRun && report_.outcome() == v1::OUTCOME_HIT) {
    report_.set_outcome(v1::OUTCOME_JOINED);
  }
}

Result<ProbeOutput> Attempt::RunProbe(const Action& action) {
  const Ran ran = TRY(workshop_.executor.Run(action, AsRequester()));
  Note(action, ran);
  ProbeOutput output{.ok = ran.exit_code == 0, .log = ran.run.log()};
  if (ran.run.has_output())
    output.output = TRY(ReadFile(workshop_.store.blobs().PathOf(ran.run.output())));
  return output;
}

void Attempt::Conclude(Survey& plan, Verdict& verdict) {
  const bool worked =
      std::ranges::any_of(ran_, [](const Ran& ran) { return ran.source != Ran::Source::kStore; });
  Survey check(workshop_.inputs, worked ? Clock::now() : since_);
  verdict.witness = plan.witness();
  if (ran_.empty()) return;

  records::OpRecord record;
  record.add_manifests(plan.StoreManifest());
  std::string untracked;
  for (const Ran& ran : ran_) {
    if (!Contains(record.manifests(), ran.run.manifest())) record.add_manifests(ran.run.manifest());
    if (!SearchesHold(ran.run.searches(), question_.environment, check))
      verdict.changed = "a program on PATH";
    if (!ran.changed.empty()) verdict.changed = ran.changed;
    if (!ran.untracked.empty()) untracked = ran.untracked;
  }
  const bool has_library = verdict.result && question_.wants_library();
  if (has_library && !IsIntact(verdict.result->path(), library_, check))
    verdict.changed = verdict.result->path();
  for (const std::string& id : record.manifests()) {
    if (!check.Holds(id) && verdict.changed.empty()) verdict.changed = "an input";
  }
  std::ranges::copy(check.witness(), std::back_inserter(verdict.witness));
  if (!verdict.changed.empty()) return;
  verdict.as_of = check.since();
  if (!has_library) return;
  if (!untracked.empty()) {
    verdict.result->add_notes(ValidUtf8(op_ +
                                        " is not kept and will be built again, because the "
                                        "compiler's inputs cannot be followed: " +
                                        untracked));
    return;
  }

  record.add_manifests(check.StoreManifest());
  record.set_op(op_);
  record.set_key(verdict.result->key());
  *record.mutable_library() = library_;
  if (gpus_) record.set_gpus(*gpus_);
  record.set_time(static_cast<int64_t>(WallSeconds()));
  // A full disk is no reason to withhold a library that is stored.
  std::ignore = workshop_.store.index().Put(question_.memo_key.bytes(), record);
  verdict.witness = check.witness();
  verdict.lasting = true;
}

}  // namespace opkiln
