#include "daemon/engine/single_call.h"

#include <utility>

#include "common/base/files.h"

namespace opkiln {

SingleCall::SingleCall(Caller caller, Admission& admission, WaitList& wait_list)
    : caller_(std::move(caller)), admission_(admission), wait_list_(wait_list) {}

void SingleCall::Start(Caller caller, Admission& admission, WaitList& wait_list, TaskRunner& tasks,
                       Handler handler) {
  const std::shared_ptr<SingleCall> call(new SingleCall(std::move(caller), admission, wait_list));
  const Result<WaitList::Joined> joined = admission.Enter(call->key_, call->caller_);
  if (!joined) return call->caller_.reply->Finish(std::unexpected(joined.error()));
  call->requester_ = call->caller_.AsRequester(call->caller_.arrived, joined->progress);
  tasks.Post([call, handler = std::move(handler)] {
    const Result<> is_current = call->admission_.CheckOwnPrograms();
    is_current ? handler(call) : call->Finish(std::unexpected(is_current.error()));
  });
}

Result<> SingleCall::CheckView(const WatchSets& watch_sets) const {
  return admission_.SeesOtherFiles(caller_, watch_sets) ? OtherView() : Result<>();
}

Result<> SingleCall::CheckView(const Strings& paths, Inputs& inputs) const {
  RecordingFileSystem fs(inputs, requester_.since);
  for (const std::string& path : paths) {
    if (path.empty()) continue;
    if (!path.starts_with('/') || path.contains('\0'))
      return Fail(Code::kInvalid, "'" + path + "' is not an absolute path");
    if (!caller_.foreign_mounts.empty()) fs.IsFile(Absolute(path, "/"));
  }
  return CheckView(fs.watch_sets());
}

bool SingleCall::Leave() {
  const bool was_waiting = !wait_list_.Take(key_, [](const Caller&) { return true; }).empty();
  wait_list_.EndIfEmpty(key_);
  return was_waiting;
}

void SingleCall::Finish(Result<v1::Result> result) {
  if (Leave()) caller_.reply->Finish(std::move(result));
}

void SingleCall::Hold(v1::Result result, std::function<void()> on_end) {
  Leave() ? caller_.reply->Hold(std::move(result), std::move(on_end)) : on_end();
}

}  // namespace opkiln
