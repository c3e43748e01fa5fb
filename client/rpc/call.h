#ifndef OPKILN_CLIENT_RPC_CALL_H_
#define OPKILN_CLIENT_RPC_CALL_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

#include "common/base/result.h"

namespace opkiln {

// How long to wait for the daemon.
struct Patience {
  // The call fails with kSilent after this long without a byte. Zero means no limit.
  std::chrono::seconds silence{0};
  // Polled ten times a second and after each signal. If it returns true, the call fails with
  // kInterrupted.
  std::function<bool()> interrupted;
  // The call fails with kSystem at this time, even if the daemon still sends progress.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  // Asked after each message. If it returns true, the call succeeds and is left open.
  std::function<bool()> has_enough;
};

// One gRPC call of opkiln.v1.Opkiln on a new, non-blocking connection, made on
// the calling thread. A lost connection gives kUnavailable.
//
// This is gRPC over libnghttp2 instead of grpc++, because it runs inside
// training processes: those fork, so it must start no thread, and grpc++ takes
// 10 ms to start where a whole call takes 0.2 ms here.
Result<> Call(int socket, std::string_view method, std::string_view request,
              const Patience& patience, const std::function<void(std::string_view)>& on_message);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_CALL_H_
