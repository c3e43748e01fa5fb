#ifndef OPKILN_DAEMON_ENGINE_SINGLE_CALL_H_
#define OPKILN_DAEMON_ENGINE_SINGLE_CALL_H_

#include <functional>
#include <memory>

#include "daemon/engine/admission.h"

namespace opkiln {

// A call that shares its work with no other. It is on the wait list, so its caller gets progress,
// and an answer when the daemon stops. One task at a time uses it.
class SingleCall {
 public:
  using Handler = std::function<void(const std::shared_ptr<SingleCall>&)>;

  // Runs `handler` on the pool, unless the caller is refused. The handler has to call Finish() or
  // Hold() once.
  static void Start(Caller caller, Admission& admission, WaitList& wait_list, TaskRunner& tasks,
                    Handler handler);

  const Requester& requester() const { return requester_; }
  const v1::Waiter& caller_id() const { return caller_.id; }
  bool is_abandoned() const { return caller_.reply->abandoned(); }
  // Fails if the caller and the daemon may see different files at a path in `watch_sets`.
  Result<> CheckView(const WatchSets& watch_sets) const;
  // The same for some files. Each path must be absolute or empty.
  Result<> CheckView(const Strings& paths, Inputs& inputs) const;
  void Finish(Result<v1::Result> result);
  // Ends the call as Reply::Hold() does.
  void Hold(v1::Result result, std::function<void()> on_end);

 private:
  SingleCall(Caller caller, Admission& admission, WaitList& wait_list);
  // Takes the call off the wait list. Returns false if the list has answered the caller already.
  bool Leave();

  const Caller caller_;
  Admission& admission_;
  WaitList& wait_list_;
  const Digest key_ = Digest::Of(RandomHex());
  Requester requester_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_SINGLE_CALL_H_
