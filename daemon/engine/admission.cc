#include "daemon/engine/admission.h"

#include <google/protobuf/unknown_field_set.h>
#include <spdlog/spdlog.h>

#include <algorithm>

namespace opkiln {
namespace {

const google::protobuf::UnknownFieldSet& UnknownFields(const google::protobuf::Message& message) {
  return message.GetReflection()->GetUnknownFields(message);
}

std::unexpected<Error> Outdated() {
  return Fail(Code::kOutdated, "the daemon is opkiln " OPKILN_VERSION
                               ", and the request is from a newer one. Run `opkiln stop`, and the "
                               "newer client will start its own");
}

// Rejects a request with unknown fields, since ignoring one could build the wrong thing.
Result<> CheckRelease(const v1::BuildRequest& message) {
  const auto& unknown = UnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    if (!v1::BuildRequest::descriptor()->IsReservedNumber(unknown.field(i).number())) continue;
    return Fail(Code::kInvalid,
                "the daemon is opkiln " OPKILN_VERSION
                ", which has calls of their own for warm, export, import and key. Use its "
                "`opkiln` command, or run `opkiln stop` and ask again");
  }
  const bool is_known =
      message.protocol() <= v1::PROTOCOL_CURRENT && unknown.empty() &&
      UnknownFields(message.op()).empty() && UnknownFields(message.target()).empty() &&
      UnknownFields(message.alias()).empty() && UnknownFields(message.invocation()).empty();
  return is_known ? Result<>() : Outdated();
}

}  // namespace

Admission::Admission(FileTree& tree, GpuCache& gpus, WaitList& wait_list, const Package& package,
                     std::function<void()> retire)
    : tree_(tree),
      gpus_(gpus),
      wait_list_(wait_list),
      package_(package),
      retire_(std::move(retire)),
      runner_inode_(Look(package.runner()).identity.inode) {}

Result<ParsedRequest> Admission::Parse(v1::BuildRequest message, std::shared_ptr<Reply> reply) {
  TRY(CheckRelease(message));
  Environment allowed;
  Caller caller = TRY(Identify(message.caller(), message.environment(), std::move(reply), allowed));
  if (message.target().has_gpus_seen()) {
    gpus_.Learn(caller.cgroup, message.target().gpus_seen());
  } else if (auto seen = gpus_.Recall(caller.cgroup)) {
    *message.mutable_target()->mutable_gpus_seen() = *std::move(seen);
  }
  message.clear_environment();
  message.clear_caller();
  const Digest key = RequestKey(message, allowed, caller.sharing);
  return ParsedRequest{std::move(message), std::move(caller), key};
}

Result<Caller> Admission::Parse(const google::protobuf::Message& message, const v1::Caller& caller,
                                std::shared_ptr<Reply> reply) {
  if (!UnknownFields(message).empty()) return Outdated();
  Environment allowed;
  return Identify(caller, {}, std::move(reply), allowed);
}

Result<Caller> Admission::Identify(const v1::Caller& message, const Caller::Variables& variables,
                                   std::shared_ptr<Reply> reply, Environment& allowed) {
  const Time arrived = SteadyClock::now();
  wait_list_.Touch();
  Strings foreign_mounts = message.has_view() ? TRY(ForeignMounts(message.view())) : Strings();
  Caller caller = TRY(Caller::From(message, variables, allowed));
  caller.reply = std::move(reply);
  caller.arrived = arrived;
  caller.foreign_mounts = std::move(foreign_mounts);
  return caller;
}

Result<Strings> Admission::ForeignMounts(const v1::View& view) {
  if (ViewId{view.mount_namespace(), view.root_device(), view.root_inode()} == view_) return {};
  if (view.root_device() != view_.root_device || view.root_inode() != view_.root_inode)
    return OtherView();
  // A job's private /tmp gives it another mount namespace, in which the inputs are usually the
  // same. The mount tables decide.
  if (view.mounts().empty()) return Fail(Code::kNeedMounts, "send the mount table");
  Strings points = tree_.mounts()->DifferingPoints(MountTable(view.mounts()));
  if (std::ranges::contains(points, "/")) return OtherView();
  return points;
}

bool Admission::SeesOtherFiles(const Caller& caller, const WatchSets& watch_sets) {
  return std::ranges::any_of(caller.foreign_mounts, [&](const std::string& point) {
    return tree_.Crosses(watch_sets, point);
  });
}

Result<WaitList::Joined> Admission::Enter(const Digest& key, Caller caller) {
  if (CanGrant(limits_, caller.limits)) return wait_list_.Add(key, std::move(caller));
  // A daemon has the hard limits of the process that started it, and cannot raise them. An idle
  // daemon stops, so that this caller can start a new one. A busy daemon sends the caller to
  // another instance, since its other callers would race to restart it.
  if (!CanGrantAllOf(caller.limits, limits_) || !wait_list_.CloseIfIdle()) return OtherView();
  spdlog::info("stopping, since a caller has higher resource limits");
  retire_();
  return Stopping();
}

Result<> Admission::CheckOwnPrograms() {
  if (Look(package_.runner()).identity.inode == runner_inode_) return {};
  spdlog::info("stopping, since {} was replaced or removed", package_.folder());
  retire_();
  return Stopping();
}

}  // namespace opkiln
