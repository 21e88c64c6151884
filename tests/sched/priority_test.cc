// What the scheduler does with priority classes.

#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "baton/baton.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

const FiberOptions kHigh = {.priority = Priority::kHigh};
const FiberOptions kNormal = {.priority = Priority::kNormal};
const FiberOptions kBackground = {.priority = Priority::kBackground};

int Nice() { return getpriority(PRIO_PROCESS, gettid()); }

// Spawns two fibers of each class, lowest first, that run `body(letter)`.
template <class Body>
void SpawnEachClass(Scope& scope, Body body) {
  for (int i = 0; i < 2; ++i) {
    scope.Spawn(kBackground, [body] { body('b'); });
    scope.Spawn(kNormal, [body] { body('n'); });
    scope.Spawn(kHigh, [body] { body('h'); });
  }
}

std::string OrderOfStarts() {
  std::string order;
  InFiber([&] {
    Scope scope;
    SpawnEachClass(scope, [&](char letter) { order += letter; });
  });
  return order;
}

ISOLATED_TEST(Classes, StartInOrder) {
  StartInOrder();
  EXPECT_EQ(OrderOfStarts(), "hhnnbb");
}

ISOLATED_TEST(Classes, StartInOrderWithOneThreadBetweenThem) {
  Options options = kUnsliced;
  options.max_threads = 2;
  StartInOrder(options);
  EXPECT_EQ(OrderOfStarts(), "hhnnbb");
}

ISOLATED_TEST(Classes, ResumeInOrder) {
  StartInOrder();
  std::string order;
  InFiber([&] {
    Notification go;
    Scope scope;
    SpawnEachClass(scope, [&](char letter) {
      EXPECT_EQ(go.Wait(), absl::OkStatus());
      order += letter;
    });
    while (GetStats().waiting < 6) baton::SleepFor(absl::Milliseconds(1));
    go.Notify();
    EXPECT_EQ(scope.Join(), absl::OkStatus());
  });
  EXPECT_EQ(order, "hhnnbb");
}

// A line of fibers, each of which spawns the next until `stop`.
void Flood(Scope& scope, const FiberOptions& options, std::atomic<bool>& stop) {
  if (stop) return;
  Burn(absl::Microseconds(5));
  scope.Spawn(options, [&, options] { Flood(scope, options, stop); });
}

ISOLATED_TEST(Classes, NoneStarvesUnderAFloodOfHigherOnes) {
  Start({.slots = 1});
  std::atomic<bool> stop = false;
  Scope floods;
  for (int i = 0; i < 8; ++i) Flood(floods, i < 4 ? kHigh : kNormal, stop);
  for (const FiberOptions& options : {kNormal, kBackground}) {
    Spawn(options, [] {
      for (int i = 0; i < 3; ++i) {
        baton::SleepFor(absl::Microseconds(100));
        Yield();
      }
    }).Join();
  }
  stop = true;
}

ISOLATED_TEST(Classes, NoneStarvesBehindChildrenThatHighWorkPutsOff) {
  Start({.slots = 1});
  std::atomic<bool> stop = false;
  std::atomic<int> children = 0;
  Scope scope;
  for (int i = 0; i < 2; ++i) {
    scope.Spawn(kHigh, [&] {
      while (!stop) Spawn([] {}).Join();
    });
    scope.Spawn([&] {
      while (!stop) Spawn([&] { ++children; }).Join();
    });
  }
  Await([&] { return children >= 100; });
  constexpr int kEach = 20;
  std::atomic<int> ran = 0;
  for (int i = 0; i < kEach; ++i) {
    scope.Spawn([&] { ++ran; });
    scope.Spawn(kBackground, [&] { ++ran; });
  }
  Await([&] { return ran == 2 * kEach; });
  stop = true;
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

ISOLATED_TEST(Classes, TreesOfEachResumeDepthFirst) {
  StartInOrder();
  for (const FiberOptions& options : {kHigh, kBackground}) {
    EXPECT_EQ(Spawn(options, [] { return CountLeaves(3, 10); }).Join(), 1000);
  }
  EXPECT_LE(GetStats().threads_created, 30);  // Breadth first takes 111.
}

ISOLATED_TEST(High, GoesAheadOfWhatAnotherSlotHasQueued) {
  constexpr int kQueued = 50;
  StartInOrder({.slots = 2,
                .time_slice = absl::Hours(1),
                .preemption = Preemption::kCooperative});
  std::atomic<int> step = 0;
  std::atomic<int> normal_runs = 0;
  std::atomic<int> ran_before_high = -1;
  const auto await = [&](int wanted) {
    for (++step; step < wanted;) {
    }
  };
  Scope scope;
  // Each of these two has a slot. The second keeps its own until the end.
  scope.Spawn([&] {
    await(2);
    for (int i = 0; i < kQueued; ++i) scope.Spawn([&] { ++normal_runs; });
    await(4);
  });
  scope.Spawn([&] {
    await(2);
    scope.Spawn(kHigh, [&] { ran_before_high = normal_runs.load(); });
    for (await(4); ran_before_high < 0;) {
    }
  });
  // A join would claim them.
  Await([&] { return normal_runs == kQueued; });
  EXPECT_EQ(ran_before_high, 0);
}

ISOLATED_TEST(High, IsNotWithheldBehindLongJobsOfTheSameCode) {
  constexpr int kLong = 40;
  Start({.slots = 1});
  std::atomic<int> started = 0;
  std::atomic<int> started_before_high = -1;
  const auto job = [&](bool high) {
    return [&, high] {
      if (high) started_before_high = started.load();
      for (++started; started_before_high < 0;) {
      }
    };
  };
  Scope scope;
  for (int i = 0; i < kLong; ++i) scope.Spawn(job(false));
  Await([&] { return started >= 3; });
  scope.Spawn(kHigh, job(true));
  Await([&] { return started_before_high >= 0; });
  EXPECT_LT(started_before_high, kLong);
}

ISOLATED_TEST(High, AndAPreemptedLoopLeaveTurnsForOtherNormalWork) {
  Start({.slots = 1, .preemption = Preemption::kCooperative});
  std::atomic<int> laps = 0;
  std::atomic<bool> stop = false;
  Scope scope;
  scope.Spawn([&] {
    for (; !stop; Checkpoint()) {
      Burn(absl::Microseconds(300));
      ++laps;
    }
  });
  Await([&] { return laps > 0; });
  for (int i = 0; i < 6; ++i) {
    scope.Spawn(kHigh, [&] {
      while (!stop) Spawn([] {}).Join();
    });
  }
  // A job waits for about one lap, unless the system holds it up.
  int prompt = 0;
  for (int i = 0; i < 40; ++i) {
    if (InFiber([&laps, before = laps.load()] { return laps - before < 5; })) {
      ++prompt;
    }
  }
  stop = true;
  EXPECT_GE(prompt, 30);
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

ISOLATED_TEST(Background, KeepsNoSlotFromOthers) {
  Start({.slots = 1, .time_slice = absl::Hours(1)});
  std::atomic<bool> started = false;
  std::atomic<bool> stop = false;
  const Fiber<> loop = Spawn(kBackground, [&] {
    for (started = true; !stop;) {
    }
  });
  Await([&] { return started.load(); });
  InFiber([&] { stop = true; });
  EXPECT_EQ(GetStats().retakes, 0);
}

ISOLATED_TEST(Background, ThreadsAreNiceAndCarryNothingElse) {
  const int usual = Nice();
  Start({.slots = 2});
  Scope scope;
  for (int i = 0; i < 50; ++i) {
    scope.Spawn(kBackground, [&] {
      EXPECT_EQ(Nice(), 19);
      Spawn(kNormal, [&] { EXPECT_EQ(Nice(), usual); }).Join();
    });
    scope.Spawn(kHigh, [&] { EXPECT_EQ(Nice(), usual); });
  }
}

ISOLATED_TEST(Background, ShortJobsShareAFewThreads) {
  Start({.slots = 2});
  std::atomic<int> ran = 0;
  {
    Scope scope({.priority = Priority::kBackground});
    for (int i = 0; i < 1000; ++i) scope.Spawn([&] { ++ran; });
  }
  EXPECT_EQ(ran, 1000);
  EXPECT_LE(GetStats().threads_created, 64);
}

ISOLATED_TEST(Background, ThreadsMakeRoomForOthersAtTheLimit) {
  Start({.slots = 1, .max_threads = 2});
  for (int round = 0; round < 5; ++round) {
    for (const FiberOptions& options : {kBackground, kNormal}) {
      WaitGroup done(20);
      for (int i = 0; i < 20; ++i) {
        Spawn(options, [&] {
          usleep(300);
          done.Done();
        }).Detach();
      }
      EXPECT_EQ(done.Wait(), absl::OkStatus());
      EXPECT_LE(GetStats().threads, 2);
    }
  }
}

ISOLATED_TEST(Background, AQueueOfItDoesNotKeepEveryThreadAtTheLimit) {
  constexpr int kJobs = 200;
  Start({.slots = 1, .max_threads = 2});
  std::atomic<int> started = 0;
  std::atomic<bool> stop = false;
  Scope scope;
  for (int i = 0; i < kJobs; ++i) {
    scope.Spawn(kBackground, [&] {
      ++started;
      if (!stop) usleep(50'000);
    });
  }
  while (started < 6) usleep(1000);
  const int before = started;
  EXPECT_LE(Spawn(kHigh, [&] { return started.load(); }).Join(), before + 16);
  stop = true;
}

ISOLATED_TEST(Background, StartsThoughAnotherIsAlwaysReady) {
  Start({.slots = 1, .preemption = Preemption::kCooperative});
  std::atomic<int> rounds = 0;
  std::atomic<bool> stop = false;
  Scope scope;
  scope.Spawn(kNormal, [&] {
    while (!stop) Yield();
  });
  scope.Spawn(kBackground, [&] {
    for (; !stop; ++rounds) Spawn([] {}).Join();
  });
  Await([&] { return rounds > 2; });
  scope.Spawn(kBackground, [&] { stop = true; });
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

// The holder needs the CPU, and fibers that do not want the lock have it.
template <class Lock>
void TakeALockFromABackgroundHolder() {
  Start({.slots = 1});
  Lock lock;
  std::atomic<bool> held = false;
  std::atomic<bool> wanted = false;
  const Fiber<> holder = Spawn(kBackground, [&] {
    const std::lock_guard guard(lock);
    for (held = true; !wanted;) {
    }
    Burn(absl::Milliseconds(2));
    held = false;
  });
  Await([&] { return held.load(); });
  const std::vector<Hog> hogs(4);
  Spawn(kHigh, [&] {
    wanted = true;
    const std::lock_guard guard(lock);
    EXPECT_FALSE(held);
  }).Join();
}

ISOLATED_TEST(Background, LetsGoOfBatonsMutexBesideEndlessFibers) {
  TakeALockFromABackgroundHolder<Mutex>();
}

ISOLATED_TEST(Background, AndOfAStandardOne) {
  TakeALockFromABackgroundHolder<std::mutex>();
}

}  // namespace
}  // namespace baton::test
