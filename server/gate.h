#pragma once

#include <atomic>
#include <memory>

#include "server/access.h"

namespace grpc {
class ServerCredentials;
}

namespace opsmith {

// Credentials for a listening port. They apply `access` to every call before any service sees it,
// gRPC's own services included, and count those that they refuse.
std::shared_ptr<grpc::ServerCredentials> make_gate(const Access& access,
                                                   std::atomic<int64_t>& refused_calls);

}  // namespace opsmith
