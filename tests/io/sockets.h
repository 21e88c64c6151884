// Sockets on the loopback interface, and ways to use them that end the test's
// process if they fail.

#ifndef BATON_TESTS_IO_SOCKETS_H_
#define BATON_TESTS_IO_SOCKETS_H_

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "baton/socket.h"
#include "baton/stats.h"
#include "tests/support/runtime.h"

namespace baton::test {

inline Socket ListenLocally() { return Socket::Listen("127.0.0.1:0").value(); }

struct SocketPair {
  Socket near;
  Socket far;
};

inline SocketPair TcpPair() {
  Socket listener = ListenLocally();
  Socket near = Socket::Connect(listener.LocalAddress().value()).value();
  return {std::move(near), listener.Accept().value()};
}

inline SocketPair UnixPair() {
  std::array<int, 2> fds = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data());
  return {Socket::Adopt(fds[0]).value(), Socket::Adopt(fds[1]).value()};
}

// Reads `size` bytes, or as many as come before the stream ends or fails.
inline std::string Receive(Socket& socket, size_t size = std::string::npos) {
  std::string text;
  std::string buffer(std::min<size_t>(size, 1 << 16), '\0');
  while (text.size() < size) {
    const size_t wanted = std::min(buffer.size(), size - text.size());
    const size_t count = socket.Read({buffer.data(), wanted}).value_or(0);
    if (count == 0) break;
    text.append(buffer, 0, count);
  }
  return text;
}

inline void Send(Socket& socket, std::string_view text) {
  EXPECT_EQ(socket.Write(text), absl::OkStatus());
}

// One Read, with room to spare.
inline absl::Status TryRead(Socket& socket, Deadline deadline = {}) {
  std::array<char, 64> buffer;
  return socket.Read(buffer, deadline).status();
}

// Closes with a reset in place of the end of the stream.
inline void Reset(Socket& socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket.fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
  socket.Close();
}

// Like dup2, but waits for `number` to be free: a watchdog may have it for a
// moment, for a file in /proc.
inline void CopyOnceFree(int fd, int number) {
  Await([=] {
    const int copy = fcntl(fd, F_DUPFD, number);
    if (copy != number) close(copy);
    return copy == number;
  });
}

// More than a connection's buffers hold.
inline std::string Flood() { return std::string(16 << 20, 'x'); }

inline void AwaitWaiting(uint64_t fibers) {
  Await([fibers] { return GetStats().waiting == fibers; });
}

}  // namespace baton::test

#endif  // BATON_TESTS_IO_SOCKETS_H_
