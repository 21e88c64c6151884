// Fibers that sleep in the kernel, with and without telling baton.

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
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
  for (const Preemption mode :
       {Preemption::kSignal, Preemption::kTick, Preemption::kCooperative}) {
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

// The sentinel gets a CPU only when nothing else wants it, so on a busy machine
// the watchdog comes first most of the time. But not every time.
ISOLATED_TEST(Retake, NeedNotWaitForTheWatchdog) {
  Start({.slots = 1,
         .time_slice = absl::Milliseconds(50),
         .pinning = Pinning::kOn});
  while (GetStats().sentinel_retakes == 0) {
    ForeignGate gate;
    InFiber([&] {
      const Fiber<> opener = Spawn([&] { gate.Open(); });
      gate.Pass();
    });
  }
}

ISOLATED_TEST(Retake, LeavesAnUnpinnedUnsignalledThreadUntilItsNextBatonCall) {
  const std::vector<int> cpus = CpusOf();
  Start({.slots = 1, .pinning = Pinning::kOn});
  ForeignGate gate;
  bool is_back = false;
  InFiber([&] {
    Fiber<> opener;
    {
      const NoPreempt hold;
      opener = Spawn([&] { gate.Open(); });
      gate.Pass();
      Await([&] { return CpusOf() == cpus; });
      const uint64_t signals = GetStats().signals;
      Await([] { return GetStats().finished == 1; });
      Burn(absl::Milliseconds(5));
      EXPECT_EQ(GetStats().signals, signals);
      EXPECT_EQ(GetStats().blocked, 1);
    }
    // It can lose the slot again, as when a page fault sleeps.
    for (uint64_t retakes = 0; retakes != GetStats().retakes;) {
      retakes = GetStats().retakes;
      Yield();
      is_back = GetStats().blocked == 0 && CpusOf().size() == 1;
    }
  });
  EXPECT_TRUE(is_back);
}

// A retake for each call would be far slower than a pool.
void ExpectFewRetakesForManyCalls() {
  constexpr int kCalls = 2000;
  RunEachOnce(kCalls, [](int) { usleep(1000); });
  EXPECT_LT(GetStats().retakes, kCalls / 2);
}

ISOLATED_TEST(Retake, IsNotNeededForEachOfManyCalls) {
  Start({.slots = 1});
  ExpectFewRetakesForManyCalls();
}

ISOLATED_TEST(Retake, NorWhileBusyProcessesStarveTheSentinel) {
  const BusyNeighbours neighbours;
  ExpectFewRetakesForManyCalls();
}

ISOLATED_TEST(Region, GivesUpTheSlotEvenIfTheFiberComputes) {
  Start(kInOrder);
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
      Await([] { return GetStats().idle_slots == 1; });
      EXPECT_EQ(GetStats().blocked, 1);
    }
    EXPECT_EQ(GetStats().running, 1);
    EXPECT_EQ(CpusOf().size(), 1);
  });
}

ISOLATED_TEST(Region, EndsOnlyWhenASlotIsFree) {
  Start(kInOrder);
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
  Start({.slots = 1, .time_slice = absl::Microseconds(20)});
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
