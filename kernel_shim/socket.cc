#include "kernel_shim/socket.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <ctime>
#include <utility>

#include "kernel_shim/files.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

// Leaves errno as it was. The calls go through libc, where sanitizers check
// their buffers and learn that a read follows the write that fed it.
template <class Call>
auto ResultOrErrno(Call call) -> decltype(call()) {
  const int saved_errno = errno;
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    const int error = std::exchange(errno, saved_errno);
    if (error != EINTR) return -error;
  }
}

void SetSocketOption(int fd, int level, int name, int value) {
  setsockopt(fd, level, name, &value, sizeof(value));
}

int GetSocketOption(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof(value);
  return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : -errno;
}

int NewSocket(const SocketAddress& address) {
  const int fd = AboveStdio(ResultOrErrno([&] {
    return socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
                  0);
  }));
  if (fd < 0) return fd;
  // Accepted sockets inherit this from their listener.
  if (address.kind() == FdKind::kTcp) {
    SetSocketOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  }
  return fd;
}

int CloseAfterError(int fd) {
  const int error = errno;
  Close(fd);
  return -error;
}

// A pipe has no MSG_NOSIGNAL. So block the signal, and take back the one that
// the write raises, unless one was pending before.
ssize_t WriteWithoutSigpipe(int fd, std::string_view data) {
  sigset_t sigpipe;
  sigset_t previous;
  sigset_t pending;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &previous);
  const bool was_blocked = sigismember(&previous, SIGPIPE) == 1;
  const bool was_pending = was_blocked && sigpending(&pending) == 0 &&
                           sigismember(&pending, SIGPIPE) == 1;
  const ssize_t result =
      ResultOrErrno([&] { return write(fd, data.data(), data.size()); });
  // A write that the reader's close cuts short raises it too.
  if (result != std::ssize(data) && result != -EAGAIN && !was_pending) {
    const timespec no_wait{};
    ResultOrErrno([&] { return sigtimedwait(&sigpipe, nullptr, &no_wait); });
  }
  if (!was_blocked) pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr);
  return result;
}

}  // namespace

int Listen(const SocketAddress& address) {
  const int fd = NewSocket(address);
  if (fd < 0) return fd;
  SetSocketOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) {
    SetSocketOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  // The kernel cuts the backlog down to net.core.somaxconn.
  if (bind(fd, address.get(), address.size) != 0 || listen(fd, INT_MAX) != 0) {
    return CloseAfterError(fd);
  }
  return fd;
}

int StartConnect(const SocketAddress& address) {
  const int fd = NewSocket(address);
  if (fd < 0) return fd;
  // Not libc's, a cancellation point that would leak the descriptor.
  const intptr_t result = Syscall(SYS_connect, fd, address.get(), address.size);
  if (result == 0 || result == -EINPROGRESS) return fd;
  Close(fd);
  return static_cast<int>(result);
}

int Accept(int listener) {
  for (;;) {
    const int fd = ResultOrErrno([&] {
      return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    });
    switch (-fd) {
      // accept(2) passes on the new connection's pending network error.
      case ECONNABORTED:
      case ECONNRESET:
      case EHOSTDOWN:
      case EHOSTUNREACH:
      case ENETDOWN:
      case ENETUNREACH:
      case ENONET:
      case ENOPROTOOPT:
      case EPROTO:
      case ETIMEDOUT:
        continue;
      default:
        return AboveStdio(fd);
    }
  }
}

int ConnectResult(int fd) {
  const int error = GetSocketOption(fd, SO_ERROR);
  return error > 0 ? -error : error;
}

ssize_t Read(int fd, FdKind kind, std::span<char> buffer) {
  return ResultOrErrno([&] {
    // recv goes round the file layer and its permission checks.
    return kind == FdKind::kNotSocket
               ? read(fd, buffer.data(), buffer.size())
               : recv(fd, buffer.data(), buffer.size(), 0);
  });
}

ssize_t Write(int fd, FdKind kind, std::string_view data) {
  if (kind == FdKind::kNotSocket) return WriteWithoutSigpipe(fd, data);
  return ResultOrErrno(
      [&] { return send(fd, data.data(), data.size(), MSG_NOSIGNAL); });
}

int ShutdownWrite(int fd) { return shutdown(fd, SHUT_WR) == 0 ? 0 : -errno; }

// Destructors call it, where the unwinding of pthread_cancel must not begin.
void Close(int fd) {
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  close(fd);
  pthread_setcancelstate(state, nullptr);
}

int GetLocalAddress(int fd, SocketAddress* address) {
  return getsockname(fd, address->get(), &address->size) == 0 ? 0 : -errno;
}

int GetPeerAddress(int fd, SocketAddress* address) {
  return getpeername(fd, address->get(), &address->size) == 0 ? 0 : -errno;
}

FdKind KindOf(int fd) {
  const int domain = GetSocketOption(fd, SO_DOMAIN);
  if (domain < 0) return FdKind::kNotSocket;
  const bool tcp = (domain == AF_INET || domain == AF_INET6) &&
                   GetSocketOption(fd, SO_TYPE) == SOCK_STREAM &&
                   GetSocketOption(fd, SO_PROTOCOL) == IPPROTO_TCP;
  return tcp ? FdKind::kTcp : FdKind::kOtherSocket;
}

bool IsOpen(int fd) { return fcntl(fd, F_GETFD) >= 0; }

void SetNonBlocking(int fd) {
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

}  // namespace baton::kernel
