// Who runs next, and what that costs in threads, switches and system calls.

#include <sys/rseq.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "baton/channel.h"
#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/io/sockets.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/system_calls.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// No slice ever ends, so only another slot can run what a busy one has queued.
constexpr Options kTwoUnsliced = {
    .slots = 2, .time_slice = kAges, .preemption = Preemption::kCooperative};

void SpinUntil(const std::atomic<bool>& flag) {
  while (!flag) {
  }
}

ISOLATED_TEST(Batches, MakeNoSystemCallOrHandoffPerFiber) {
  constexpr int kFibers = 50000;
  SKIP_UNLESS_OK(CountSystemCalls());
  StartInOrder();
  InFiber([] {
    const auto batch = [] { RunEachOnce(kFibers / 10, [](int) {}); };
    batch();  // These two grow the heap, a page a call.
    batch();
    const int64_t before = SystemCalls();
    getppid();
    ASSERT_GT(SystemCalls(), before);
    for (int i = 0; i < 10; ++i) batch();
    EXPECT_LT(SystemCalls() - before, kFibers / 50);
  });
  EXPECT_LT(GetStats().handoffs, kFibers / 100);
}

ISOLATED_TEST(Batches, TakeNoThreadUntilTheyStart) {
  StartInOrder();
  InFiber([] { RunEachOnce(20000, [](int) {}); });
  EXPECT_LE(GetStats().threads_created, 32);
}

ISOLATED_TEST(Batches, ArePushedThroughRseq) {
  if (__rseq_size == 0 || kThreadSanitizer)
    GTEST_SKIP() << "rseq is not in use";
  Start({.pinning = Pinning::kOn});
  InFiber([] { RunEachOnce(100, [](int) {}); });
  EXPECT_GT(GetStats().rseq_pushes, 50);
}

ISOLATED_TEST(Requests, StartInTheOrderOfTheirArrival) {
  StartInOrder();
  std::atomic<bool> running = false;
  std::atomic<bool> all_queued = false;
  const Fiber<> gate = Spawn([&] {
    running = true;
    SpinUntil(all_queued);
  });
  Await([&] { return running.load(); });
  std::atomic<int> next = 0;
  std::vector<int> turns(50);
  for (int& turn : turns) Spawn([&] { turn = next++; }).Detach();
  all_queued = true;
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_TRUE(std::is_sorted(turns.begin(), turns.end()))
      << testing::PrintToString(turns);
}

void Descend(int depth, Peak& unfinished) {
  unfinished.Enter();
  if (depth > 0) {
    Fiber<> left = Spawn([&] { Descend(depth - 1, unfinished); });
    Fiber<> right = Spawn([&] { Descend(depth - 1, unfinished); });
    left.Join();
    right.Join();
  }
  unfinished.Leave();
}

ISOLATED_TEST(DepthFirst, ABinaryTreeHoldsThreadsInProportionToItsDepth) {
  constexpr int kDepth = 13;
  StartInOrder();
  Peak unfinished;
  InFiber([&] { Descend(kDepth, unfinished); });
  EXPECT_LE(unfinished.value(), 4 * kDepth);
}

ISOLATED_TEST(DepthFirst, SiblingsShareOneHandoff) {
  StartInOrder();
  EXPECT_EQ(InFiber([] { return CountLeaves(4, 10); }), 10000);
  // One to the first child and one back, for each of the 1,111 parents.
  EXPECT_LE(GetStats().handoffs, 3 * 1111);
}

ISOLATED_TEST(DepthFirst, AWideTreeStaysSmallWithDefaultOptions) {
  if (kThreadSanitizer) GTEST_SKIP() << "under the sanitizer its runs overrun";
  Start({.slots = 2});
  EXPECT_EQ(InFiber([] { return CountLeaves(5, 10); }), 100000);
  EXPECT_LE(GetStats().threads_created, 200);
}

ISOLATED_TEST(IdleSlot, RunsAFiberThatABusyOneSpawned) {
  Start(kTwoUnsliced);
  InFiber([] {
    for (int i = 0; i < 20; ++i) {
      std::atomic<bool> ran = false;
      const Fiber<> other = Spawn([&] { ran = true; });
      SpinUntil(ran);
    }
  });
  EXPECT_EQ(GetStats().preemptions, 0);
  EXPECT_GT(GetStats().steals, 0);
}

ISOLATED_TEST(IdleSlot, RunsAFiberThatABusyOneWoke) {
  Start(kTwoUnsliced);
  InFiber([] {
    for (int i = 0; i < 20; ++i) {
      std::atomic<bool> ran = false;
      Notification wake;
      const Fiber<> other = Spawn([&] { ran = wake.Wait().ok(); });
      while (GetStats().waiting == 0 || GetStats().idle_slots == 0) Yield();
      wake.Notify();
      SpinUntil(ran);
    }
  });
  EXPECT_EQ(GetStats().preemptions, 0);
}

// Quick exchanges teach the scheduler to keep a pair on one slot.
ISOLATED_TEST(IdleSlot, RunsTheOtherOfAPairWhenOneBeginsToCompute) {
  Start(kTwoUnsliced);
  Channel<int> ball(0);
  std::atomic<bool> sent = false;
  std::atomic<bool> received = false;
  RunEachOnce(2, [&](int side) {
    for (int i = 0; i < 1000; ++i) {
      ASSERT_TRUE(side == 0 ? ball.Send(i).ok() : ball.Receive().ok());
    }
    (side == 0 ? sent : received) = true;
    SpinUntil(side == 0 ? received : sent);
  });
}

ISOLATED_TEST(IdleSlot, FiresABusyOnesTimers) {
  Start(kTwoUnsliced);
  InFiber([] {
    for (int i = 0; i < 10; ++i) {
      std::atomic<bool> woke = false;
      const Fiber<> other =
          Spawn([&] { woke = baton::SleepFor(absl::Milliseconds(1)); });
      Yield();
      SpinUntil(woke);
    }
  });
}

ISOLATED_TEST(IdleSlot, WakesTheNextUntilAllAreBusy) {
  Start({.slots = 6,
         .time_slice = kAges,
         .preemption = Preemption::kCooperative});
  std::atomic<int> arrived = 0;
  InFiber([&] {
    RunEachOnce(6, [&](int) {
      ++arrived;
      while (arrived.load(std::memory_order_relaxed) < 6) {
      }
    });
  });
}

ISOLATED_TEST(IdleSlot, IsNotWokenAtEachExchangeOfAPair) {
  if (kThreadSanitizer) GTEST_SKIP() << "under the sanitizer no run is brief";
  if (Emulated()) GTEST_SKIP() << "under emulation no run is brief";
  constexpr int kExchanges = 10000;
  Start({.slots = 2});
  Channel<int> ball(0);
  RunEachOnce(2, [&](int side) {
    for (int i = 0; i < kExchanges; ++i) {
      ASSERT_TRUE(side == 0 ? ball.Send(i).ok() : ball.Receive().ok());
    }
  });
  EXPECT_LT(GetStats().slot_wakes, kExchanges / 10);
}

void ExpectNoThreadToWake() {
  // Anything periodic would make every try fail.
  // After a fork, ThreadSanitizer has two threads that wake every 100 ms.
  const int64_t allowed = kThreadSanitizer ? 8 : 0;
  int64_t sleeps = allowed + 1;
  for (int tries = 0; tries < 20 && sleeps > allowed; ++tries) {
    const int64_t before = SleepsOfOtherThreads();
    usleep(300000);
    sleeps = SleepsOfOtherThreads() - before;
  }
  EXPECT_LE(sleeps, allowed);
  EXPECT_EQ(GetStats().spinners, 0);
  EXPECT_EQ(GetStats().idle_slots, GetStats().slots);
}

ISOLATED_TEST(Idleness, WakesNoThreadWithFibersInTheKernelAndSocketsOpen) {
  constexpr uint64_t kEach = 20;
  std::array<int, 2> ends;
  ASSERT_EQ(pipe(ends.data()), 0);
  std::vector<SocketPair> pairs(kEach);
  Scope sleepers;
  for (SocketPair& pair : pairs) {
    pair = UnixPair();
    sleepers.Spawn([&] { TryRead(pair.near).IgnoreError(); });
    sleepers.Spawn([&] {
      char byte = 0;
      EXPECT_EQ(read(ends[0], &byte, 1), 0);
    });
  }
  Await([] {
    const Stats stats = GetStats();
    return stats.waiting == kEach && stats.blocked == kEach;
  });
  ExpectNoThreadToWake();
  close(ends[1]);
}

ISOLATED_TEST(Idleness, WakesNoThreadAndALightLoadWakesFew) {
  constexpr uint64_t kSleepers = kSanitizer ? 100 : 1000;
  Scope sleepers;
  for (uint64_t i = 0; i < kSleepers; ++i)
    sleepers.Spawn([] { baton::SleepFor(kAges); });
  Await([] { return GetStats().waiting == kSleepers; });

  ExpectNoThreadToWake();

  // The median, since a request that the machine delays keeps a watchdog awake.
  std::vector<int64_t> costs(21);
  for (int64_t& cost : costs) {
    const int64_t before = SleepsOfOtherThreads();
    InFiber([] {});
    usleep(10000);
    cost = SleepsOfOtherThreads() - before;
  }
  std::sort(costs.begin(), costs.end());
  EXPECT_LE(costs[costs.size() / 2], 12) << testing::PrintToString(costs);
}

}  // namespace
}  // namespace baton::test
