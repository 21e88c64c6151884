// A Socket reads and writes like a blocking one, but a fiber that waits for it
// hands its slot to the next at once, and every wait ends on cancellation or at
// a deadline.
//
//   absl::StatusOr<baton::Socket> socket =
//       baton::Socket::Connect("localhost:6379", absl::Seconds(1));
//   if (!socket.ok()) return socket.status();
//   if (absl::Status sent = socket->Write("PING\r\n"); !sent.ok()) return sent;
//   char reply[64];
//   absl::StatusOr<size_t> size = socket->Read(reply, absl::Seconds(1));
//
// An address is one of:
//
//   127.0.0.1:80  [::1]:80  localhost:80   TCP; Listen on port 0 picks a port
//   :80                                    Listen: every interface, IPv4 and 6;
//                                          Connect: this machine
//   unix:PATH  /PATH  unix:@NAME           a Unix socket; @ makes it abstract
//
// Any threads may call a Socket's methods at once, Close included, though two
// Writes may interleave. Moving or destroying it is safe while others wait in
// Read, Write or Accept, but not while they are starting a call.
//
// Cancelled and DeadlineExceeded mean that a wait ended, and FailedPrecondition
// that the socket is closed or, for Accept, not listening. The kernel's errors
// have other codes: a connection that is reset, broken or timed out is
// Unavailable, and an address that is in use is AlreadyExists.
//
// After fork, the child may close or destroy its Sockets, which leaves the
// parent's alone. Its other calls fail with FailedPrecondition.

#ifndef BATON_SOCKET_H_
#define BATON_SOCKET_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"

namespace baton {
namespace internal {

class Descriptor;
struct SocketAccess;

// Names one opening of a file descriptor, and goes stale when that is closed.
struct FdHandle {
  Descriptor* descriptor = nullptr;
  uint64_t generation = 0;
};

}  // namespace internal

class BATON_API Socket {
 public:
  // The file of a Unix socket must not exist, and is the caller's to remove.
  static absl::StatusOr<Socket> Listen(std::string_view address);

  // Tries each of the host's addresses, with an equal share of the time that is
  // left. Looking up a name holds no slot, and is abandoned on cancellation or
  // at the deadline. TCP_NODELAY is set, here and by Listen.
  static absl::StatusOr<Socket> Connect(std::string_view address,
                                        Deadline deadline = {});

  // Takes over anything that epoll accepts, such as a pipe or an eventfd, and
  // makes it non-blocking. On failure `fd` is untouched and still the caller's.
  static absl::StatusOr<Socket> Adopt(int fd);

  // A closed socket, as is one that was moved from.
  Socket() = default;
  Socket(Socket&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Socket& operator=(Socket&& other) noexcept {
    Socket previous(std::move(other));
    std::swap(handle_, previous.handle_);
    return *this;
  }
  ~Socket() {
    if (handle_.descriptor != nullptr) Close();
  }

  // While the process is out of file descriptors, or the kernel forbids the
  // connection, this waits, and says so once on standard error. Cancellation
  // and deadlines lose no connection.
  absl::StatusOr<Socket> Accept(Deadline deadline = {});

  // Reads at least one byte, or returns 0 at the end of the stream. On an error
  // nothing was read. `buffer` must not be empty.
  absl::StatusOr<size_t> Read(std::span<char> buffer, Deadline deadline = {});

  // Writes all of `data`. On an error part of it may have gone out. Never
  // raises SIGPIPE.
  absl::Status Write(std::string_view data, Deadline deadline = {});

  // Ends the stream that the peer reads. This side can still read.
  absl::Status CloseWrite();

  // Calls that are waiting, and all later ones, fail with FailedPrecondition.
  // None of them touches whatever gets the descriptor's number next.
  void Close();

  // For Select: ready while a Read or Accept, or a Write of one byte, would not
  // wait, and so also once the socket is closed. They consume nothing, and go
  // equally well with system calls on fd().
  Case OnReadable();
  Case OnWritable();

  // In the form that Connect takes. Empty for an unnamed Unix socket.
  absl::StatusOr<std::string> LocalAddress() const;
  absl::StatusOr<std::string> PeerAddress() const;

  // For setsockopt and the like; do not close it. -1 once closed.
  int fd() const;

 private:
  friend struct internal::SocketAccess;

  internal::FdHandle handle_;
};

}  // namespace baton

#endif  // BATON_SOCKET_H_
