#include "worker/wire.h"

#include <sys/socket.h>

#include <cerrno>

namespace opsmith {
namespace {

// A child that has corrupted its own memory may send anything.
constexpr uint64_t kLongestBody = 64 << 20;

struct Header {
  Say say;
  uint64_t lease;
  uint64_t size;
};

template <typename Transfer>
bool transfer_all(size_t size, const Transfer& transfer) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = transfer(done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

bool receive_all(int socket, void* data, size_t size) {
  return transfer_all(size, [&](size_t done) {
    return recv(socket, static_cast<char*>(data) + done, size - done, 0);
  });
}

}  // namespace

bool send_frame(int socket, const Frame& frame) {
  const Header header{frame.say, frame.lease, frame.body.size()};
  const std::string bytes =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + frame.body;
  return transfer_all(bytes.size(), [&](size_t done) {
    return send(socket, bytes.data() + done, bytes.size() - done, MSG_NOSIGNAL);
  });
}

std::optional<Frame> receive_frame(int socket) {
  Header header{};
  if (!receive_all(socket, &header, sizeof header) || header.size > kLongestBody) return {};
  Frame frame{header.say, header.lease, std::string(header.size, '\0')};
  if (!receive_all(socket, frame.body.data(), header.size)) return {};
  return frame;
}

}  // namespace opsmith
