#ifndef OPKILN_DAEMON_FRONTEND_COMPILER_CALL_FRONTEND_H_
#define OPKILN_DAEMON_FRONTEND_COMPILER_CALL_FRONTEND_H_

#include <string>

#include "daemon/frontend/frontend.h"
#include "daemon/probe/resolve_invocation.h"

namespace opkiln {

// The frontend for a compiler call from the launcher, whose graph is one action. A failed compile
// is a result and not an error, since the launcher has to reproduce it. A call that the launcher
// could not reproduce fails with kUncacheable.
class CompilerCallFrontend final : public Frontend {
 public:
  CompilerCallFrontend(const v1::Invocation& request, Store& store, Executor& executor)
      : request_(request), store_(store), executor_(executor) {}

  Result<ActionGraph> Plan(Hardware& hardware, const ProbeContext& context) override;
  std::string name() const override { return name_; }
  Strings notes() const override { return {}; }
  bool NeedsAnotherPlan(const GraphResult& graph) override;
  Result<ActionResult> Localized(ActionResult result) override;
  void Respond(const GraphResult& graph, const ActionResult& result, v1::Result report,
               const Requester& requester, RecordingFileSystem& fs, Answer answer) override;

 private:
  // Parses the call and sets `name_`, also if the call has to run plainly.
  Result<Invocation> Read(bool as_given, RecordingFileSystem& fs);
  v1::Compiled Describe(const ActionResult& result) const;
  void DescribeEffects(const records::Run& run, v1::Compiled& compiled) const;
  void DescribeOutputs(const ActionResult& result, v1::Compiled& compiled) const;

  const v1::Invocation& request_;
  Store& store_;
  Executor& executor_;

  bool as_given_ = false;  // Set after a rewritten call did more than write its outputs.
  std::string name_;
  LauncherCall call_;
  PathMap paths_;
  std::string output_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_FRONTEND_COMPILER_CALL_FRONTEND_H_
