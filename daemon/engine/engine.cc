#include "daemon/engine/engine.h"

#include <fmt/core.h>
#include <unistd.h>

#include "daemon/engine/revalidation.h"
#include "daemon/probe/node.h"
#include "daemon/toolchain/revision.h"

namespace opkiln {

Engine::Engine(const std::string& folder, const Settings& settings, Package package, Seams seams,
               std::function<void()> retire)
    : tasks_(seams.tasks),
      package_(std::move(package)),
      compile_timeout_(settings.compile_timeout),
      started_(tasks_.clock().Now()),
      store_(folder, settings.max_size, tasks_.clock()),
      evictor_(store_),
      inputs_(store_, tasks_, settings.max_watches, settings.immutable),
      environments_(inputs_, store_.index(), LocalCpuDetails()),
      remote_(store_, inputs_.tree(), tasks_, std::move(seams.open_tier)),
      actions_(store_, inputs_, environments_,
               [this](records::Run run) {
                 return Upgraded(std::move(run), store_, *inputs_.tree().mounts());
               }),
      scheduler_(tasks_, std::move(seams.measure), compile_timeout_ + compile_timeout_ / 10),
      relocator_(store_),
      executor_({store_, inputs_, environments_, actions_, scheduler_, tuner_, relocator_,
                 seams.commands, tasks_}),
      gpus_(package_),
      headers_(store_, executor_),
      graphs_(store_, inputs_, executor_, headers_, remote_),
      history_(folder + "/history.db", settings.history_age, store_.index(), tasks_),
      planner_(inputs_, store_.blobs(), executor_, graphs_, gpus_, package_),
      requests_(inputs_.tree(), store_.blobs(), tasks_.clock()),
      wait_list_(tasks_.clock()),
      admission_(inputs_.tree(), gpus_, wait_list_, package_, std::move(retire)),
      attempts_(
          {store_, inputs_, environments_, gpus_, executor_, planner_, graphs_, remote_, history_}),
      builds_({admission_, wait_list_, requests_, attempts_, store_, evictor_, inputs_.tree(),
               history_, tasks_}),
      planning_(planner_, headers_, store_, executor_),
      sharing_(store_, inputs_, actions_, remote_, history_),
      entries_(store_, inputs_, remote_, history_, tasks_),
      entry_handlers_(entries_, store_, inputs_, tasks_),
      housekeeper_(store_, evictor_, inputs_.tree(), tasks_) {}

template <typename Message>
void Engine::StartCall(Message message, const std::shared_ptr<Reply>& reply, auto handler) {
  Result<Caller> caller = admission_.Parse(message, message.caller(), reply);
  if (!caller) return reply->Finish(std::unexpected(caller.error()));
  SingleCall::Start(*std::move(caller), admission_, wait_list_, tasks_,
                    std::bind_front(std::move(handler), std::move(message)));
}

template <typename Message, typename Handlers>
void Engine::StartCall(Message message, const std::shared_ptr<Reply>& reply, Handlers& handlers,
                       Result<v1::Result> (Handlers::*handler)(const Message&, const SingleCall&)) {
  StartCall(std::move(message), reply,
            [&handlers, handler](const Message& request, const std::shared_ptr<SingleCall>& call) {
              call->Finish((handlers.*handler)(request, *call));
            });
}

void Engine::Build(v1::BuildRequest message, const std::shared_ptr<Reply>& reply) {
  if (message.invocation().has_probe_source())
    return StartPlanning(std::move(message), reply, &PlanningHandlers::TestToolchain);
  if (message.dry_run() && message.subject_case() != v1::BuildRequest::SUBJECT_NOT_SET)
    return StartPlanning(std::move(message), reply, &PlanningHandlers::ListCommands);
  Result<ParsedRequest> request = admission_.Parse(std::move(message), reply);
  request ? builds_.Build(*std::move(request)) : reply->Finish(std::unexpected(request.error()));
}

void Engine::Check(v1::BuildRequest message, const std::shared_ptr<Reply>& reply) {
  StartPlanning(std::move(message), reply, &PlanningHandlers::Check);
}

void Engine::Describe(v1::BuildRequest message, const std::shared_ptr<Reply>& reply) {
  StartPlanning(std::move(message), reply, &PlanningHandlers::Describe);
}

void Engine::Warm(v1::BuildRequest message, const std::shared_ptr<Reply>& reply) {
  StartPlanning(std::move(message), reply, &PlanningHandlers::Warm);
}

void Engine::Export(v1::ExportRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply, sharing_, &SharingHandlers::Export);
}

void Engine::Import(v1::ImportRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply, sharing_, &SharingHandlers::Import);
}

void Engine::GetKey(v1::KeyRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply, sharing_, &SharingHandlers::GetKey);
}

void Engine::GetEntries(v1::GetEntriesRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply, std::bind_front(&EntryHandlers::Get, &entry_handlers_));
}

void Engine::PutEntries(v1::PutEntriesRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply, entry_handlers_, &EntryHandlers::Put);
}

void Engine::HashFiles(v1::HashFilesRequest message, const std::shared_ptr<Reply>& reply) {
  StartCall(std::move(message), reply,
            std::bind_front(&EntryHandlers::HashFiles, &entry_handlers_));
}

void Engine::StartPlanning(v1::BuildRequest message, const std::shared_ptr<Reply>& reply,
                           PlanningHandler handler) {
  Result<ParsedRequest> request = admission_.Parse(std::move(message), reply);
  if (!request) return reply->Finish(std::unexpected(request.error()));
  SingleCall::Start(
      std::move(request->caller), admission_, wait_list_, tasks_,
      std::bind_front(handler, &planning_,
                      std::make_shared<v1::BuildRequest>(std::move(request->message))));
}

v1::Status Engine::Status() {
  const auto started = [&](Action::Kind kind) {
    return static_cast<double>(executor_.started(kind));
  };
  v1::Status status;
  status.set_pid(getpid());
  status.set_version(OPKILN_VERSION);
  status.set_uptime_seconds(Seconds(tasks_.clock().Now() - started_));
  status.set_store_bytes(static_cast<double>(store_.Bytes()));
  status.set_store_limit_bytes(static_cast<double>(store_.max_bytes()));
  status.set_revalidated(revalidated_);
  status.set_compiles(started(Action::Kind::kCompile));
  status.set_links(started(Action::Kind::kLink));
  status.set_probes(started(Action::Kind::kProbe) + started(Action::Kind::kPythonProbe));
  status.set_headers(started(Action::Kind::kHeader));
  status.set_compiles_with_header(static_cast<double>(executor_.shortcuts()));
  status.set_background(headers_.InBackground());
  status.set_unwatched_checks(static_cast<double>(inputs_.tree().unwatched_checks()));
  for (const auto& [reason, count] : history_.Reasons())
    (*status.mutable_misses_by_reason())[reason] = count;
  builds_.Describe(status);
  remote_.Describe(status);
  wait_list_.Describe(status);
  entries_.Describe(status);
  return status;
}

v1::CollectReport Engine::Collect(const v1::CollectRequest& request) {
  if (request.op().empty())
    return evictor_.ShrinkTo(request.has_max_bytes() ? request.max_bytes() : store_.max_bytes());
  const v1::CollectReport report = evictor_.Forget(request.op());
  requests_.Clear();
  return report;
}

void Engine::Revalidate() {
  tasks_.Start([this] {
    opkiln::Revalidate(store_, inputs_, revalidated_, [this] { return executor_.cancelled(); });
  });
}

void Engine::Tick() {
  const std::string blocked =
      compile_timeout_.count() > 0 ? inputs_.tree().BlockedFor(compile_timeout_) : "";
  if (!blocked.empty()) {
    wait_list_.FailStalled(
        compile_timeout_ + std::chrono::seconds(1),
        {Code::kSystem,
         fmt::format("the file system of {} has not answered for {} s; repair or unmount it",
                     blocked, compile_timeout_.count())});
  }
  wait_list_.SendProgress();
  remote_.CloseIdle();
  housekeeper_.Tick(/*is_busy=*/wait_list_.IdleFor() == Duration::zero());
}

void Engine::Stop() {
  wait_list_.Close();
  entries_.Stop();
  executor_.Cancel();
}

void Engine::SaveFileEvents() {
  inputs_.tree().Drain();
  inputs_.tree().EraseStaleDigests();
}

}  // namespace opkiln
