#ifndef OPKILN_DAEMON_ENGINE_BUILD_HANDLER_H_
#define OPKILN_DAEMON_ENGINE_BUILD_HANDLER_H_

#include <array>
#include <atomic>
#include <memory>

#include "daemon/engine/admission.h"
#include "daemon/engine/build_attempt.h"
#include "daemon/engine/request_cache.h"
#include "daemon/store/evictor.h"

namespace opkiln {

// Answers Build. A hit is answered on the calling thread. Equal requests that miss share one build,
// which is tried again after an edit or a full disk.
//
// A caller gets only a response that was found true after it asked. So one that joins a build after
// an edit never gets the code from before the edit. Thread-safe.
class BuildHandler {
 public:
  // The referenced objects must outlive the BuildHandler.
  struct Parts {
    Admission& admission;
    WaitList& wait_list;
    RequestCache& cache;
    BuildAttempts& attempts;
    Store& store;
    Evictor& evictor;
    FileTree& tree;
    History& history;
    TaskRunner& tasks;
  };

  explicit BuildHandler(const Parts& parts) : parts_(parts) {}

  // Does not block.
  void Build(ParsedRequest request);

  // Fills in the counts of outcomes.
  void Describe(v1::Status& status) const;

 private:
  struct SharedBuild;
  using Shared = std::shared_ptr<SharedBuild>;

  // Starts a round if any caller still waits. A round gets one response, in one or more attempts.
  void StartRound(const Shared& build);
  void Try(const Shared& build);
  Result<> Proceed(const SharedBuild& build, const WatchSets& plan);
  void OnResponse(const Shared& build, Response response);
  void EndRound(const Shared& build, const Response& response);
  // Answers one caller. `is_first` marks the one caller who gets the notes, the warnings and the
  // outcome "built". Returns false if the caller was refused because it sees other files.
  bool Deliver(const Caller& caller, const ParsedRequest& request, const Response& response,
               bool is_first);

  const Parts parts_;
  std::atomic<double> seconds_saved_ = 0;
  std::atomic<bool> told_of_home_ = false;
  std::array<std::atomic<uint64_t>, v1::Outcome_ARRAYSIZE> outcomes_{};
  std::array<std::atomic<uint64_t>, kPlainReasonNames.size()> plain_calls_{};
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_BUILD_HANDLER_H_
