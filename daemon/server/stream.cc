#include "daemon/server/stream.h"

#include <utility>

#include "daemon/base/utf8.h"

namespace opkiln {
namespace {

static_assert(static_cast<int>(Code::kInvalid) == v1::Failure::CODE_INVALID &&
              static_cast<int>(Code::kNotCached) == v1::Failure::CODE_NOT_CACHED &&
              static_cast<int>(Code::kOutdated) == v1::Failure::Code_MAX);

v1::Failure::Code OnTheWire(Code code) {
  // Only a daemon that is stopping interrupts the work for a caller.
  if (code == Code::kInterrupted) return v1::Failure::CODE_UNAVAILABLE;
  return code <= Code::kOutdated ? static_cast<v1::Failure::Code>(code)
                                 : v1::Failure::CODE_UNSPECIFIED;
}

}  // namespace

void Stream::Progress(const v1::Progress& progress) {
  const Lock lock(mutex_);
  if (writing_ || closed_ || last_) return;
  writing_ = true;
  v1::BuildEvent event;
  *event.mutable_progress() = progress;
  writer_.Write(event, new Completion([self = shared_from_this()](bool) {
                  const Lock written_lock(self->mutex_);
                  self->writing_ = false;
                  self->WriteLastWhenReady();
                }));
}

void Stream::Finish(Result<v1::Result> result) {
  const Lock lock(mutex_);
  v1::BuildEvent& event = last_.emplace();
  if (result) {
    *event.mutable_result() = *std::move(result);
  } else {
    event.mutable_failure()->set_code(OnTheWire(result.error().code));
    event.mutable_failure()->set_message(ValidUtf8(result.error().message));
  }
  WriteLastWhenReady();
}

void Stream::Hold(v1::Result result, std::function<void()> on_end) {
  if (const Lock lock(mutex_); !closed_) {
    *last_.emplace().mutable_result() = std::move(result);
    on_end_ = std::move(on_end);
    return WriteLastWhenReady();
  }
  on_end();
}

void Stream::OnClosed() {
  std::function<void()> on_end;
  {
    const Lock lock(mutex_);
    closed_ = true;
    on_end = std::exchange(on_end_, nullptr);
  }
  if (on_end) on_end();
}

void Stream::WriteLastWhenReady() {
  if (writing_ || closed_ || !last_) return;
  const v1::BuildEvent& event = *last_;
  writing_ = true;
  auto* written = new Completion([self = shared_from_this()](bool) {});
  on_end_ ? writer_.Write(event, written)
          : writer_.WriteAndFinish(event, {}, grpc::Status::OK, written);
}

}  // namespace opkiln
