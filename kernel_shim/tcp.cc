#include "kernel_shim/tcp.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>

#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

// TCP_CLOSE, from a header that cannot be included beside linux/tcp.h.
constexpr int kClosedState = 7;

template <class T>
bool GetOption(int fd, int level, int name, T& value) {
  socklen_t size = sizeof(value);
  return Syscall(SYS_getsockopt, fd, level, name, &value, &size) == 0;
}

int UnreadBytes(int fd) {
  int bytes = 0;
  Syscall(SYS_ioctl, fd, FIONREAD, &bytes);
  return bytes;
}

}  // namespace

bool IsListening(int fd) {
  int listening = 0;
  return GetOption(fd, SOL_SOCKET, SO_ACCEPTCONN, listening) && listening != 0;
}

void StampArrivals(int fd) {
  const int on = 1;
  setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof(on));
}

int64_t UnreadAge(int fd) {
  // With nothing to read, even a peek would take away the socket's error.
  if (UnreadBytes(fd) == 0) return 0;
  // A peek at no bytes still gets the first segment's stamp, and does not move
  // an offset that was set by SO_PEEK_OFF.
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(timespec))> control = {};
  msghdr message = {.msg_control = control.data(),
                    .msg_controllen = control.size()};
  if (Syscall(SYS_recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT) < 0) return 0;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_level != SOL_SOCKET ||
      header->cmsg_type != SCM_TIMESTAMPNS) {
    return 0;
  }
  timespec arrival;
  std::memcpy(&arrival, CMSG_DATA(header), sizeof(arrival));
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);  // The only clock that stamps come from.
  return std::max<int64_t>(ToNanos(now) - ToNanos(arrival), 0);
}

bool DiscardUnread(int fd) {
  // On TCP, MSG_TRUNC drops the bytes and copies nothing.
  const int bytes = UnreadBytes(fd);
  if (bytes > 0) {
    Syscall(SYS_recvfrom, fd, nullptr, bytes, MSG_TRUNC | MSG_DONTWAIT, nullptr,
            nullptr);
  }
  return bytes > 0;
}

Output OutputOf(int fd) {
  tcp_info info = {};
  if (!GetOption(fd, IPPROTO_TCP, TCP_INFO, info)) return Output::kNotTcp;
  if (info.tcpi_state == kClosedState) return Output::kDone;
  if (info.tcpi_notsent_bytes != 0) return Output::kUnsent;
  return info.tcpi_unacked != 0 ? Output::kUnacknowledged : Output::kDone;
}

bool ResetsOnClose(int fd) {
  linger option = {};
  return GetOption(fd, SOL_SOCKET, SO_LINGER, option) && option.l_onoff != 0 &&
         option.l_linger == 0;
}

}  // namespace baton::kernel
