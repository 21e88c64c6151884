// What holds with any number of slots, pinned or not, with rseq or without.

#include <sys/rseq.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <deque>
#include <random>
#include <thread>
#include <vector>

#include "baton/cancel.h"
#include "baton/channel.h"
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

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

ISOLATED_TEST(Queues, RunEachFiberOnceWhenTheyOverflow) {
  RunEachOnce(5000, [](int) {});
  InFiber([] { RunEachOnce(5000, [](int) {}); });
}

ISOLATED_TEST(Queues, TakeFibersFromManyThreadsAtOnce) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) threads.emplace_back(RunMixedWork, 300);
  for (std::thread& thread : threads) thread.join();
}

ISOLATED_TEST(Queues, StrandNothingWhicheverCpuPushes) {
  Start();
  for (const int cpu : CpusOf()) {
    ASSERT_TRUE(SetCpus(0, {cpu}));
    for (int i = 0; i < 10; ++i) EXPECT_EQ(InFiber([=] { return i; }), i);
  }
}

ISOLATED_TEST(Queues, UseNoRseqWhereItIsOff) {
  InFiber([] { RunEachOnce(200, [](int) {}); });
  const Stats stats = GetStats();
  if (__rseq_size == 0 || kThreadSanitizer) {
    EXPECT_EQ(stats.rseq_pushes, 0);
  }
  EXPECT_EQ(stats.spawned, 201);
  EXPECT_EQ(stats.started, 201);
}

// The gaps sweep across the time that a slot spins before it sleeps.
ISOLATED_TEST(Queues, LoseNoWakeUpWhileSlotsGoToSleep) {
  for (int i = 0; i < 300; ++i) {
    ASSERT_EQ(InFiber([=] { return i; }), i);
    Burn(absl::Microseconds(i % 100));
  }
}

ISOLATED_TEST(Queues, SurviveAStormOfSignalsAndMigrations) {
  static std::atomic<int> signals = 0;
  struct sigaction action = {};
  action.sa_handler = [](int) { ++signals; };  // No SA_RESTART.
  sigaction(SIGUSR1, &action, nullptr);
  Start();
  const Repeater storm(
      [cpus = CpusOf(), random = std::minstd_rand()]() mutable {
        for (const pid_t thread : ThreadIds()) {
          tgkill(getpid(), thread, SIGUSR1);
          SetCpus(thread, {cpus[random() % cpus.size()]});
        }
        usleep(50);
      });
  for (int round = 0; round < 2 || signals < 500; ++round) RunMixedWork(300);
}

ISOLATED_TEST(Fibers, KeepTheirThreadAndErrnoAndShareNeither) {
  static thread_local int occupant = -1;
  RunEachOnce(60, [](int i) {
    const pid_t thread = gettid();
    EXPECT_NE(thread, getpid());
    EXPECT_EQ(occupant, -1);
    occupant = i;
    const auto check = [&](const char* after) {
      EXPECT_EQ(errno, 1000 + i) << after;
      EXPECT_EQ(gettid(), thread) << after;
      EXPECT_EQ(occupant, i) << after;
      errno = 1000 + i;
    };
    errno = 1000 + i;
    Yield();
    check("Yield");
    baton::SleepFor(absl::Microseconds(100));
    check("SleepFor");
    InFiber([] { errno = 0; });
    check("Join");
    { const BlockingRegion region; }
    check("BlockingRegion");
    Burn(absl::Microseconds(i < 10 ? 1000 : 0));
    check("preemption");
    occupant = -1;
  });
}

ISOLATED_TEST(Fibers, LeaveAPlainThreadsErrnoAlone) {
  errno = EDOM;
  InFiber([] { baton::SleepFor(absl::Milliseconds(1)); });
  EXPECT_EQ(errno, EDOM);
  baton::SleepFor(absl::Microseconds(100));
  Yield();
  EXPECT_EQ(errno, EDOM);
}

ISOLATED_TEST(Fibers, ThatYieldLetAllOthersRun) {
  std::atomic<int> arrived = 0;
  RunEachOnce(40, [&](int) {
    ++arrived;
    while (arrived < 40) Yield();
  });
}

ISOLATED_TEST(Fibers, ThatBlockUnannouncedLetAllOthersRun) {
  std::atomic<int> arrived = 0;
  RunEachOnce(40, [&](int) {
    ++arrived;
    while (arrived < 40) usleep(2000);
  });
  EXPECT_GT(GetStats().retakes, 0);
}

ISOLATED_TEST(Fibers, ThatLoopForEverOnEverySlotLetAllOthersRun) {
  Start();
  const std::deque<Hog> hogs(GetStats().slots);
  EXPECT_TRUE(InFiber([] { return baton::SleepFor(absl::Microseconds(100)); }));
}

ISOLATED_TEST(Joins, NeedFewThreadsForALargeTree) {
  EXPECT_EQ(InFiber([] { return CountLeaves(11); }), 2048);
  // Breadth first, it would take 2,047.
  const Stats stats = GetStats();
  EXPECT_LE(stats.threads_created, 100 + 40 * stats.slots);
}

// The parent runs its second child's sibling, or is about to, when its own wait
// ends. It must not wait for that sibling, which is waiting for the parent.
ISOLATED_TEST(Joins, NeverWaitForASiblingThatWasNotJoined) {
  InFiber([] {
    for (int i = 0; i < 5; ++i) {
      std::atomic<bool> joined = false;
      Fiber<> first = Spawn([] {});
      Fiber<> second = Spawn([&] {
        while (!joined) {
        }
      });
      first.Join();
      joined = true;
    }
  });
}

ISOLATED_TEST(Sleeps, AreNeverEarly) {
  const auto sleep = [](int i) {
    const microseconds length(50 + i * 37 % 3000);
    const Clock::time_point start = Clock::now();
    EXPECT_TRUE(baton::SleepFor(length));
    EXPECT_GE(Clock::now() - start, length);
  };
  RunEachOnce(100, sleep);
  sleep(0);
}

ISOLATED_TEST(Sleeps, AreNotRoundedToAMillisecond) {
  InFiber([] {
    // Load delays any number of them, but rounding would delay all.
    int short_ones = 0;
    for (int i = 0; i < 3000 && short_ones < 10; ++i) {
      const Clock::time_point start = Clock::now();
      baton::SleepFor(microseconds(50));
      short_ones += Clock::now() - start < microseconds(900);
    }
    EXPECT_EQ(short_ones, 10);
  });
}

ISOLATED_TEST(Sleeps, OfNoLengthReturn) {
  InFiber([] {
    EXPECT_TRUE(baton::SleepFor(absl::ZeroDuration()));
    EXPECT_TRUE(baton::SleepFor(-absl::InfiniteDuration()));
    EXPECT_TRUE(baton::SleepFor(std::chrono::hours(-1)));
  });
}

ISOLATED_TEST(Sleeps, EndOnTimeThoughAllSlotsSleepUntilALaterTimer) {
  const Fiber<bool> late = Spawn([] { return baton::SleepFor(kAges); });
  for (int i = 0; i < 5; ++i) {
    Await([] {
      const Stats stats = GetStats();
      return stats.waiting == 1 && stats.idle_slots == stats.slots;
    });
    EXPECT_TRUE(InFiber([] { return baton::SleepFor(absl::Milliseconds(1)); }));
  }
}

ISOLATED_TEST(Fairness, APairThatHandsOffForEverStarvesNobody) {
  // Each takes several microseconds of the slot's time, so this is far more
  // than the few slices that anything should wait, however busy the machine is.
  constexpr int kMostExchanges = 50000;
  std::atomic<int> exchanges = 0;
  Channel<int> ball(0);
  Scope pair;
  pair.Spawn([&] {
    while (ball.Send(0).ok()) ++exchanges;
  });
  pair.Spawn([&] {
    while (ball.Receive().ok()) {
    }
  });
  Await([&] { return exchanges > 100; });

  const auto spawn = [&] {
    Fiber<int> queued = Spawn([&] { return exchanges.load(); });
    const int before = exchanges;
    // Not by Join, which would hand off to it.
    const uint64_t started = GetStats().spawned;
    while (GetStats().started < started)
      baton::SleepFor(absl::Microseconds(100));
    EXPECT_LT(queued.Join() - before, kMostExchanges);
  };
  spawn();
  InFiber(spawn);
  InFiber([&] {
    const int before = exchanges;
    EXPECT_TRUE(baton::SleepFor(absl::Microseconds(100)));
    EXPECT_LT(exchanges - before, kMostExchanges);
  });
}

void SpawnSuccessor(std::atomic<bool>& stop) {
  if (!stop) Spawn([&stop] { SpawnSuccessor(stop); }).Detach();
}

ISOLATED_TEST(Fairness, AnEndlessChainOfSpawnsStarvesNobody) {
  std::atomic<bool> stop = false;
  SpawnSuccessor(stop);
  Await([] { return GetStats().finished > 1000; });
  EXPECT_TRUE(InFiber([] { return baton::SleepFor(absl::Microseconds(100)); }));
  stop = true;
  EXPECT_EQ(Shutdown(), absl::OkStatus());
}

ISOLATED_TEST(Fairness, AnEndlessLoopOfJoinsStarvesNobody) {
  const Fiber<> loop = Spawn([] {
    while (!Cancelled()) CountLeaves(1);
  });
  Await([] { return GetStats().finished > 100; });
  EXPECT_TRUE(InFiber([] { return baton::SleepFor(absl::Microseconds(100)); }));
}

}  // namespace
}  // namespace baton::test
