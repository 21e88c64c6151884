#ifndef BATON_RUNTIME_IO_EPOLL_POLLER_H_
#define BATON_RUNTIME_IO_EPOLL_POLLER_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "kernel_shim/epoll.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"

namespace baton::internal {

// Names one poll of one set. A set's polls are numbered in order.
struct Ticket {
  int set = 0;
  uint64_t number = 0;
};

// An epoll set for each slot, as the scheduler's Poller. A set is opened with
// its first descriptor, so a program without sockets pays nothing.
//
// If the program closes a set that is not in use, another is opened. Otherwise
// the poller is lost for good, since nothing can wake the threads that wait in
// the old one: that is reported, and all sockets count as closed.
class EpollPoller final : public Poller {
 public:
  // Receives a descriptor's token and events. It is scheduler code.
  using Sink = void (*)(uint64_t token, uint32_t events, Ticket ticket);

  constexpr EpollPoller(Sink sink, void (*spread)(int sets),
                        void (*close_all)())
      : sink_(sink), spread_(spread), close_all_(close_all) {}

  // These two return 0 or an errno.

  // Gives the set for `fd` among `sets`, and opens it. If the process is out of
  // descriptors, that is any open set.
  int ChooseSet(int fd, int sets, int& set);
  int Add(int set, int fd, uint64_t token);

  // Call it before closing `fd`: a copy in another process would keep it in the
  // set. False if `fd` may have come to name another file.
  bool Remove(int set, int fd);

  // A poll with a higher number than this has not yet asked the kernel.
  uint64_t LastTicket(int set) const { return sets_[set].polls.load(); }

  // Whether this process was forked from one that had opened a set. It then
  // shares the sets, and must make no other call here.
  static bool InForkedChild() {
    return forked_.load(std::memory_order_relaxed);
  }

  void Poll(int set, int64_t until, bool batch) override;
  void Interrupt(int set) override;
  void Spread(int sets) override { spread_(sets); }

 private:
  struct alignas(64) Set {
    kernel::Epoll epoll;
    std::atomic<uint64_t> polls{0};
  };

  int EnsureOpen(int set);

  static inline std::atomic<bool> forked_{false};
  static std::array<Set, kSlotLimit> sets_;

  const Sink sink_;
  void (*const spread_)(int sets);
  void (*const close_all_)();
  std::mutex opening_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_IO_EPOLL_POLLER_H_
