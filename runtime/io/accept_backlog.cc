#include "runtime/io/accept_backlog.h"

#include <algorithm>
#include <cstddef>
#include <new>
#include <utility>

#include "baton/parallel_for.h"

namespace baton::internal {

std::vector<Socket> AcceptBacklog(Socket& listener, int most) {
  std::vector<Socket> sockets(most);
  const auto accept_run = [&](size_t run) {
    const size_t end = std::min((run + 1) * kAcceptsPerSlot, sockets.size());
    for (size_t i = run * kAcceptsPerSlot; i < end; ++i) {
      absl::StatusOr<Socket> socket = listener.Accept(absl::ZeroDuration());
      if (!socket.ok()) return;
      sockets[i] = *std::move(socket);
    }
  };
  try {
    ParallelFor(0, (most + kAcceptsPerSlot - 1) / kAcceptsPerSlot, accept_run)
        .IgnoreError();
  } catch (const std::bad_alloc&) {
    // Those that were accepted are still served.
  }
  std::erase_if(sockets, [](const Socket& socket) { return socket.fd() < 0; });
  return sockets;
}

}  // namespace baton::internal
