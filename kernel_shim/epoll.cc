#include "kernel_shim/epoll.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "kernel_shim/clock.h"
#include "kernel_shim/files.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

// Above each token, to tell it from what another's set would give.
constexpr uint64_t kTag = uint64_t{0xba} << Epoll::kTokenBits;
constexpr uint64_t kInterruptToken = (uint64_t{1} << Epoll::kTokenBits) - 1;
constexpr uint32_t kAllEvents = kReadEvents | kWriteEvents | kBoundaryEvents;

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLPRI == EPOLLPRI &&
              POLLERR == EPOLLERR && POLLHUP == EPOLLHUP &&
              POLLRDHUP == EPOLLRDHUP);

int AddToEpoll(int epoll_fd, int fd, uint32_t events, uint64_t token) {
  epoll_event event{.events = events, .data = {.u64 = kTag | token}};
  return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : errno;
}

intptr_t TakeEvents(int epoll_fd, std::span<epoll_event> buffer,
                    int timeout_ms = 0) {
#ifdef SYS_epoll_wait
  return Syscall(SYS_epoll_wait, epoll_fd, buffer.data(), buffer.size(),
                 timeout_ms);
#else
  return Syscall(SYS_epoll_pwait, epoll_fd, buffer.data(), buffer.size(),
                 timeout_ms);
#endif
}

}  // namespace

uint32_t CurrentEvents(int fd) {
  pollfd entry{.fd = fd, .events = kAllEvents, .revents = 0};
  timespec no_wait{};
  intptr_t result = -EINTR;
  while (result == -EINTR) result = Syscall(SYS_ppoll, &entry, 1, &no_wait);
  // If the kernel will not say, let the caller try its read or write.
  if (result < 0 || (entry.revents & POLLNVAL) != 0) return kAllEvents;
  return entry.revents;
}

int Epoll::Open() {
  const auto create = [](intptr_t call, auto... arguments) {
    return Keep(static_cast<int>(Syscall(call, arguments...)));
  };
  CloseIfKept(epoll_fd_.exchange(-1));
  CloseIfKept(interrupt_fd_.exchange(-1));
  const int set = create(SYS_epoll_create1, EPOLL_CLOEXEC);
  if (set < 0) return -set;
  const int interrupt = create(SYS_eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK);
  // Level-triggered, so that Collect cannot use an interrupt up.
  const int error = interrupt < 0
                        ? -interrupt
                        : AddToEpoll(set, interrupt, EPOLLIN, kInterruptToken);
  if (error != 0) {
    if (interrupt >= 0) Syscall(SYS_close, interrupt);
    Syscall(SYS_close, set);
    return error;
  }
  interrupted_.store(false);
  interrupt_fd_.store(interrupt);
  epoll_fd_.store(set);
  return 0;
}

bool Epoll::IsOpen() const {
  return IsKept(epoll_fd_) && IsKept(interrupt_fd_);
}

int Epoll::Add(int fd, uint64_t token) {
  return AddToEpoll(epoll_fd_, fd, kAllEvents | EPOLLET, token);
}

// The kernel knows a member by its number and its file together.
bool Epoll::Remove(int fd) {
  return IsKept(epoll_fd_) &&
         (epoll_ctl(epoll_fd_, EPOLL_CTL_DEL, fd, nullptr) == 0 ||
          (errno != ENOENT && errno != EBADF && errno != EPERM));
}

// `count` is the result of the call that was to fill `buffer`.
Epoll::Events Epoll::Sort(std::span<Event> buffer, intptr_t count) const {
  if (count < 0 && count != -EINTR && !IsOpen()) return std::nullopt;
  size_t size = 0;
  for (Event event : buffer.first(std::max<intptr_t>(count, 0))) {
    event.data.u64 ^= kTag;
    if (event.data.u64 > kInterruptToken) return std::nullopt;
    if (event.data.u64 != kInterruptToken) buffer[size++] = event;
  }
  return buffer.first(size);
}

Epoll::Events Epoll::Collect(std::span<Event> buffer) {
  return Sort(buffer, TakeEvents(epoll_fd_, buffer));
}

Epoll::Events Epoll::Wait(std::span<Event> buffer, int64_t timeout_nanos) {
  // epoll_wait counts in milliseconds, and Valgrind does not know epoll_pwait2.
  // But the set is itself pollable, and ppoll counts in nanoseconds.
  if (timeout_nanos >= 0) {
    pollfd set{.fd = epoll_fd_, .events = POLLIN, .revents = 0};
    timespec timeout = ToTimespec(timeout_nanos);
    Syscall(SYS_ppoll, &set, 1, &timeout);
  }
  const intptr_t count =
      TakeEvents(epoll_fd_, buffer, timeout_nanos < 0 ? -1 : 0);
  const Events events = Sort(buffer, count);
  if (events && std::ssize(*events) < count) {
    if (!IsKept(interrupt_fd_)) return std::nullopt;
    eventfd_t ignored = 0;
    Syscall(SYS_read, interrupt_fd_.load(), &ignored, sizeof(ignored));
    // An Interrupt that finds the flag still set is answered by this return,
    // and its exchange pairs with this one.
    interrupted_.exchange(false, std::memory_order_acq_rel);
  }
  return events;
}

bool Epoll::Interrupt() {
  if (interrupted_.exchange(true, std::memory_order_acq_rel)) return true;
  if (!IsKept(interrupt_fd_)) return false;
  const eventfd_t one = 1;
  Syscall(SYS_write, interrupt_fd_.load(), &one, sizeof(one));
  return true;
}

}  // namespace baton::kernel
