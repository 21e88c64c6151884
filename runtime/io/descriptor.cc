#include "runtime/io/descriptor.h"

#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/preempt.h"
#include "kernel_shim/epoll.h"
#include "runtime/base/report.h"
#include "runtime/entry/scheduler.h"
#include "runtime/io/errors.h"
#include "runtime/io/fd_table.h"

namespace baton::internal {
namespace {

using Table = FdTable<Descriptor>;

constinit Table fd_table;
constinit EpollPoller epoll_poller(&Descriptor::Dispatch, &Descriptor::Spread,
                                   &Descriptor::CloseAll);
// Stands in for the record of a handle that has none.
constinit Descriptor never_opened;

constexpr std::array<uint32_t, 2> kEventsOf = {kernel::kReadEvents,
                                               kernel::kWriteEvents};

static_assert(Table::kLimit == 1 << 24 && kernel::Epoll::kTokenBits >= 56);

uint64_t TokenOf(int fd, uint64_t generation) {
  return (generation & 0x7fff'ffff) << 24 | static_cast<uint32_t>(fd);
}

bool Unusable(FdHandle handle) {
  return handle.descriptor == nullptr || EpollPoller::InForkedChild();
}

absl::Status OpenError(int fd, int error) {
  if (poller_lost.load()) return Descriptor::ClosedError();
  if (error != EPERM) return ErrnoStatus(error, "epoll");
  return absl::InvalidArgumentError(absl::StrCat(
      "file descriptor ", fd, " cannot be polled; a regular file never can"));
}

}  // namespace

// Acquire, with the release in Open: the record is set up.
Descriptor::Use::Use(FdHandle handle) {
  if (Unusable(handle)) return;
  std::atomic<uint64_t>& state = handle.descriptor->state_;
  uint64_t seen = state.load(std::memory_order_relaxed);
  while (seen >> kUserBits == handle.generation) {
    if (state.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire,
                                    std::memory_order_relaxed)) {
      descriptor_ = handle.descriptor;
      return;
    }
  }
}

Descriptor::Use::~Use() {
  if (descriptor_ != nullptr) descriptor_->Release();
}

// Acquire and release: every user's system call comes before the close, and
// its use of the record before the next Open.
void Descriptor::Release() {
  if (state_.fetch_sub(1, std::memory_order_acq_rel) % kOneGeneration != 1) {
    return;
  }
  if (epoll_poller.Remove(set(), fd())) return kernel::Close(fd());
  static std::atomic<bool> reported{false};
  if (!poller_lost.load() && !reported.exchange(true)) {
    Report(
        "the program closed a Socket's file descriptor, or baton's epoll set; "
        "whatever has that number now stays open");
  }
}

absl::StatusOr<FdHandle> Descriptor::Open(int fd, kernel::FdKind kind) {
  if (!Available()) return ClosedError();
  if (fd >= Table::kLimit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "file descriptor ", fd, " is not below the limit of ", Table::kLimit));
  }
  Descriptor& self = fd_table.Ensure(fd);
  FdHandle handle{.descriptor = &self};
  const RuntimeUse use;
  int set = 0;
  int error = epoll_poller.ChooseSet(fd, SlotCount(), set);
  if (error != 0) return OpenError(fd, error);
  {
    const Locked locked(self.lock_);
    if (self.state_.load(std::memory_order_acquire) % kOneGeneration != 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("file descriptor ", fd, " belongs to another Socket"));
    }
    self.set_.store(set, std::memory_order_relaxed);
    self.last_ticket_ = 0;
    self.fd_.store(fd, std::memory_order_relaxed);
    self.kind_ = kind;
    self.drained_.store(self.edges(kIn) - 1, std::memory_order_relaxed);
    self.at_boundary_.store(false, std::memory_order_relaxed);
    self.ended_.store(false, std::memory_order_relaxed);
    self.in_set_ = false;
    self.state_.fetch_add(kOneGeneration + 1, std::memory_order_release);
    handle.generation = self.generation();
  }
  error = epoll_poller.Add(set, fd, TokenOf(fd, handle.generation));
  {
    const Locked locked(self.lock_);
    // CloseAll passes over a descriptor that is not yet in its set.
    if (error == 0 && poller_lost.load()) {
      epoll_poller.Remove(set, fd);
      error = EBADF;
    }
    self.in_set_ = error == 0;
    if (error == 0) return handle;
    self.state_.fetch_add(kOneGeneration - 1, std::memory_order_release);
  }
  return OpenError(fd, error);
}

void Descriptor::CloseAll() {
  fd_table.ForEach([](Descriptor& self) {
    FdHandle handle;
    {
      const Locked locked(self.lock_);
      if (self.generation() % 2 == 0 || !self.in_set_) return;
      handle = {&self, self.generation()};
    }
    Close(handle);
  });
}

void Descriptor::Spread(int sets) {
  if (!Available()) return;
  fd_table.ForEach([sets](Descriptor& self) {
    const int fd = self.fd();
    int set = 0;
    if (fd >= 0 && self.generation() % 2 != 0 &&
        epoll_poller.ChooseSet(fd, sets, set) == 0) {
      self.MoveToSet(set);
    }
  });
}

// The new set reports whatever is ready, so no edge is lost. If it has no room,
// the old one goes on serving.
void Descriptor::MoveToSet(int set) {
  const Locked locked(lock_);
  const int old = this->set();
  if (set == old || generation() % 2 == 0 || !in_set_ ||
      epoll_poller.Add(set, fd(), TokenOf(fd(), generation())) != 0) {
    return;
  }
  epoll_poller.Remove(old, fd());
  set_.store(set, std::memory_order_relaxed);
  last_ticket_ = epoll_poller.LastTicket(set);
}

bool Descriptor::Available() { return !EpollPoller::InForkedChild(); }

int Descriptor::NumberOf(FdHandle handle) {
  const Descriptor* self = handle.descriptor;
  const bool live = self != nullptr && self->generation() == handle.generation;
  return live ? self->fd() : -1;
}

void Descriptor::Close(FdHandle handle) {
  if (handle.descriptor == nullptr) return;
  Descriptor& self = *handle.descriptor;
  if (EpollPoller::InForkedChild()) {
    // The lock's holder, the waiters and the epoll set are the parent's.
    if (self.generation() != handle.generation) return;
    self.state_.fetch_add(kOneGeneration, std::memory_order_relaxed);
    kernel::Close(self.fd());
    return;
  }
  FdWatcher* watcher = nullptr;
  {
    Locked locked(self.lock_);
    if (self.generation() != handle.generation) return;
    self.state_.fetch_add(kOneGeneration, std::memory_order_relaxed);
    for (Side& side : self.sides_) {
      while (side.waiters.Claim(locked) != nullptr) {
      }
    }
    watcher = std::exchange(self.watcher_, nullptr);
  }
  self.Release();
  if (watcher != nullptr) watcher->OnReadable();
}

absl::Status Descriptor::ClosedError() {
  if (EpollPoller::InForkedChild()) {
    return absl::FailedPreconditionError(
        "a forked child cannot use sockets once its parent has; call exec");
  }
  return absl::FailedPreconditionError(
      poller_lost.load() ? kPollerLostMessage : "the socket is closed");
}

ssize_t Descriptor::Read(std::span<char> buffer, uint32_t seen) {
  const ssize_t result = kernel::Read(fd(), kind_, buffer);
  // Other kinds of descriptor also stop short at the end of a message.
  const bool emptied = result > 0 && result < std::ssize(buffer) &&
                       kind_ == kernel::FdKind::kTcp &&
                       !at_boundary_.load(std::memory_order_relaxed);
  if (emptied || result == -EAGAIN) {
    drained_.store(seen, std::memory_order_relaxed);
  } else if (result == 0) {
    ended_.store(true, std::memory_order_relaxed);
  }
  return result;
}

// Asks the kernel, since the caller may have read or written fd() itself.
template <Direction kDirection>
bool Descriptor::AttemptReady(const Operation& operation, WakeList&) {
  Descriptor& self = *static_cast<Descriptor*>(operation.source);
  if (self.generation() != reinterpret_cast<uintptr_t>(operation.value)) {
    return true;
  }
  self.last_ticket_ = epoll_poller.LastTicket(self.set());
  return (kernel::CurrentEvents(self.fd()) & kEventsOf[kDirection]) != 0;
}

Operation Descriptor::WhenReady(FdHandle handle, Direction direction) {
  static_assert(sizeof(void*) == sizeof(handle.generation));
  if (Unusable(handle)) handle = {.descriptor = &never_opened, .generation = 1};
  return {
      .lock = &handle.descriptor->lock_,
      .queue = &handle.descriptor->sides_[direction].waiters,
      .attempt = direction == kIn ? &AttemptReady<kIn> : &AttemptReady<kOut>,
      .source = handle.descriptor,
      .value = reinterpret_cast<void*>(handle.generation),
      .passive = true};
}

int Descriptor::AwaitEdge(FdHandle handle, Direction direction, uint32_t seen,
                          const WaitOptions& options) {
  struct Since {
    FdHandle handle;
    Direction direction;
    uint32_t seen;
  } since{handle, direction, seen};
  const auto attempt = [](const Operation& operation, WakeList&) {
    const Since& since = *static_cast<Since*>(operation.value);
    const Descriptor& self = *since.handle.descriptor;
    return self.generation() != since.handle.generation ||
           self.edges(since.direction) != since.seen;
  };
  return Wait({.lock = &handle.descriptor->lock_,
               .queue = &handle.descriptor->sides_[direction].waiters,
               .attempt = attempt,
               .value = &since},
              options);
}

bool Descriptor::Watch(FdHandle handle, FdWatcher* watcher) {
  Descriptor& self = *handle.descriptor;
  const Locked locked(self.lock_);
  if (self.generation() != handle.generation) return false;
  if (!self.DrainedAt(self.edges(kIn)) &&
      (kernel::CurrentEvents(self.fd()) & kernel::kReadEvents) != 0) {
    return false;
  }
  self.last_ticket_ = epoll_poller.LastTicket(self.set());
  self.watcher_ = watcher;
  return true;
}

bool Descriptor::Unwatch(FdHandle handle) {
  Descriptor& self = *handle.descriptor;
  const Locked locked(self.lock_);
  return self.generation() == handle.generation &&
         (kernel::CurrentEvents(self.fd()) & kernel::kReadEvents) == 0 &&
         std::exchange(self.watcher_, nullptr) != nullptr;
}

void Descriptor::Dispatch(uint64_t token, uint32_t events, Ticket ticket) {
  const auto fd = static_cast<int>(token % Table::kLimit);
  Descriptor& self = fd_table.Get(fd);
  FdWatcher* watcher = nullptr;
  {
    Locked locked(self.lock_);
    if (TokenOf(fd, self.generation()) != token) return;
    if (ticket.set != self.set() || ticket.number <= self.last_ticket_) {
      events = kernel::CurrentEvents(fd);
    }
    if ((events & kernel::kBoundaryEvents) != 0) {
      self.at_boundary_.store(true, std::memory_order_relaxed);
    }
    for (const Direction direction : {kIn, kOut}) {
      if ((events & kEventsOf[direction]) == 0) continue;
      Side& side = self.sides_[direction];
      side.edges.store(self.edges(direction) + 1, std::memory_order_release);
      // All of them: no second edge will come for what the first leaves.
      while (side.waiters.Claim(locked) != nullptr) {
      }
      if (direction == kIn) watcher = std::exchange(self.watcher_, nullptr);
    }
  }
  if (watcher != nullptr) watcher->OnReadable();
}

}  // namespace baton::internal
