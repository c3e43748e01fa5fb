#include "client/rpc/client.h"

#include <link.h>
#include <poll.h>

#include "client/rpc/daemon_control.h"
#include "client/rpc/drop_in.h"
#include "client/rpc/instance_order.h"
#include "client/rpc/progress_display.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/version.h"
#include "common/config/config.h"

namespace opkiln {
namespace {

// How many daemons may be lost during one request.
constexpr int kMaxLostDaemons = 20;
// An older daemon can come back, from systemd or from a job that uses an older opkiln.
constexpr int kMaxReplacedDaemons = 3;

std::string LoadedLibstdcxx() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        if (!BaseName(library->dlpi_name).starts_with("libstdc++.so")) return 0;
        *static_cast<std::string*>(found) = Absolute(library->dlpi_name);
        return 1;
      },
      &path);
  return path;
}

// Returns who the caller is, without what only a command needs.
RequestContext IdentityOf(const Environment& environment, const Settings& settings) {
  return {
      .view = ViewId::OfThisProcess(),
      .job = std::string(Get(environment, "SLURM_JOB_ID")),
      .rank = std::string(Get(environment, environment.contains("RANK") ? "RANK" : "SLURM_PROCID")),
      .settings = settings};
}

RequestContext ContextOf(const Environment& environment, const Settings& settings) {
  Environment allowed = AllowedVariables(environment);
  std::string others;
  for (const auto& [name, value] : environment) {
    if (!allowed.contains(name) && !IsOwnVariable(name))
      others.append(name).append("=").append(value).push_back('\0');
  }
  RequestContext context = IdentityOf(environment, settings);
  context.environment = std::move(allowed);
  context.other_variables = std::move(others);
  context.limits = OwnLimits();
  context.cgroup = ReadFile("/proc/self/cgroup").value_or("");
  context.libstdcxx = LoadedLibstdcxx();
  return context;
}

bool FailedWith(const auto& result, Code code) { return !result && result.error().code == code; }

}  // namespace

Result<Client> Client::Create(Package package, Environment environment,
                              std::function<bool()> interrupted) {
  return FromConfig(std::move(package), Config(std::move(environment)), std::move(interrupted));
}

Result<Client> Client::FromConfig(Package package, const Config& config,
                                  std::function<bool()> interrupted) {
  TRY(config.Check());
  Result<Home> home = Home::Find(config.settings(), config.merged());
  if (!home) return Fail(Code::kSystem, home.error().message);
  Client client(std::move(package), config.merged(), config.settings(), *std::move(home),
                std::move(interrupted));
  RemoveInterceptor(client.environment_);
  // A service sees the config files too, but not this process's variables.
  client.may_use_service_ = Get(config.given(), "OPKILN_HOME").empty();
  return client;
}

Result<Client> Client::CreateTemporary(Package package, Environment environment,
                                       std::function<bool()> interrupted) {
  environment["OPKILN_HOME"] = TRY(Home::Temporary(environment)).folder();
  return Create(std::move(package), std::move(environment), std::move(interrupted));
}

Result<> Client::WithInstance(const Instance& instance, const Exchange& exchange,
                              bool quiet) const {
  for (int lost = 0, replaced = 0;;) {
    Result<Fd> socket = instance.Connect();
    // The systemd service is tried only on the first pass, so one that fails is not asked again.
    if (socket && !*socket && may_use_service_ && lost == 0 &&
        instance.folder() == home_.instance(0).folder()) {
      socket = Instance::ConnectToService();
    }
    if (socket && !*socket)
      socket = ConnectOrStart(instance, package_, environment_, patience_, starts_ahead_);
    // The daemon's pid is noted before the call, so that no rank kills the daemon that another rank
    // has just started in place of a hung one.
    const std::optional<pid_t> daemon = instance.Daemon();
    const Result<> served = socket ? exchange(socket->get()) : std::unexpected(socket.error());

    if (FailedWith(served, Code::kNeedMounts) || FailedWith(served, Code::kNeedGpus)) continue;
    if (FailedWith(served, Code::kOutdated)) {
      TRY(StopOlderDaemon(instance, daemon, served.error(), ++replaced <= kMaxReplacedDaemons,
                          /*may_wait=*/!quiet));
    } else if (FailedWith(served, Code::kSilent)) {
      Say(served.error().message + "; replacing it");
      // If the daemon cannot be killed, kOtherView makes the client try the next instance.
      const bool silent_service = !daemon && socket && lost == 0;
      if (!silent_service && (!daemon || !KillDaemon(instance, *daemon)))
        return Fail(Code::kOtherView, "");
    } else if (!FailedWith(served, Code::kUnavailable)) {
      return served;
    }
    if (++lost == kMaxLostDaemons) {
      return Fail(Code::kUnavailable, "gave up after " + std::to_string(lost) + " tries: " +
                                          served.error().message + ". See " + instance.log());
    }
    // Gives a daemon that is stopping the time to do so.
    if (daemon && lost > 1) AwaitExit(instance, *daemon, std::chrono::seconds(1));
  }
}

Result<> Client::StopOlderDaemon(const Instance& instance, std::optional<pid_t> pid,
                                 const Error& refusal, bool may_stop, bool may_wait) const {
  const auto give_up =
      std::chrono::steady_clock::now() + (may_wait ? 3 : 0) * settings_.response_timeout;
  for (bool has_said = false;; poll(nullptr, 0, 100)) {
    const Result<std::string> status = Query(instance, "GetStatus", "");
    // Another rank is already replacing the daemon.
    if (FailedWith(status, Code::kUnavailable) || instance.Daemon() != pid) return {};
    const DaemonInfo daemon = TRY(DecodeStatus(TRY(status)));
    if (Version(daemon.version) >= Version(OPKILN_VERSION))
      return Fail(Code::kInvalid, refusal.message);
    const std::string found = "the daemon of " + instance.folder() + " is opkiln " +
                              daemon.version + ", and this is " OPKILN_VERSION ". ";
    if (!may_stop) {
      return Fail(
          Code::kOutdated,
          found +
              "It is started again whenever it is stopped. Upgrade the opkiln of the service "
              "or job that starts it, or set OPKILN_HOME to another folder");
    }
    if (!daemon.is_building) break;
    if (std::chrono::steady_clock::now() >= give_up) {
      return Fail(Code::kOutdated, found +
                                       "It is building, so it was not replaced. Try again when "
                                       "`opkiln status` shows no build, or run `opkiln stop`");
    }
    if (!std::exchange(has_said, true))
      Say(found + "Waiting for its builds to end; `opkiln stop` ends them now");
    if (patience_.interrupted && patience_.interrupted())
      return Fail(Code::kInterrupted, "interrupted");
  }
  // Its other callers ask again, as after any stop.
  std::ignore = Query(instance, "Stop", "");
  if (pid) AwaitExit(instance, *pid, std::chrono::seconds(60));
  return {};
}

Result<> Client::WithDaemon(const Exchange& exchange, bool quiet) const {
  for (const int number : InstanceOrder(home_)) {
    const Instance instance = home_.instance(number);
    const bool is_new = !instance.Exists();
    Result<> served = WithInstance(instance, exchange, quiet);
    if (FailedWith(served, Code::kOtherView)) continue;
    if (is_new) ClaimForThisView(instance);
    return served;
  }
  return Fail(Code::kSystem, "none of the " + std::to_string(Home::kMaxInstances) + " daemons in " +
                                 home_.folder() + " sees this process's files; run `opkiln stop`");
}

Result<std::string> Client::ProbeGpus() const {
  const Finished finished = TRY(RunCommand({
      .argv = {package_.gpu_probe()},
      .environment = {"LD_LIBRARY_PATH=" + std::string(Get(environment_, "LD_LIBRARY_PATH"))},
      .timeout = std::chrono::minutes(1),
      .with_errors = false,
      .cancelled = patience_.interrupted,
  }));
  if (finished.status != 0) {
    return Fail(Code::kToolchain, "the GPU driver did not answer; name the GPU with --gpu");
  }
  return finished.output;
}

Result<Answer> Client::Ask(std::string_view method, const Request& request) const {
  RequestContext context = ContextOf(environment_, settings_);
  for (const auto& [name, value] : request.variables) context.environment[name] = value;
  context.quiet = request.quiet;
  return Stream(
      method, std::move(context),
      [&](const RequestContext& now) { return EncodeRequest(request, now); }, patience_);
}

Result<Answer> Client::AskEncoded(std::string_view method, const std::string& request) const {
  return Stream(method, ContextOf(environment_, settings_), std::bind_front(WithCaller, request),
                patience_);
}

Result<Answer> Client::AskBriefly(std::string_view method, const std::string& request,
                                  std::chrono::seconds wait,
                                  std::unique_ptr<UnsharedSocket>* connection) const {
  RequestContext context = IdentityOf(environment_, settings_);
  context.quiet = true;
  Patience patience = patience_;
  // That leaves time to replace a daemon that hangs.
  if (settings_.response_timeout.count() > 0)
    patience.deadline = std::chrono::steady_clock::now() + wait + 3 * settings_.response_timeout;
  return Stream(method, std::move(context), std::bind_front(WithCaller, std::cref(request)),
                std::move(patience), connection);
}

Result<Answer> Client::Stream(std::string_view method, RequestContext context,
                              const std::function<std::string(const RequestContext&)>& encode,
                              Patience patience,
                              std::unique_ptr<UnsharedSocket>* connection) const {
  Result<Answer> answer;
  if (connection != nullptr) patience.has_enough = [&] { return answer.has_value(); };
  TRY(WithDaemon(
      [&](int socket) -> Result<> {
        answer = Fail(Code::kUnavailable, "the daemon sent no answer");
        ProgressDisplay display;
        auto kept = connection != nullptr ? std::make_unique<UnsharedSocket>(socket) : nullptr;
        TRY(Call(socket, method, encode(context), patience, [&](auto message) {
          Event event = DecodeEvent(message);
          if (const auto* progress = std::get_if<Progress>(&event))
            return context.quiet ? void() : display.Show(*progress);
          answer = std::get<Result<Answer>>(std::move(event));
        }));
        if (answer && kept) (*connection = std::move(kept))->Detach();
        if (answer) return {};
        if (answer.error().code == Code::kNeedMounts) {
          if (context.mounts) return Fail(Code::kSystem, "cannot read /proc/self/mountinfo");
          context.mounts = TRY(ReadFile("/proc/self/mountinfo"));
        } else if (answer.error().code == Code::kNeedGpus) {
          if (context.gpu_report) return Fail(Code::kToolchain, answer.error().message);
          context.gpu_report = TRY(ProbeGpus());
        }
        return std::unexpected(answer.error());
      },
      context.quiet));
  for (const std::string& note : context.quiet ? Strings() : answer->notes) Say(note);
  return answer;
}

Result<std::string> Client::Unary(int socket, std::string_view method,
                                  std::string_view request) const {
  std::string response;
  TRY(Call(socket, method, request, patience_, [&](auto message) { response = message; }));
  return response;
}

Result<std::string> Client::Query(std::string_view method, std::string_view request) const {
  std::string response;
  TRY(WithDaemon([&](int socket) -> Result<> {
    response = TRY(Unary(socket, method, request));
    return {};
  }));
  return response;
}

Result<std::string> Client::Query(const Instance& instance, std::string_view method,
                                  std::string_view request, bool patient) const {
  const Fd socket = TRY(instance.Connect());
  if (!socket) return Fail(Code::kUnavailable, "no daemon listens on " + instance.socket());
  if (!patient) return Unary(socket.get(), method, request);
  // Only a daemon that answers at all is waited for.
  TRY(Unary(socket.get(), "Ping", ""));
  const Fd again = TRY(instance.Connect());
  if (!again) return Fail(Code::kUnavailable, "the daemon stopped");
  std::string response;
  TRY(Call(again.get(), method, request, {.interrupted = patience_.interrupted},
           [&](auto message) { response = message; }));
  return response;
}

Result<Strings> Client::QueryEachStore(std::string_view method, std::string_view request) const {
  Strings responses;
  for (int number = 0; number < Home::kMaxInstances; ++number) {
    const Instance instance = home_.instance(number);
    if (!instance.Exists()) continue;
    const bool was_running = instance.Daemon().has_value();
    Client starter = *this;
    starter.starts_ahead_ = true;
    TRY(starter.WithInstance(instance, [&](int socket) -> Result<> {
      // Evicting from a large store can take longer than a daemon may be silent.
      TRY(Unary(socket, "Ping", ""));
      responses.push_back(TRY(Query(instance, method, request, /*patient=*/true)));
      return {};
    }));
    // Stops a daemon that this call started, since its store may belong to another view.
    if (!was_running && home_.instance(1).Exists()) TRY(Stop(instance));
  }
  return responses;
}

Result<std::string> Client::Start() const {
  Client starter = *this;
  starter.starts_ahead_ = true;
  return starter.Query("GetStatus", "");
}

std::vector<Instance> Client::Running() const {
  std::vector<Instance> running;
  for (int number = 0; number < Home::kMaxInstances; ++number) {
    if (Instance instance = home_.instance(number); instance.Daemon())
      running.push_back(std::move(instance));
  }
  return running;
}

Result<> Client::Stop(const Instance& instance) const {
  const std::optional<pid_t> daemon = instance.Daemon();
  if (!daemon) return {};
  const bool silent = FailedWith(Query(instance, "Stop", ""), Code::kSilent);
  if (!silent && AwaitExit(instance, *daemon, std::chrono::seconds(60))) return {};
  if (KillDaemon(instance, *daemon)) return {};
  return Fail(Code::kSystem, "the daemon of " + instance.folder() +
                                 " neither stops nor dies; it may wait for a hung file system");
}

}  // namespace opkiln
