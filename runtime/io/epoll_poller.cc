#include "runtime/io/epoll_poller.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <span>

#include "kernel_shim/clock.h"

namespace baton::internal {
namespace {

// Few enough to fit in a run queue, and on a signal handler's stack.
constexpr size_t kEventsPerPoll = 128;

int64_t NanosUntil(int64_t until) {
  if (until == kNever) return -1;
  return std::max<int64_t>(until - kernel::Now(), 0);
}

}  // namespace

int EpollPoller::EnsureOpen() {
  if (open_.load(std::memory_order_acquire)) return 0;
  const std::lock_guard lock(opening_);
  if (open_.load(std::memory_order_relaxed)) return 0;
  if (const int error = epoll_.Open(); error != 0) return error;
  pthread_atfork(nullptr, nullptr,
                 [] { forked_.store(true, std::memory_order_relaxed); });
  InstallPoller(this);
  open_.store(true, std::memory_order_release);
  return 0;
}

int EpollPoller::Add(int fd, uint64_t token) {
  int error = EnsureOpen();
  if (error == 0) error = epoll_.Add(fd, token);
  if (error == 0) AddPollDemand(1);
  return error;
}

void EpollPoller::Remove(int fd) {
  epoll_.Remove(fd);
  AddPollDemand(-1);
}

void EpollPoller::Poll(int64_t until) {
  std::array<kernel::Epoll::Event, kEventsPerPoll> buffer;
  const uint64_t ticket = tickets_.fetch_add(1) + 1;
  const std::span<kernel::Epoll::Event> events =
      until == 0 ? epoll_.Collect(buffer)
                 : epoll_.Wait(buffer, NanosUntil(until));
  for (const kernel::Epoll::Event& event : events) {
    sink_(event.data.u64, event.events, ticket);
  }
}

void EpollPoller::Interrupt() {
  if (!InForkedChild()) epoll_.Interrupt();
}

}  // namespace baton::internal
