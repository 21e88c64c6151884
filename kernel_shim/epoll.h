// An edge-triggered epoll set that can be interrupted. Nothing here allocates
// or locks, and what waits or interrupts may run in a signal handler. baton
// never closes a set. If the program does, the set is *lost*; see files.h.

#ifndef BATON_KERNEL_SHIM_EPOLL_H_
#define BATON_KERNEL_SHIM_EPOLL_H_

#include <sys/epoll.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

namespace baton::kernel {

// After one of these, a read or a write would not block.
inline constexpr uint32_t kReadEvents =
    EPOLLIN | EPOLLRDHUP | EPOLLHUP | EPOLLERR;
inline constexpr uint32_t kWriteEvents = EPOLLOUT | EPOLLHUP | EPOLLERR;
// After one of these, a short read may leave something behind: the end of the
// stream, an error, or what follows TCP's urgent mark.
inline constexpr uint32_t kBoundaryEvents =
    EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI;

// The events that hold for `fd` at this moment.
uint32_t CurrentEvents(int fd);

class Epoll {
 public:
  using Event = epoll_event;

  // The front of the caller's buffer, or nothing if the set is lost.
  using Events = std::optional<std::span<Event>>;

  static constexpr int kTokenBits = 56;

  // These return 0 or an errno. Open replaces a lost set with an empty one.
  int Open();
  int Add(int fd, uint64_t token);  // Any token but all ones.

  // It has been opened, and is not lost.
  bool IsOpen() const;

  // False unless `fd` is known still to name the file that was added.
  bool Remove(int fd);

  // Does not block, and leaves an interrupt pending. Any number of threads may
  // call it.
  Events Collect(std::span<Event> buffer);

  // The same, but first waits for an event, an interrupt, a signal, or for
  // `timeout_nanos` unless that is negative. The kernel wakes one waiter for an
  // event: the one that came last.
  Events Wait(std::span<Event> buffer, int64_t timeout_nanos);

  // Ends a Wait that is under way, or else the next. False if the set is lost.
  bool Interrupt();

 private:
  Events Sort(std::span<Event> buffer, intptr_t count) const;

  std::atomic<int> epoll_fd_{-1};
  std::atomic<int> interrupt_fd_{-1};
  std::atomic<bool> interrupted_{false};  // Saves writing to it twice.
};

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_EPOLL_H_
