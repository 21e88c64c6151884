#include "tools/bench/peers/kernel_ring.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace baton::bench {
namespace {

void Require(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::_Exit(EXIT_FAILURE);
}

// A gate from a mechanism with Open() and Wait(), on cache lines of its own.
template <class Mechanism>
struct alignas(128) GateOf : Mechanism {
  void PassTo(GateOf& next) {
    next.Open();
    this->Wait();
  }
};

struct YieldGate {
  void Open() { open.store(true, std::memory_order_release); }
  void Wait() {
    while (!open.load(std::memory_order_acquire)) sched_yield();
    open.store(false, std::memory_order_relaxed);
  }

  std::atomic<bool> open = false;
};

struct FutexGate {
  void Open() {
    open.store(1, std::memory_order_release);
    syscall(SYS_futex, &open, FUTEX_WAKE_PRIVATE, 1);
  }
  void Wait() {
    while (open.exchange(0, std::memory_order_acquire) == 0) {
      syscall(SYS_futex, &open, FUTEX_WAIT_PRIVATE, 0, nullptr);
    }
  }

  std::atomic<int> open = 0;
};

// Its descriptors stay open until the sample's process ends.
struct FdGate {
  void Open() {
    const uint64_t one = 1;
    Require(write(fds[1], &one, sizeof(one)) > 0, "baton bench: write");
  }
  void Wait() {
    uint64_t count = 0;
    Require(read(fds[0], &count, sizeof(count)) > 0, "baton bench: read");
  }

  std::array<int, 2> fds{};
};

struct PipeGate : FdGate {
  PipeGate() { Require(pipe(fds.data()) == 0, "baton bench: pipe"); }
};

struct EventfdGate : FdGate {
  EventfdGate() {
    fds.fill(eventfd(0, 0));
    Require(fds[0] >= 0, "baton bench: eventfd");
  }
};

struct CondVarGate {
  void Open() {
    std::unique_lock lock(mutex);
    open = true;
    lock.unlock();
    opened.notify_one();
  }
  void Wait() {
    std::unique_lock lock(mutex);
    opened.wait(lock, [this] { return open; });
    open = false;
  }

  std::mutex mutex;
  std::condition_variable opened;
  bool open = false;
};

}  // namespace

absl::StatusOr<Sample> YieldRing(RingShape shape) {
  return MeasureRing<GateOf<YieldGate>>(shape);
}

absl::StatusOr<Sample> FutexRing(RingShape shape) {
  return MeasureRing<GateOf<FutexGate>>(shape);
}

absl::StatusOr<Sample> PipeRing(RingShape shape) {
  return MeasureRing<GateOf<PipeGate>>(shape);
}

absl::StatusOr<Sample> EventfdRing(RingShape shape) {
  return MeasureRing<GateOf<EventfdGate>>(shape);
}

absl::StatusOr<Sample> CondVarRing(RingShape shape) {
  return MeasureRing<GateOf<CondVarGate>>(shape);
}

Sample EmptySystemCall() {
  return Repeat([] {
    constexpr int kCalls = 100;
    for (int i = 0; i < kCalls; ++i) syscall(SYS_getppid);
    return kCalls;
  });
}

}  // namespace baton::bench
