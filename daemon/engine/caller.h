#ifndef OPKILN_DAEMON_ENGINE_CALLER_H_
#define OPKILN_DAEMON_ENGINE_CALLER_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "common/base/resource_limits.h"
#include "common/base/result.h"
#include "common/config/environment.h"
#include "daemon/base/clock.h"
#include "daemon/exec/requester.h"
#include "opkiln.pb.h"

namespace opkiln {

// One caller's stream of events. Its methods may be called from any thread, and do not block.
class Reply {
 public:
  virtual ~Reply() = default;
  virtual void Progress(const v1::Progress& progress) = 0;
  // Called once. Progress after it is dropped.
  virtual void Finish(Result<v1::Result> result) = 0;
  // Called in place of Finish(). It sends the result and leaves the call open. `on_end` runs when
  // the caller has gone, on any thread, and must not block.
  virtual void Hold(v1::Result result, std::function<void()> on_end) = 0;
  virtual bool abandoned() const = 0;
};

// The process at the other end of a call.
struct Caller {
  using Variables = google::protobuf::Map<std::string, std::string>;

  // Fails if a variable is malformed or there are too many. `allowed` receives the variables that
  // are on the allow-list.
  static Result<Caller> From(const v1::Caller& message, const Variables& variables,
                             Environment& allowed);

  // Returns the Requester for the actions that run on this caller's behalf.
  Requester AsRequester(Time since, std::shared_ptr<BuildProgress> progress) const;

  std::shared_ptr<Reply> reply;
  Time arrived;
  v1::Waiter id;
  std::string cgroup;
  uint32_t session = 0;
  std::shared_ptr<const Environment> environment;  // All of the caller's variables.
  Limits limits;
  v1::Sharing sharing;
  Strings foreign_mounts;  // The mount points where its files differ from the daemon's.
  bool shows_progress = true;
  std::chrono::seconds heartbeat{1};  // The longest time that it allows between two events.
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_ENGINE_CALLER_H_
