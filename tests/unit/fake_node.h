#ifndef OPKILN_TESTS_UNIT_FAKE_NODE_H_
#define OPKILN_TESTS_UNIT_FAKE_NODE_H_

#include <spdlog/spdlog.h>

#include <memory>
#include <string>

#include "daemon/engine/engine.h"
#include "tests/unit/fakes.h"

namespace opkiln {

// One daemon's engine on fakes.
struct FakeNode {
  FakeNode(FakeTasks& tasks, FakeServer& server, const Environment& settings = {})
      : tasks(tasks),
        engine(home.path(), Must(Settings::From(settings)), Package(OPKILN_PACKAGE),
               {tasks, commands, [this] { return capacity; },
                [this, &server](const v1::Sharing&) {
                  return std::make_unique<FakeTier>(server, is_cut_off);
                }},
               [] {}) {}
  FakeNode(const FakeNode&) = delete;
  FakeNode& operator=(const FakeNode&) = delete;
  ~FakeNode() {
    engine.Stop();
    tasks.Join();
  }

  // Sends the request, and runs no task.
  std::shared_ptr<FakeReply> Send(const v1::BuildRequest& request) {
    auto reply = std::make_shared<FakeReply>();
    engine.Build(request, reply);
    return reply;
  }
  std::shared_ptr<FakeReply> Build(const v1::BuildRequest& request) {
    auto reply = Send(request);
    tasks.RunUntilIdle();
    return reply;
  }

  FakeTasks& tasks;
  TempFolder home;
  FakeCommands commands;
  Capacity capacity{2, uint64_t{64} << 30};
  bool is_cut_off = false;
  Engine engine;
};

class EngineTest : public testing::Test {
 protected:
  EngineTest() { spdlog::set_level(spdlog::level::err); }

  // An op of those files in `files_`.
  v1::BuildRequest Op(const std::string& name, std::string_view sources) const {
    v1::BuildRequest request;
    request.mutable_op()->set_name(name);
    for (const std::string& source : Words(sources))
      request.mutable_op()->add_sources()->set_path(files_ / source);
    (*request.mutable_environment())["PATH"] = "/usr/bin";
    return request;
  }

  // A call from the launcher.
  static v1::BuildRequest Call(const std::string& source) {
    v1::BuildRequest request;
    request.mutable_invocation()->set_directory("/");
    for (const std::string& word : Words("/bin/true -o a.o -c " + source))
      request.mutable_invocation()->add_argv(word);
    return request;
  }

  TempFolder files_;
  FakeTasks tasks_;
  FakeServer server_{tasks_};
};

}  // namespace opkiln

#endif  // OPKILN_TESTS_UNIT_FAKE_NODE_H_
