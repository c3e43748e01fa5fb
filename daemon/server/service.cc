#include "daemon/server/service.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <thread>

#include "daemon/probe/node.h"
#include "daemon/server/stream.h"
#include "opkiln.grpc.pb.h"

namespace opkiln {
namespace {

using Service = v1::Opkiln::AsyncService;

// Takes the calls from a completion queue, and gives each to its handler. gRPC 1.51's callback API
// would be shorter, but its threads sleep for 100 ms after each idle second, and a call that
// arrives then waits.
class Router {
 public:
  Router(Service& service, grpc::ServerCompletionQueue& queue, Engine& engine, TaskRunner& tasks)
      : service_(service), queue_(queue), engine_(engine), tasks_(tasks) {}

  void AcceptCalls(const std::string& socket, const std::function<void()>& stop) {
    Streaming(&Service::RequestBuild, &Engine::Build);
    Streaming(&Service::RequestCheck, &Engine::Check);
    Streaming(&Service::RequestDescribe, &Engine::Describe);
    Streaming(&Service::RequestWarm, &Engine::Warm);
    Streaming(&Service::RequestExport, &Engine::Export);
    Streaming(&Service::RequestImport, &Engine::Import);
    Streaming(&Service::RequestGetKey, &Engine::GetKey);
    Streaming(&Service::RequestGetEntries, &Engine::GetEntries);
    Streaming(&Service::RequestPutEntries, &Engine::PutEntries);
    Streaming(&Service::RequestHashFiles, &Engine::HashFiles);

    using v1::Empty;
    Unary<Empty>(&Service::RequestPing, kAtOnce, [](const Empty&) { return Empty(); });
    Unary<Empty>(&Service::RequestGetCpu, kAtOnce, [](const Empty&) { return LocalCpu(); });
    Unary<Empty>(&Service::RequestStop, kAtOnce, [stop](const Empty&) {
      stop();
      return Empty();
    });
    Unary<Empty>(&Service::RequestGetStatus, kOnPool, [this, socket](const Empty&) {
      v1::Status status = engine_.Status();
      status.set_socket(socket);
      return status;
    });
    Unary<Empty>(&Service::RequestFlush, kOnPool, [this](const Empty&) {
      engine_.FlushUploads();
      return Empty();
    });
    Unary<Empty>(&Service::RequestList, kOnPool,
                 [this](const Empty&) { return engine_.history().ListOps(); });
    Unary<v1::HistoryQuery>(&Service::RequestFind, kOnPool,
                            std::bind_front(&History::ListOps, &engine_.history()));
    Unary<v1::HistoryQuery>(&Service::RequestGetBuild, kOnPool,
                            std::bind_front(&History::LastBuild, &engine_.history()));
    Unary<v1::CollectRequest>(&Service::RequestCollect, kOnPool,
                              std::bind_front(&Engine::Collect, &engine_));
  }

 private:
  enum Place : uint8_t { kAtOnce, kOnPool };

  template <typename Message>
  void Streaming(auto request, void (Engine::*handler)(Message, const std::shared_ptr<Reply>&)) {
    Stream::Accept<Message>(
        [this, request](auto* context, auto* message, auto* writer, void* tag) {
          (service_.*request)(context, message, writer, &queue_, &queue_, tag);
        },
        std::bind_front(handler, &engine_));
  }

  // A handler that may block runs on the pool.
  // NOLINTBEGIN(misc-no-recursion): each completion only queues the next.
  template <typename Message>
  void Unary(auto request, Place place, const auto& handler) {
    struct Call {
      grpc::ServerContext context;
      Message message;
      grpc::ServerAsyncResponseWriter<std::invoke_result_t<decltype(handler), Message>> writer{
          &context};
    };
    const auto call = std::make_shared<Call>();
    const auto answer = [call, handler] {
      call->writer.Finish(handler(call->message), grpc::Status::OK,
                          new Completion([call](bool) {}));
    };
    (service_.*request)(&call->context, &call->message, &call->writer, &queue_, &queue_,
                        new Completion([=, this](bool ok) {
                          if (!ok) return;
                          place == kOnPool ? tasks_.Start(answer) : answer();
                          Unary<Message>(request, place, handler);
                        }));
  }
  // NOLINTEND(misc-no-recursion)

  Service& service_;
  grpc::ServerCompletionQueue& queue_;
  Engine& engine_;
  TaskRunner& tasks_;
};

}  // namespace

struct Server::Parts {
  Service service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<Router> router;
  std::jthread driver;
};

Server::Server(Engine& engine, TaskRunner& tasks, const std::string& socket,
               const std::function<void()>& stop)
    : parts_(std::make_unique<Parts>()) {
  // Debian's Abseil would record the order of all of gRPC's locks, which slows each call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder setup;
  setup.RegisterService(&parts_->service);
  setup.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // A connection carries one short call, so tuning its window is wasted work.
  setup.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  setup.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  parts_->queue = setup.AddCompletionQueue();
  parts_->server = setup.BuildAndStart();
  parts_->router = std::make_unique<Router>(parts_->service, *parts_->queue, engine, tasks);
  parts_->router->AcceptCalls(socket, stop);
  parts_->driver = std::jthread([&queue = *parts_->queue] {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) {
      Completion::Run(tag, ok);
    }
  });
  parts_->server->GetHealthCheckService()->SetServingStatus(v1::Opkiln::service_full_name(), true);
}

Server::~Server() {
  parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  parts_->queue->Shutdown();
}

void Server::Serve(Fd connection) {
  grpc::AddInsecureChannelFromFd(parts_->server.get(), connection.Release());
}

}  // namespace opkiln
