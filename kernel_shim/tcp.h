// What the kernel holds for a TCP connection. IsListening and
// OutputOf take any descriptor, and the rest need a TCP socket. None is a
// cancellation point.

#ifndef BATON_KERNEL_SHIM_TCP_H_
#define BATON_KERNEL_SHIM_TCP_H_

#include <cstdint>

namespace baton::kernel {

bool IsListening(int fd);

// Has the kernel note when data arrives, which it does for all sockets while
// one asks. Only those that asked are told.
void StampArrivals(int fd);

// How long ago the oldest unread data arrived, in nanoseconds; zero if that is
// not known. Segments that the kernel has merged have the time of the newest.
int64_t UnreadAge(int fd);

// Returns whether there was any.
bool DiscardUnread(int fd);

// How far what was written has got.
enum class Output : uint8_t {
  kNotTcp,
  kDone,  // It was acknowledged, or the connection is dead.
  kUnacknowledged,
  kUnsent,
};
Output OutputOf(int fd);

// Whether the program has asked, by SO_LINGER, that close reset the connection.
bool ResetsOnClose(int fd);

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_TCP_H_
