#ifndef OPKILN_CLIENT_RPC_UNSHARED_SOCKET_H_
#define OPKILN_CLIENT_RPC_UNSHARED_SOCKET_H_

#include "common/base/fd.h"

namespace opkiln {

// A duplicate of a socket, which keeps the connection open in this process alone.
//
// A lease ends with its connection. A child that is forked meanwhile, such as a data loader's
// worker, would keep that connection open after the holder has been killed. So in a forked child
// the duplicate is replaced by /dev/null, and so is the original until Detach() is called.
class UnsharedSocket {
 public:
  explicit UnsharedSocket(int original);
  UnsharedSocket(const UnsharedSocket&) = delete;
  UnsharedSocket& operator=(const UnsharedSocket&) = delete;
  // Ends the connection, unless this is a forked child.
  ~UnsharedSocket();

  // Call it before the original is closed.
  void Detach();

 private:
  int original_;
  Fd duplicate_;
};

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_UNSHARED_SOCKET_H_
