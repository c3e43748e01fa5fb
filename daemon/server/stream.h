#ifndef OPKILN_DAEMON_SERVER_STREAM_H_
#define OPKILN_DAEMON_SERVER_STREAM_H_

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "daemon/base/mutex.h"
#include "daemon/engine/caller.h"
#include "opkiln.grpc.pb.h"

namespace opkiln {

// A callback for the end of an operation on a gRPC completion queue. Allocate it with `new`, and
// pass the pointer as the operation's tag.
class Completion {
 public:
  explicit Completion(std::function<void(bool ok)> action) : action_(std::move(action)) {
    made_ = true;
  }

  // Calls the Completion that `tag` points to, and deletes it. It runs on the queue's thread.
  static void Run(void* tag, bool ok) {
    const std::unique_ptr<Completion> completion(static_cast<Completion*>(tag));
    if (completion->made_) completion->action_(ok);
  }

 private:
  std::function<void(bool ok)> action_;
  // The queue orders the constructor before Run(), but inside gRPC, where TSan cannot see it. This
  // atomic shows TSan that order.
  std::atomic<bool> made_ = false;
};

// One call that streams events. Here the pool's threads meet gRPC's:
// gRPC allows one write at a time, and the call must outlive both of its users.
class Stream final : public Reply, public std::enable_shared_from_this<Stream> {
 public:
  using Writer = grpc::ServerAsyncWriter<v1::BuildEvent>;

  // Gives each call of one method to `handle(message, reply)`, until the server shuts down.
  // `request(context, message, writer, tag)` asks gRPC for the method's next call.
  // NOLINTBEGIN(misc-no-recursion): each completion only queues the next.
  template <typename Message>
  static void Accept(const auto& request, const auto& handle) {
    auto stream = std::make_shared<Stream>();
    auto message = std::make_shared<Message>();
    auto* closed = new Completion([stream](bool) { stream->OnClosed(); });
    stream->context_.AsyncNotifyWhenDone(closed);
    request(&stream->context_, message.get(), &stream->writer_, new Completion([=](bool ok) {
      // gRPC does not report the end of a call that never began.
      if (!ok) return delete closed;
      if (std::is_same_v<Message, v1::PutEntriesRequest> || message->ByteSizeLong() <= kMaxBytes) {
        handle(std::move(*message), stream);
      } else {
        stream->writer_.Finish({grpc::StatusCode::RESOURCE_EXHAUSTED, "a request may have 32 MiB"},
                               new Completion([stream](bool) {}));
      }
      Accept<Message>(request, handle);
    }));
  }
  // NOLINTEND(misc-no-recursion)

  void Progress(const v1::Progress& progress) override;
  void Finish(Result<v1::Result> result) override;
  void Hold(v1::Result result, std::function<void()> on_end) override;
  bool abandoned() const override { return closed_; }

 private:
  // gRPC has one limit for all methods, and that of PutEntries is higher than this.
  static constexpr size_t kMaxBytes = 32 << 20;

  void OnClosed();
  void WriteLastWhenReady() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  grpc::ServerContext context_;
  Writer writer_{&context_};
  std::atomic<bool> closed_ = false;

  Mutex mutex_;
  std::optional<v1::BuildEvent> last_ ABSL_GUARDED_BY(mutex_);
  std::function<void()> on_end_ ABSL_GUARDED_BY(mutex_);  // Set while the call is held open.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;          // Stays set after the last write.
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_SERVER_STREAM_H_
