#include "daemon/server/stream.h"

namespace opkiln {

static_assert(static_cast<int>(Code::kInvalid) == v1::Failure::CODE_INVALID &&
              static_cast<int>(Code::kNotCached) == v1::Failure::CODE_NOT_CACHED &&
              static_cast<int>(Code::kUnavailable) == v1::Failure::Code_MAX);

// NOLINTBEGIN(misc-no-recursion): each completion only queues the next.
void Stream::Accept(Method method, const Requester& requester, Builder& builder) {
  auto stream = std::make_shared<Stream>();
  auto* closed = new Completion([stream](bool) { stream->closed_ = true; });
  stream->context_.AsyncNotifyWhenDone(closed);
  requester(&stream->context_, &stream->request_, &stream->writer_,
            new Completion([=, &builder](bool ok) {
              // gRPC does not report the end of a call that never began.
              if (!ok) return delete closed;
              builder.Submit(method, std::move(stream->request_), stream);
              Accept(method, requester, builder);
            }));
}

void Stream::Progress(const v1::Progress& progress) {
  const std::scoped_lock lock(mutex_);
  if (writing_ || closed_) return;
  writing_ = true;
  v1::BuildEvent event;
  *event.mutable_progress() = progress;
  writer_.Write(event, new Completion([self = shared_from_this()](bool) {
                  const std::scoped_lock written_lock(self->mutex_);
                  self->writing_ = false;
                  self->WriteLastWhenReady();
                }));
}
// NOLINTEND(misc-no-recursion)

void Stream::Finish(Result<v1::Result> result) {
  const std::scoped_lock lock(mutex_);
  v1::BuildEvent& event = last_.emplace();
  if (result) {
    *event.mutable_result() = *std::move(result);
  } else {
    const Code code = std::min(result.error().code, Code::kUnavailable);
    event.mutable_failure()->set_code(static_cast<v1::Failure::Code>(code));
    event.mutable_failure()->set_message(ValidUtf8(result.error().message));
  }
  WriteLastWhenReady();
}

void Stream::WriteLastWhenReady() {
  if (writing_ || closed_ || !last_) return;
  writing_ = true;
  writer_.WriteAndFinish(*last_, {}, grpc::Status::OK,
                         new Completion([self = shared_from_this()](bool) {}));
}

}  // namespace opkiln
