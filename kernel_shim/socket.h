// System calls on non-blocking stream sockets and other pollable descriptors.
// A call that returns a number reports failure as a negated errno, never EINTR.
// Every descriptor made here is non-blocking, closed on exec, and above 2.

#ifndef BATON_KERNEL_SHIM_SOCKET_H_
#define BATON_KERNEL_SHIM_SOCKET_H_

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace baton::kernel {

enum class FdKind : uint8_t { kTcp, kOtherSocket, kNotSocket };

struct SocketAddress {
  int family() const { return storage.ss_family; }
  FdKind kind() const {
    return family() == AF_UNIX ? FdKind::kOtherSocket : FdKind::kTcp;
  }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
};

// These return a descriptor. TCP sockets have Nagle's algorithm off, and an
// IPv6 listener takes IPv4 too.
int Listen(const SocketAddress& address);
int StartConnect(const SocketAddress& address);
int Accept(int listener);  // Skips connections that have failed already.

// How a connection attempt ended, once its socket is writable.
int ConnectResult(int fd);

ssize_t Read(int fd, FdKind kind, std::span<char> buffer);
ssize_t Write(int fd, FdKind kind, std::string_view data);  // No SIGPIPE.
int ShutdownWrite(int fd);
void Close(int fd);

int GetLocalAddress(int fd, SocketAddress* address);
int GetPeerAddress(int fd, SocketAddress* address);

FdKind KindOf(int fd);
bool IsOpen(int fd);
void SetNonBlocking(int fd);

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_SOCKET_H_
