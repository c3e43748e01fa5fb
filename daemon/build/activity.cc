#include "daemon/build/activity.h"

#include <boost/locale/encoding_utf.hpp>

namespace opkiln {

void Activity::SetOp(std::string op) {
  const std::scoped_lock lock(mutex_);
  op_ = std::move(op);
}

void Activity::AddCgroup(const std::string& cgroup) {
  const std::scoped_lock lock(mutex_);
  cgroups_.insert(cgroup);
}

std::set<std::string> Activity::cgroups() const {
  const std::scoped_lock lock(mutex_);
  return cgroups_;
}

Activity::Step Activity::Begin(std::string label) {
  const std::scoped_lock lock(mutex_);
  moved_ = std::chrono::steady_clock::now();
  const auto step = steps_.emplace(steps_.end(), std::move(label), moved_);
  return {nullptr, [this, step](void*) {
            const std::scoped_lock end_lock(mutex_);
            steps_.erase(step);
          }};
}

v1::Progress Activity::Snapshot() const {
  const std::scoped_lock lock(mutex_);
  v1::Progress progress;
  progress.set_op(op_);
  for (const auto& [label, began] : steps_) {
    v1::Step& step = *progress.add_steps();
    step.set_label(label);
    step.set_seconds(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  }
  return progress;
}

std::chrono::steady_clock::duration Activity::StillFor() const {
  const std::scoped_lock lock(mutex_);
  return std::chrono::steady_clock::now() - moved_;
}

std::string ValidUtf8(const std::string& text) {
  return boost::locale::conv::utf_to_utf<char>(text);
}

}  // namespace opkiln
