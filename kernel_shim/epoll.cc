#include "kernel_shim/epoll.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "kernel_shim/clock.h"
#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

constexpr uint64_t kInterruptToken = ~uint64_t{0};
constexpr uint32_t kAllEvents = kReadEvents | kWriteEvents | kBoundaryEvents;

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLPRI == EPOLLPRI &&
              POLLERR == EPOLLERR && POLLHUP == EPOLLHUP &&
              POLLRDHUP == EPOLLRDHUP);

int AddToEpoll(int epoll_fd, int fd, uint32_t events, uint64_t token) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : errno;
}

// `count` is negative if the call that was to fill `buffer` failed.
std::span<epoll_event> WithoutInterrupt(std::span<epoll_event> buffer,
                                        intptr_t count) {
  const auto end = std::remove_if(buffer.begin(),
                                  buffer.begin() + std::max<intptr_t>(count, 0),
                                  [](const epoll_event& event) {
                                    return event.data.u64 == kInterruptToken;
                                  });
  return {buffer.begin(), end};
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
  epoll_fd_ = epoll_create1(EPOLL_CLOEXEC);
  if (epoll_fd_ < 0) return errno;
  interrupt_fd_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  // Level-triggered, so that Collect cannot use an interrupt up.
  const int error = interrupt_fd_ < 0 ? errno
                                      : AddToEpoll(epoll_fd_, interrupt_fd_,
                                                   EPOLLIN, kInterruptToken);
  if (error == 0) return 0;
  if (interrupt_fd_ >= 0) close(interrupt_fd_);
  close(epoll_fd_);
  return error;
}

int Epoll::Add(int fd, uint64_t token) {
  return AddToEpoll(epoll_fd_, fd, kAllEvents | EPOLLET, token);
}

void Epoll::Remove(int fd) { epoll_ctl(epoll_fd_, EPOLL_CTL_DEL, fd, nullptr); }

std::span<Epoll::Event> Epoll::Collect(std::span<Event> buffer) {
  return WithoutInterrupt(buffer, TakeEvents(epoll_fd_, buffer));
}

std::span<Epoll::Event> Epoll::Wait(std::span<Event> buffer,
                                    int64_t timeout_nanos) {
  timespec timeout = ToTimespec(timeout_nanos);
  intptr_t count = 0;
  if (timeout_nanos < 0) {
    count = TakeEvents(epoll_fd_, buffer, -1);
  } else if (has_pwait2_.load(std::memory_order_relaxed)) {
    count = Syscall(SYS_epoll_pwait2, epoll_fd_, buffer.data(), buffer.size(),
                    &timeout);
    if (count < 0 && count != -EINTR) {
      has_pwait2_.store(false, std::memory_order_relaxed);
    }
  } else {
    // Before Linux 5.11, or under seccomp. epoll_wait counts in milliseconds,
    // but the set is itself pollable, and ppoll counts in nanoseconds.
    pollfd set{.fd = epoll_fd_, .events = POLLIN, .revents = 0};
    if (Syscall(SYS_ppoll, &set, 1, &timeout) > 0) {
      count = TakeEvents(epoll_fd_, buffer);
    }
  }
  const std::span<Event> events = WithoutInterrupt(buffer, count);
  if (std::ssize(events) < count) {
    eventfd_t ignored = 0;
    Syscall(SYS_read, interrupt_fd_, &ignored, sizeof(ignored));
    // An Interrupt that finds the flag still set is answered by this return,
    // and its exchange pairs with this one.
    interrupted_.exchange(false, std::memory_order_acq_rel);
  }
  return events;
}

void Epoll::Interrupt() {
  if (!interrupted_.exchange(true, std::memory_order_acq_rel)) {
    const eventfd_t one = 1;
    Syscall(SYS_write, interrupt_fd_, &one, sizeof(one));
  }
}

}  // namespace baton::kernel
