#include "client/rpc/unshared_socket.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>

#include <mutex>
#include <set>

namespace opkiln {
namespace {

struct Unshared {
  std::mutex mutex;  // Held across fork().
  std::set<int> sockets;
};

Unshared& All() {
  static auto* const kAll = [] {
    pthread_atfork(
        [] { All().mutex.lock(); }, [] { All().mutex.unlock(); },
        [] {
          // The numbers stay taken, since their owners may still close them.
          const Fd null(All().sockets.empty() ? -1 : open("/dev/null", O_RDONLY | O_CLOEXEC));
          for (const int socket : All().sockets) dup3(null.get(), socket, O_CLOEXEC);
          All().mutex.unlock();
        });
    return new Unshared;
  }();
  return *kAll;
}

}  // namespace

UnsharedSocket::UnsharedSocket(int original) : original_(original) {
  const std::scoped_lock lock(All().mutex);
  duplicate_ = Fd(fcntl(original, F_DUPFD_CLOEXEC, 0));
  All().sockets.insert({original, duplicate_.get()});
}

void UnsharedSocket::Detach() {
  const std::scoped_lock lock(All().mutex);
  All().sockets.erase(std::exchange(original_, -1));
}

UnsharedSocket::~UnsharedSocket() {
  const std::scoped_lock lock(All().mutex);
  All().sockets.erase(original_);
  All().sockets.erase(duplicate_.get());
  shutdown(duplicate_.get(), SHUT_RDWR);
  duplicate_ = Fd();
}

}  // namespace opkiln
