#ifndef OPKILN_DAEMON_FRONTEND_OP_FRONTEND_H_
#define OPKILN_DAEMON_FRONTEND_OP_FRONTEND_H_

#include <string>

#include "daemon/frontend/frontend.h"
#include "daemon/toolchain/resolved_op.h"

namespace opkiln {

// The frontend for an op, whose graph is a compile for each source and one link.
class OpFrontend final : public Frontend {
 public:
  OpFrontend(const v1::BuildRequest& request, Store& store) : request_(request), store_(store) {}

  Result<ActionGraph> Plan(Hardware& hardware, const ProbeContext& context) override;
  std::string name() const override { return name_; }
  Strings notes() const override { return notes_; }
  Result<ActionResult> Localized(ActionResult result) override;
  void Respond(const GraphResult& graph, const ActionResult& result, v1::Result report,
               const Requester& requester, RecordingFileSystem& fs, Answer answer) override;

 private:
  Result<v1::Result> Explain(const GraphStep& failed);
  Result<v1::Result> CheckLibrary(v1::Result report, RecordingFileSystem& fs);

  const v1::BuildRequest& request_;
  Store& store_;

  std::string name_;
  Strings notes_;
  ResolvedOp resolved_;
  PathMap paths_;
  bool has_open_run_paths_ = false;
  bool is_for_another_node_ = false;
  std::string libc_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_FRONTEND_OP_FRONTEND_H_
