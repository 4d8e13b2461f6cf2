#pragma once

#include <cstdint>
#include <optional>
#include <string>

// What a worker's daemon and its child say to each other, over a socket.
namespace opsmith {

// The child's end of the socket.
constexpr int kChildSocket = 3;

enum class Say : uint64_t {
  // From the daemon.
  lease,  // a v1::Lease
  // From the child.
  hello,     // a v1::Hello
  cannot,    // why it cannot start
  result,    // a v1::Result
  retiring,  // its last result spoilt the device: it will do no more
  // What the child is now doing for a lease.
  compiling,
  preparing,
  running,
  resting,
};

struct Frame {
  Say say = Say::lease;
  uint64_t lease = 0;
  std::string body;
};

// False, or nothing, if the other end is gone or the socket's time limit passed.
bool send_frame(int socket, const Frame& frame);
std::optional<Frame> receive_frame(int socket);

}  // namespace opsmith
