#include "daemon/frontend/frontend.h"

#include "daemon/frontend/compiler_call_frontend.h"
#include "daemon/frontend/op_frontend.h"

namespace opkiln {

std::unique_ptr<Frontend> FrontendFor(const v1::BuildRequest& request, Store& store,
                                      Executor& executor) {
  if (request.has_invocation())
    return std::make_unique<CompilerCallFrontend>(request.invocation(), store, executor);
  return std::make_unique<OpFrontend>(request, store);
}

}  // namespace opkiln
