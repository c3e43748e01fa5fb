#ifndef OPKILN_DAEMON_ENGINE_ENGINE_H_
#define OPKILN_DAEMON_ENGINE_ENGINE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "daemon/engine/build_handler.h"
#include "daemon/engine/entry_handlers.h"
#include "daemon/engine/housekeeper.h"
#include "daemon/engine/planning_handlers.h"
#include "daemon/engine/sharing_handlers.h"
#include "daemon/paths/compiler_relocator.h"
#include "daemon/toolchain/compiler_tuner.h"

namespace opkiln {

// The daemon without its sockets. It owns the parts, wires them together, and has one method for
// each call of the service. Thread-safe.
//
// The task runner has to be empty before this is destroyed. After Stop(), the remaining tasks end
// in bounded time.
class Engine {
 public:
  // The dependencies that tests replace with fakes.
  struct Seams {
    TaskRunner& tasks;
    CommandRunner& commands;
    std::function<Capacity()> measure;
    TierFactory open_tier;
  };

  // Store::Prepare() must have been called on `folder`. The engine calls `retire` to stop the
  // daemon.
  Engine(const std::string& folder, const Settings& settings, Package package, Seams seams,
         std::function<void()> retire);

  // These do not block, and finish `reply` once.
  void Build(v1::BuildRequest message, const std::shared_ptr<Reply>& reply);
  void Check(v1::BuildRequest message, const std::shared_ptr<Reply>& reply);
  void Describe(v1::BuildRequest message, const std::shared_ptr<Reply>& reply);
  void Warm(v1::BuildRequest message, const std::shared_ptr<Reply>& reply);
  void Export(v1::ExportRequest message, const std::shared_ptr<Reply>& reply);
  void Import(v1::ImportRequest message, const std::shared_ptr<Reply>& reply);
  void GetKey(v1::KeyRequest message, const std::shared_ptr<Reply>& reply);
  void GetEntries(v1::GetEntriesRequest message, const std::shared_ptr<Reply>& reply);
  void PutEntries(v1::PutEntriesRequest message, const std::shared_ptr<Reply>& reply);
  void HashFiles(v1::HashFilesRequest message, const std::shared_ptr<Reply>& reply);

  // These block.
  v1::Status Status();
  v1::CollectReport Collect(const v1::CollectRequest& request);
  void FlushUploads() { remote_.Flush(); }
  History& history() { return history_; }

  // Starts to check the inputs of the ops that were served last.
  void Revalidate();
  // Sends progress, starts the housekeeping, and fails the requests that wait for a hung file
  // system. Call it every second. It does not block.
  void Tick();
  Duration IdleFor() { return entries_.has_leases() ? Duration::zero() : wait_list_.IdleFor(); }
  // Answers all callers with kUnavailable, and ends all commands.
  void Stop();
  // Erases the stored digests of files that inotify reported as written. The next daemon could miss
  // such a write, which may change no timestamp. Call it last.
  void SaveFileEvents();

 private:
  using PlanningHandler = void (PlanningHandlers::*)(const PlanningHandlers::Message&,
                                                     const PlanningHandlers::Call&);

  void StartPlanning(v1::BuildRequest message, const std::shared_ptr<Reply>& reply,
                     PlanningHandler handler);
  // Runs `handler(message, call)` on the pool. The handler has to end the call.
  template <typename Message>
  void StartCall(Message message, const std::shared_ptr<Reply>& reply, auto handler);
  // The same for a method of `handlers` that returns the answer.
  template <typename Message, typename Handlers>
  void StartCall(Message message, const std::shared_ptr<Reply>& reply, Handlers& handlers,
                 Result<v1::Result> (Handlers::*handler)(const Message&, const SingleCall&));

  TaskRunner& tasks_;
  const Package package_;
  const std::chrono::seconds compile_timeout_;
  const Time started_;
  std::atomic<int> revalidated_ = 0;

  // The members below are in dependency order: each may use those above it.
  Store store_;
  Evictor evictor_;
  Inputs inputs_;
  EnvironmentUses environments_;
  RemoteCache remote_;
  ActionCache actions_;
  Scheduler scheduler_;
  CompilerTuner tuner_;
  CompilerRelocator relocator_;
  Executor executor_;
  GpuCache gpus_;
  PchCache headers_;
  GraphRunner graphs_;
  History history_;
  Planner planner_;
  RequestCache requests_;
  WaitList wait_list_;
  Admission admission_;
  BuildAttempts attempts_;
  BuildHandler builds_;
  PlanningHandlers planning_;
  SharingHandlers sharing_;
  EntryService entries_;
  EntryHandlers entry_handlers_;
  Housekeeper housekeeper_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_ENGINE_H_
