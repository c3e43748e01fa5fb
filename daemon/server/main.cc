#include <malloc.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <filesystem>
#include <iostream>

#include "common/base/files.h"
#include "common/base/resource_limits.h"
#include "common/config/config.h"
#include "common/config/home.h"
#include "daemon/server/detach.h"
#include "daemon/server/event_loop.h"
#include "daemon/server/service.h"
#include "daemon/server/service_manager.h"
#include "daemon/server/threads.h"

namespace opkiln {
namespace {

constexpr const char* kUsage =
    "Usage: opkilnd\n"
    "\n"
    "Runs this user's opkiln daemon in the foreground. Clients start one by\n"
    "themselves when none answers. `opkiln config` shows the settings.\n";

// After this long, a stop no longer waits for a hung file system.
constexpr unsigned kStopSeconds = 10;

void PrepareProcess() {
  umask(077);
  std::signal(SIGPIPE, SIG_IGN);
  // A write past RLIMIT_FSIZE then fails with an error instead of killing the daemon.
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseOwnLimits();
  // By default each thread gets a heap of its own, and none of them shrinks.
  mallopt(M_ARENA_MAX, 2);
  // Each large allocation would first merge the fast bins, which is slow in a large heap.
  mallopt(M_MXFAST, 0);
  SetUpLog();
}

// Serves until the daemon stops. `revalidate` is set when the daemon was started ahead of a job.
void Serve(const Instance& instance, const Settings& settings, const Package& package,
           ThreadPool& pool, std::vector<Fd> listeners, const ServiceManager& manager,
           bool revalidate) {
  TracingRunner commands(package, settings.compile_timeout);
  EventLoop loop(std::move(listeners));
  const auto stop = [&] { loop.Stop(); };
  Engine engine(instance.folder(), settings, package,
                {pool, commands, [] { return MeasureCapacity(); }, OpenTier}, stop);
  Server server(engine, pool, instance.socket(), stop);
  if (revalidate) engine.Revalidate();
  spdlog::info("opkilnd {} (pid {}) serves {}", OPKILN_VERSION, getpid(), instance.socket());
  manager.Ready();

  const auto identify = [&] {
    return std::pair(Look(instance.socket()).identity.inode, Look(instance.lock()).identity.inode);
  };
  const auto own_files = identify();
  loop.Run([&](Fd connection) { server.Serve(std::move(connection)); },
           [&] {
             engine.Tick();
             manager.StillAlive();
             const bool idle =
                 settings.idle_exit.count() > 0 && engine.IdleFor() > settings.idle_exit;
             // If a clean-up of /tmp removed the socket or the lock, no client could reach or stop
             // this daemon.
             if (idle || identify() != own_files) loop.Stop();
           });
  spdlog::info("stopping");
  manager.Stopping();
  alarm(kStopSeconds);
  if (identify() == own_files && !manager.Listens(instance.socket()))
    unlink(instance.socket().c_str());
  engine.Stop();
  alarm(0);
  engine.FlushUploads();
  alarm(kStopSeconds);
  pool.Join();
  engine.SaveFileEvents();
}

// Takes the instance's lock for a systemd service, stopping any daemon that a client started. That
// daemon's clients then ask again.
Result<Fd> TakeOver(const Instance& instance) {
  for (int tries = 0; tries < 3000; ++tries) {
    if (Fd lock = TRY(instance.LockAsDaemon())) return lock;
    if (const pid_t other = tries % 100 == 0 ? instance.Daemon().value_or(0) : 0; other > 0)
      kill(other, SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return Fd();
}

// `folder` is set when a client started the daemon. That client waits until the daemon is ready.
Result<> Main(std::optional<std::string> folder, bool ahead) {
  std::optional<Detached> detached;
  if (folder) detached = TRY(Detached::Begin());
  PrepareProcess();
  ServiceManager manager(ProcessEnvironment());
  // A client has read the config files, and sends its user's settings alone.
  const Environment environment =
      detached ? ProcessEnvironment() : TRY(WithConfig(ProcessEnvironment()));
  const Settings settings = TRY(Settings::From(environment));
  const Package package = TRY(Package::OfThisProgram());
  if (!folder) folder = TRY(Home::Find(settings, environment)).instance(0).folder();
  TRY(Instance(*folder).Prepare());
  // The tracer knows the scratch folder by its real path.
  std::error_code error;
  const Instance instance(std::filesystem::canonical(*folder, error));
  if (error || chdir("/") != 0) return FailErrno("cannot enter " + *folder);

  const Fd lock = TRY(manager.is_present() ? TakeOver(instance) : instance.LockAsDaemon());
  if (!lock && detached) {
    detached->Ready("/dev/null");
    return {};
  }
  if (!lock) {
    return Fail(Code::kInvalid,
                "a daemon already serves " + instance.folder() + "; `opkiln stop` ends it");
  }
  TRY(Store::Prepare(instance.folder()));
  const std::unique_ptr<ThreadPool> pool = TRY(StartThreads());
  // Clients can connect from here on. They wait in the backlog.
  std::vector<Fd> listeners = manager.TakeSockets();
  if (!manager.Listens(instance.socket())) listeners.push_back(TRY(instance.Listen()));
  if (detached) detached->Ready(instance.log());
  Serve(instance, settings, package, *pool, std::move(listeners), manager, ahead);
  if (const std::string home(DirName(instance.folder())); Home::IsTemporary(home)) {
    RemoveTree(instance.folder());
    rmdir(home.c_str());
  }
  return {};
}

}  // namespace
}  // namespace opkiln

int main(int argc, char** argv) {
  const opkiln::Strings args(argv + 1, argv + argc);
  if (args == opkiln::Strings{"--version"}) {
    std::cout << "opkilnd " OPKILN_VERSION "\n";
    return 0;
  }
  const bool detach = args.size() == 2 && (args[0] == "--detach" || args[0] == "--detach-ahead");
  if (!args.empty() && !detach) {
    const bool asked = args[0] == "--help" || args[0] == "-h";
    (asked ? std::cout : std::cerr) << opkiln::kUsage;
    return asked ? 0 : 2;
  }
  const opkiln::Result<> served = opkiln::Main(detach ? std::optional(args[1]) : std::nullopt,
                                               !detach || args[0] != "--detach");
  if (!served) std::cerr << "opkilnd: " << opkiln::Printable(served.error().message) << '\n';
  return served ? 0 : 1;
}
