#ifndef OPKILN_CLIENT_RPC_CLIENT_H_
#define OPKILN_CLIENT_RPC_CLIENT_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/rpc/call.h"
#include "client/rpc/messages.h"
#include "client/rpc/unshared_socket.h"
#include "common/config/config.h"
#include "common/config/home.h"
#include "common/config/package.h"

namespace opkiln {

// Talks to this user's daemon. It starts one when none answers, replaces one
// that died, hangs or is from an older release, and turns to another when one sees other files.
//
// It starts no thread and holds no descriptor between calls, so it survives
// fork(). Calls may be made from several threads.
class Client {
 public:
  // Reads the config files, and finds the home. `interrupted` becomes Patience::interrupted.
  static Result<Client> Create(Package package, Environment environment,
                               std::function<bool()> interrupted = {});

  // Like Create(), for a caller that has read the config files already.
  static Result<Client> FromConfig(Package package, const Config& config,
                                   std::function<bool()> interrupted = {});

  // Like Create(), but with a temporary home, for when no daemon can serve the usual one.
  static Result<Client> CreateTemporary(Package package, Environment environment,
                                        std::function<bool()> interrupted);

  // Makes a streaming call, and shows its progress and notes on standard error. `method` is Build,
  // Check, Describe or Warm.
  Result<Answer> Ask(std::string_view method, const Request& request) const;

  // Like Ask(), for Export, Import and GetKey. `request` is encoded, and lacks the field `caller`.
  Result<Answer> AskEncoded(std::string_view method, const std::string& request) const;

  // Like AskEncoded(), for the calls in entries.h, which run no command. It sends no variables,
  // shows nothing, and gives up when `wait` and three times the response timeout have passed. With
  // `connection`, it returns as soon as it has the result, and leaves the call open there.
  Result<Answer> AskBriefly(std::string_view method, const std::string& request,
                            std::chrono::seconds wait = {},
                            std::unique_ptr<UnsharedSocket>* connection = nullptr) const;

  // Makes a unary call. The request and the response are encoded messages.
  Result<std::string> Query(std::string_view method, std::string_view request) const;
  // Makes a unary call to one instance, and starts no daemon. A `patient` call has no timeout once
  // the daemon has answered a ping.
  Result<std::string> Query(const Instance& instance, std::string_view method,
                            std::string_view request, bool patient = false) const;

  // Makes a unary call to each instance of the home, and starts its daemon if none runs.
  Result<Strings> QueryEachStore(std::string_view method, std::string_view request) const;

  // Starts a daemon ahead of a job, if none runs. Returns its encoded Status.
  Result<std::string> Start() const;
  // The home's instances that have a daemon.
  std::vector<Instance> Running() const;

  // Returns when the daemon has exited.
  Result<> Stop(const Instance& instance) const;

  const Package& package() const { return package_; }
  const Settings& settings() const { return settings_; }
  const Home& home() const { return home_; }

 private:
  using Exchange = std::function<Result<>(int socket)>;

  Client(Package package, Environment environment, Settings settings, Home home,
         std::function<bool()> interrupted)
      : package_(std::move(package)),
        environment_(std::move(environment)),
        settings_(std::move(settings)),
        home_(std::move(home)),
        patience_{settings_.response_timeout, std::move(interrupted)} {}

  // Runs `exchange` on new connections until a daemon has served it.
  Result<> WithDaemon(const Exchange& exchange, bool quiet = false) const;
  Result<> WithInstance(const Instance& instance, const Exchange& exchange,
                        bool quiet = false) const;
  Result<std::string> Unary(int socket, std::string_view method, std::string_view request) const;
  Result<std::string> ProbeGpus() const;
  // Makes a streaming call. `encode` gives its request.
  Result<Answer> Stream(std::string_view method, RequestContext context,
                        const std::function<std::string(const RequestContext&)>& encode,
                        Patience patience,
                        std::unique_ptr<UnsharedSocket>* connection = nullptr) const;
  // Stops a daemon that could not read a request, if it is idle and older than this client.
  // Otherwise the error says what to do. `pid` is the daemon's, from before the request.
  Result<> StopOlderDaemon(const Instance& instance, std::optional<pid_t> pid, const Error& refusal,
                           bool may_stop, bool may_wait) const;

  Package package_;
  Environment environment_;  // With the config files' settings.
  Settings settings_;
  Home home_;
  bool may_use_service_ = false;
  bool starts_ahead_ = false;
  Patience patience_;
};

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_CLIENT_H_
