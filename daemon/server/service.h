#ifndef OPKILN_DAEMON_SERVER_SERVICE_H_
#define OPKILN_DAEMON_SERVER_SERVICE_H_

#include <functional>
#include <memory>
#include <string>

#include "common/base/fd.h"
#include "daemon/engine/engine.h"

namespace opkiln {

// The limit is large because a request can hold the text of inline sources.
inline constexpr int kMaxRequestBytes = 257 << 20;  // A keyed entry may have 256 MiB.

// Serves opkiln.v1.Opkiln, and gRPC's health and reflection services, on the connections that
// Serve() is given. It opens no port.
class Server {
 public:
  // `socket` is shown in the status. `stop` is called when a client asks for that.
  Server(Engine& engine, TaskRunner& tasks, const std::string& socket,
         const std::function<void()>& stop);
  // Cancels the calls that are still open.
  ~Server();

  // Takes a connected, non-blocking socket.
  void Serve(Fd connection);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace opkiln

#endif  // OPKILN_DAEMON_SERVER_SERVICE_H_
