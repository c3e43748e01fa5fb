#ifndef OPKILN_DAEMON_FRONTEND_FRONTEND_H_
#define OPKILN_DAEMON_FRONTEND_FRONTEND_H_

#include <functional>
#include <memory>
#include <string>

#include "daemon/exec/graph_runner.h"
#include "daemon/probe/hardware.h"
#include "opkiln.pb.h"

namespace opkiln {

// Turns one kind of request into a graph of actions, and the graph's result into the answer. A new
// kind of request is a class of this interface, and a case in FrontendFor().
//
// One task at a time uses it. The request and the parts that it is given outlive it.
class Frontend {
 public:
  using Answer = std::function<void(Result<v1::Result>)>;

  virtual ~Frontend() = default;

  // Returns the request's graph. It is called again after each probe that has to run, as
  // daemon/exec/restart.h describes.
  virtual Result<ActionGraph> Plan(Hardware& hardware, const ProbeContext& context) = 0;
  // The name in the history and in `status`. Empty until Plan() has got that far.
  virtual std::string name() const = 0;
  // What planning has to tell the user.
  virtual Strings notes() const = 0;

  // Whether the graph's result shows that the request needs another plan. If so, Plan() is called
  // again, and must not lead to the same finding.
  virtual bool NeedsAnotherPlan(const GraphResult& /*graph*/) { return false; }

  // Returns the result with this requester's folders in the outputs that hold paths. What is stored
  // and shared stays as it is.
  virtual Result<ActionResult> Localized(ActionResult result) = 0;

  // Turns the result of a graph that ended without an error into the answer. A command may still
  // have failed. `result` is what Localized() made of the graph's result or failure. `report` holds
  // the fields that all frontends share. `fs` records any further file that the answer depends on.
  // Calls `answer` once, perhaps before it returns.
  virtual void Respond(const GraphResult& graph, const ActionResult& result, v1::Result report,
                       const Requester& requester, RecordingFileSystem& fs, Answer answer) = 0;
};

std::unique_ptr<Frontend> FrontendFor(const v1::BuildRequest& request, Store& store,
                                      Executor& executor);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_FRONTEND_FRONTEND_H_
