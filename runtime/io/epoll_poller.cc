#include "runtime/io/epoll_poller.h"

#include <pthread.h>

#include <algorithm>
#include <span>

#include "kernel_shim/clock.h"
#include "runtime/base/report.h"
#include "runtime/entry/scheduler.h"

namespace baton::internal {
namespace {

// Few enough to fit in a run queue, and on a signal handler's stack.
constexpr size_t kEventsPerPoll = 128;

int64_t NanosUntil(int64_t until) {
  if (until == kNever) return -1;
  return std::max<int64_t>(until - kernel::Now(), 0);
}

bool InUse(int set) {
  const Slot& slot = *runtime.all_slots[set];
  return slot.sockets.load() > 0 || slot.followers.load() > 0;
}

void DeclareLost() {
  if (!poller_lost.exchange(true)) Report(kPollerLostMessage);
}

}  // namespace

constinit std::array<EpollPoller::Set, kSlotLimit> EpollPoller::sets_;

int EpollPoller::EnsureOpen(int set) {
  kernel::Epoll& epoll = sets_[set].epoll;
  if (epoll.IsOpen()) return 0;
  const NoSignal no_signal;  // The spawner may want the lock.
  const std::lock_guard lock(opening_);
  if (epoll.IsOpen()) return 0;
  if (InUse(set)) {
    DeclareLost();
    return EBADF;
  }
  if (poller.load() == nullptr) {
    const int error = pthread_atfork(nullptr, nullptr, [] {
      forked_.store(true, std::memory_order_relaxed);
      // A runtime that the child starts must not poll the parent's sets.
      for (Slot* slot : runtime.all_slots) {
        if (slot != nullptr) slot->sockets.store(0);
      }
    });
    if (error != 0) return error;
    poller.store(this);
  }
  return epoll.Open();
}

int EpollPoller::ChooseSet(int fd, int sets, int& set) {
  set = fd % sets;
  int error = EnsureOpen(set);
  for (int other = 0; error != 0 && other < sets; ++other) {
    if (!sets_[other].epoll.IsOpen()) continue;
    set = other;
    error = 0;
  }
  if (!poller_lost.load()) return error;
  close_all_();
  return EBADF;
}

int EpollPoller::Add(int set, int fd, uint64_t token) {
  const int error = sets_[set].epoll.Add(fd, token);
  if (error == 0) CountSockets(set, 1);
  return error;
}

bool EpollPoller::Remove(int set, int fd) {
  const bool same = sets_[set].epoll.Remove(fd);
  CountSockets(set, -1);
  return same;
}

void EpollPoller::Poll(int set, int64_t until, bool batch) {
  std::array<kernel::Epoll::Event, kEventsPerPoll> room;
  const std::span buffer(room.data(), batch ? room.size() : 1);
  const Ticket ticket = {set, sets_[set].polls.fetch_add(1) + 1};
  kernel::Epoll& epoll = sets_[set].epoll;
  const kernel::Epoll::Events events =
      until == 0 ? epoll.Collect(buffer)
                 : epoll.Wait(buffer, NanosUntil(until));
  if (!events) [[unlikely]] {
    DeclareLost();
    return close_all_();
  }
  for (const kernel::Epoll::Event& event : *events) {
    sink_(event.data.u64, event.events, ticket);
  }
}

// Its caller may have any lock, so the sockets are left to the next Poll.
void EpollPoller::Interrupt(int set) {
  if (!InForkedChild() && !sets_[set].epoll.Interrupt()) DeclareLost();
}

}  // namespace baton::internal
