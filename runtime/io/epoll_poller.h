#ifndef BATON_RUNTIME_IO_EPOLL_POLLER_H_
#define BATON_RUNTIME_IO_EPOLL_POLLER_H_

#include <atomic>
#include <cstdint>
#include <mutex>

#include "kernel_shim/epoll.h"
#include "runtime/sched/poller.h"

namespace baton::internal {

// The process's one epoll set, as the scheduler's Poller. It is opened and
// installed with the first descriptor, so a program without sockets pays
// nothing.
class EpollPoller final : public Poller {
 public:
  // Receives a descriptor's token and events, and the number of the poll that
  // collected them. It is scheduler code.
  using Sink = void (*)(uint64_t token, uint32_t events, uint64_t ticket);

  explicit constexpr EpollPoller(Sink sink) : sink_(sink) {}

  // Returns 0 or an errno.
  int Add(int fd, uint64_t token);
  // Call it before closing `fd`: a copy in another process would keep it in the
  // set.
  void Remove(int fd);

  // A poll with a higher ticket than this has not yet asked the kernel.
  uint64_t last_ticket() const { return tickets_.load(); }

  // Whether this process was forked from the one that opened the set. It then
  // shares the set, and must make no other call here.
  static bool InForkedChild() {
    return forked_.load(std::memory_order_relaxed);
  }

  void Poll(int64_t until) override;
  void Interrupt() override;

 private:
  int EnsureOpen();

  static inline std::atomic<bool> forked_{false};

  const Sink sink_;
  kernel::Epoll epoll_;
  std::mutex opening_;
  std::atomic<bool> open_{false};
  std::atomic<uint64_t> tickets_{0};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_EPOLL_POLLER_H_
