#include "runtime/io/epoll_poller.h"

#include <pthread.h>

#include <algorithm>
#include <span>

#include "kernel_shim/clock.h"
#include "runtime/entry/scheduler.h"

namespace baton::internal {
namespace {

// Few enough to fit in a run queue, and on a signal handler's stack.
constexpr size_t kEventsPerPoll = 128;

int64_t NanosUntil(int64_t until) {
  if (until == kNever) return -1;
  return std::max<int64_t>(until - kernel::Now(), 0);
}

}  // namespace

constinit std::array<EpollPoller::Set, kSlotLimit> EpollPoller::sets_;

int EpollPoller::EnsureOpen(Set& set) {
  if (set.open.load(std::memory_order_acquire)) return 0;
  const NoSignal no_signal;  // The spawner may want the lock.
  const std::lock_guard lock(opening_);
  if (set.open.load(std::memory_order_relaxed)) return 0;
  if (const int error = set.epoll.Open(); error != 0) return error;
  if (poller.exchange(this) == nullptr) {
    pthread_atfork(nullptr, nullptr,
                   [] { forked_.store(true, std::memory_order_relaxed); });
  }
  set.open.store(true, std::memory_order_release);
  return 0;
}

int EpollPoller::ChooseSet(int fd, int sets, int& set) {
  if (const int error = EnsureOpen(sets_[0])) return error;
  set = EnsureOpen(sets_[fd % sets]) == 0 ? fd % sets : 0;
  return 0;
}

int EpollPoller::Add(int set, int fd, uint64_t token) {
  const int error = sets_[set].epoll.Add(fd, token);
  if (error == 0) CountSockets(set, 1);
  return error;
}

void EpollPoller::Remove(int set, int fd) {
  sets_[set].epoll.Remove(fd);
  CountSockets(set, -1);
}

void EpollPoller::Poll(int set, int64_t until, bool batch) {
  std::array<kernel::Epoll::Event, kEventsPerPoll> room;
  const std::span buffer(room.data(), batch ? room.size() : 1);
  const Ticket ticket = {set, sets_[set].polls.fetch_add(1) + 1};
  kernel::Epoll& epoll = sets_[set].epoll;
  for (const kernel::Epoll::Event& event :
       until == 0 ? epoll.Collect(buffer)
                  : epoll.Wait(buffer, NanosUntil(until))) {
    sink_(event.data.u64, event.events, ticket);
  }
}

void EpollPoller::Interrupt(int set) {
  if (!InForkedChild()) sets_[set].epoll.Interrupt();
}

}  // namespace baton::internal
