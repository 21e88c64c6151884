// Fibers that sleep in the kernel, with and without telling baton.

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// A wait that baton knows nothing of.
class ForeignGate {
 public:
  ForeignGate() { sem_init(&semaphore_, 0, 0); }
  void Open() { sem_post(&semaphore_); }
  void Pass() {
    while (sem_wait(&semaphore_) != 0) {
    }
    Open();
  }

 private:
  sem_t semaphore_;
};

template <class Guard, class Lockable>
void YieldWhileHolding(Lockable&& mutex) {
  Start({.slots = 1});
  int count = 0;
  InFiber([&] {
    RunEachOnce(100, [&](int) {
      const Guard guard(mutex);
      const int before = count;
      Yield();
      // Holds on until another fiber has blocked on the mutex.
      while (GetStats().retakes == 0) Yield();
      count = before + 1;
    });
  });
  EXPECT_EQ(count, 100);
}

ISOLATED_TEST(ForeignMutex, OfStdMayBeHeldAcrossAYield) {
  YieldWhileHolding<std::lock_guard<std::mutex>>(std::mutex());
}

ISOLATED_TEST(ForeignMutex, OfAbseilMayBeHeldAcrossAYield) {
  if (kThreadSanitizer)
    GTEST_SKIP() << "the system's Abseil is not instrumented";
  absl::Mutex mutex;
  YieldWhileHolding<absl::MutexLock>(&mutex);
}

TEST(Retake, FreesTheSlotInEveryMode) {
  for (const Preemption mode : {Preemption::kAuto, Preemption::kSignal,
                                Preemption::kTick, Preemption::kCooperative}) {
    Isolated([&] {
      Start({.slots = 1, .preemption = mode});
      ForeignGate gate;
      InFiber([&] {
        const NoPreempt hold;
        const Fiber<> opener = Spawn([&] { gate.Open(); });
        gate.Pass();
      });
      EXPECT_GT(GetStats().retakes, 0);
    });
  }
}

ISOLATED_TEST(Retake, FreesTheSlotForWorkAndTimersThatComeLater) {
  Start({.slots = 1});
  ForeignGate gate;
  const Fiber<> timer = Spawn([&] {
    baton::SleepFor(absl::Milliseconds(20));
    gate.Open();
  });
  InFiber([&] { gate.Pass(); });

  ForeignGate second;
  const Fiber<> blocked = Spawn([&] { second.Pass(); });
  usleep(20000);
  InFiber([&] { second.Open(); });
}

// Once blocking has made the slot wary, an idle worker stands by. On a busy
// machine the watchdog often comes first, but not every time.
ISOLATED_TEST(Retake, NeedNotWaitForTheWatchdog) {
  Start({.slots = 1, .pinning = Pinning::kOn});
  while (GetStats().sentinel_retakes == 0) {
    ForeignGate gate;
    InFiber([&] {
      const Fiber<> opener = Spawn([&] { gate.Open(); });
      gate.Pass();
    });
  }
}

// Runs `body` in a pinned fiber that has lost the only slot by blocking, and
// then its pin.
void AfterARetake(Preemption mode, absl::FunctionRef<void()> body) {
  const std::vector<int> cpus = CpusOf();
  Start({.slots = 1, .preemption = mode, .pinning = Pinning::kOn});
  ForeignGate gate;
  std::atomic<pid_t> thread = 0;
  Fiber<> fiber = Spawn([&] {
    thread = gettid();
    gate.Pass();
    body();
  });
  Await([&] {
    return thread != 0 && GetStats().blocked == 1 && CpusOf(thread) == cpus;
  });
  gate.Open();
  fiber.Join();
}

// Calls `step`, after which the fiber should have a slot and a pin.
void ExpectASlotAfter(void (*step)()) {
  // It can lose the slot again, as when a page fault sleeps.
  for (;;) {
    const uint64_t retakes = GetStats().retakes;
    step();
    const bool is_back = GetStats().blocked == 0 && CpusOf().size() == 1;
    if (GetStats().retakes != retakes) continue;
    EXPECT_TRUE(is_back);
    return;
  }
}

ISOLATED_TEST(Retake, LeavesAFiberLooseUntilItWaits) {
  AfterARetake(Preemption::kAuto, [] {
    Checkpoint();
    Burn(absl::Milliseconds(2));
    EXPECT_EQ(GetStats().running, 0);
    ExpectASlotAfter([] {
      // On a busy CPU the time can be over before the wait begins.
      const int64_t sleeps = SleepsOfThisThread();
      while (SleepsOfThisThread() == sleeps) {
        baton::SleepFor(absl::Milliseconds(1));
      }
    });
  });
}

ISOLATED_TEST(Retake, OrUntilItsNextBatonCallIfFibersAreStopped) {
  AfterARetake(Preemption::kSignal, [] { ExpectASlotAfter(Checkpoint); });
}

// Were each to take the slot back at its baton call, the others would queue
// until the sleep had been noticed.
ISOLATED_TEST(Retake, IsNotRepeatedForEachOfAFibersShortSleeps) {
  constexpr int kFibers = 16;
  constexpr int kSleeps = 200;
  Start({.slots = 1});
  RunEachOnce(kFibers, [](int) {
    for (int i = 0; i < kSleeps; ++i) {
      usleep(50);
      Checkpoint();
      EXPECT_FALSE(Cancelled());
    }
  });
  const Stats stats = GetStats();
  EXPECT_LE(stats.retakes, kFibers);
  EXPECT_LE(stats.handoffs, 2 * kFibers);
}

// No call returns until all have begun.
void ExpectManyCallsToOverlap(int calls) {
  ForeignGate gate;
  std::atomic<int> begun = 0;
  RunEachOnce(calls,
              [&](int) { ++begun == calls ? gate.Open() : gate.Pass(); });
  EXPECT_LE(GetStats().retakes, calls);
}

ISOLATED_TEST(Retake, LetsManyCallsOverlap) {
  Start({.slots = 1});
  ExpectManyCallsToOverlap(kSanitizer ? 50 : 300);
}

ISOLATED_TEST(Retake, EvenBesideBusyProcesses) {
  const BusyNeighbours neighbours;
  ExpectManyCallsToOverlap(50);
}

// The short fibers start while the runners go on, which they do until then.
TEST(Retake, OfFibersThatThenComputeHoldsUpNobody) {
  for (const Preemption mode : {Preemption::kAuto, Preemption::kSignal}) {
    SCOPED_TRACE(static_cast<int>(mode));
    Isolated([&] {
      constexpr int kRunners = 4;
      Start({.slots = 1, .preemption = mode});
      ForeignGate gate;
      std::atomic<int> computing = 0;
      std::atomic<bool> stop = false;
      std::vector<std::atomic<pid_t>> threads(kRunners);
      Scope runners;
      for (std::atomic<pid_t>& thread : threads) {
        runners.Spawn([&] {
          thread = gettid();
          gate.Pass();
          for (++computing; !stop.load(std::memory_order_relaxed);) {
          }
        });
      }
      Await([] { return GetStats().blocked == kRunners; });
      gate.Open();
      Await([&] { return computing == kRunners; });
      // What lets short work go first: the runners have been stopped, or have
      // a longer kernel slice than it has.
      if (mode == Preemption::kSignal) {
        while (GetStats().blocked != 0) InFiber([] {});
        EXPECT_GT(GetStats().preemptions, 0);
      } else if (KernelSliceOf(0) != 0) {
        for (const pid_t thread : threads) {
          while (KernelSliceOf(thread) <=
                 InFiber([] { return KernelSliceOf(0); })) {
          }
        }
      }
      RunEachOnce(20, [](int) { baton::SleepFor(absl::Microseconds(100)); });
      stop = true;
    });
  }
}

ISOLATED_TEST(Region, GivesUpTheSlotEvenIfTheFiberComputes) {
  StartInOrder();
  InFiber([] {
    std::atomic<bool> ran = false;
    const Fiber<> other = Spawn([&] { ran = true; });
    const BlockingRegion region;
    while (!ran) {
    }
  });
}

ISOLATED_TEST(Region, NestsAndAllowsBatonCallsAndGivesUpThePin) {
  const std::vector<int> cpus = CpusOf();
  Start({.slots = 1, .pinning = Pinning::kOn});
  InFiber([&] {
    {
      const BlockingRegion outer;
      EXPECT_EQ(CpusOf(), cpus);
      { const BlockingRegion inner; }
      Yield();
      Checkpoint();
      EXPECT_TRUE(baton::SleepFor(absl::Microseconds(100)));
      EXPECT_EQ(CountLeaves(3), 8);
      EXPECT_EQ(CpusOf(), cpus);
      // A child that lost its slot counts for a moment after it is joined.
      Await([] {
        const Stats stats = GetStats();
        return stats.idle_slots == 1 && stats.blocked == 1;
      });
    }
    EXPECT_EQ(GetStats().running, 1);
    EXPECT_EQ(CpusOf().size(), 1);
  });
}

ISOLATED_TEST(Region, EndsOnlyWhenASlotIsFree) {
  StartInOrder();
  std::atomic<bool> holding = false;
  std::atomic<bool> left = false;
  InFiber([&] {
    Fiber<> holder = Spawn([&] {
      holding = true;
      while (GetStats().runnable == 0 && !left) {
      }
      Burn(absl::Milliseconds(5));
      EXPECT_FALSE(left);
    });
    {
      const BlockingRegion region;
      Await([&] { return holding.load(); });
    }
    left = true;
  });
}

ISOLATED_TEST(Region, IsNeverInterrupted) {
  Start({.slots = 1,
         .time_slice = absl::Microseconds(20),
         .preemption = Preemption::kSignal});
  const Hog hog;
  RunEachOnce(3, [](int) {
    for (int i = 0; i < 50; ++i) {
      Burn(absl::Microseconds(i));
      const BlockingRegion region;
      ASSERT_EQ(usleep(50), 0);
    }
  });
}

}  // namespace
}  // namespace baton::test
