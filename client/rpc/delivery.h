// Puts a served call's files in their places, as the compiler would have.
#ifndef OPKILN_CLIENT_RPC_DELIVERY_H_
#define OPKILN_CLIENT_RPC_DELIVERY_H_

#include "client/rpc/messages.h"
#include "common/base/result.h"

namespace opkiln {

// Writes and removes the call's files, with this process's user and umask. After an error, the
// plain command can still run.
Result<> DeliverFiles(const Compiled& compiled);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_DELIVERY_H_
