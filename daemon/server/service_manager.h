// What systemd gives a service, and what it expects of one. Without it, these do nothing.
#ifndef OPKILN_DAEMON_SERVER_SERVICE_MANAGER_H_
#define OPKILN_DAEMON_SERVER_SERVICE_MANAGER_H_

#include <string>
#include <vector>

#include "client/support/fd.h"

namespace opkiln {

class ServiceManager {
 public:
  // To be made before any thread is started, since it clears variables.
  ServiceManager();

  // Whether it started this process.
  bool is_present() const { return present_; }
  // The listening sockets that it passed.
  std::vector<Fd> TakeSockets() { return std::move(sockets_); }
  // Whether one of them is bound to this path.
  bool Listens(const std::string& path) const;

  static void Ready();
  static void Stopping();
  // To be called each second.
  void StillAlive() const;

 private:
  std::vector<Fd> sockets_;
  std::vector<std::string> paths_;
  bool present_ = false;
  bool watchdog_ = false;
};

// To standard error: with times, or for the journal with priorities.
void SetUpLog();

}  // namespace opkiln

#endif  // OPKILN_DAEMON_SERVER_SERVICE_MANAGER_H_
