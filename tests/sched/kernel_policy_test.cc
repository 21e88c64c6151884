// The kernel's scheduling policies: those that baton inherits, as from chrt,
// and those that it gives its own threads.

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "baton/fiber.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/confine.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// It has lost its slot, to a fiber that computes, by the time that it wakes.
void ExpectBlockedFiberToGoOn() {
  InFiber([] {
    std::atomic<bool> begun = false;
    std::atomic<bool> woke = false;
    Fiber<bool> runner = Spawn([&] {
      begun = true;
      for (int i = 0; i < 2000 && !woke; ++i) Burn(absl::Milliseconds(1));
      return woke.load();
    });
    while (!begun) usleep(20'000);
    woke = true;
    EXPECT_TRUE(runner.Join());
  });
}

// On one CPU, a timer fires beside a fiber that computes and one that blocks.
void ExpectTimersToFireUnder(int policy) {
  InChild([&] {
    if (kThreadSanitizer) GTEST_SKIP() << "the sanitizer defers signals";
    // Lets the watchdog rank above the fibers without privilege.
    const rlimit two = {2, 2};
    setrlimit(RLIMIT_RTPRIO, &two);
    SKIP_UNLESS_OK(ChooseUser());
    SetCpus(0, {sched_getcpu()});
    SKIP_UNLESS_OK(UsePolicy(policy));
    Start();
    for (void (*step)() :
         {+[] { Burn(absl::Milliseconds(1)); }, +[] { usleep(1000); }}) {
      InFiber([&] {
        std::atomic<bool> begun = false;
        std::atomic<bool> fired = false;
        // It has an end, since a real-time thread keeps all others off its CPU.
        Fiber<bool> offender = Spawn([&] {
          begun = true;
          for (int i = 0; i < 2000 && !fired; ++i) step();
          EXPECT_EQ(sched_getscheduler(0), policy);
          return fired.load();
        });
        while (!begun) baton::SleepFor(absl::Milliseconds(1));
        fired = true;
        EXPECT_TRUE(offender.Join());
      });
    }
    ExpectBlockedFiberToGoOn();
    // The kernel shares a CPU between the others unasked.
    EXPECT_EQ(GetStats().signals != 0, policy != SCHED_BATCH);
    EXPECT_EQ(Shutdown(), absl::OkStatus());
  });
}

TEST(KernelPolicy, MayBeFifo) { ExpectTimersToFireUnder(SCHED_FIFO); }
TEST(KernelPolicy, MayBeRoundRobin) { ExpectTimersToFireUnder(SCHED_RR); }
TEST(KernelPolicy, MayBeBatch) { ExpectTimersToFireUnder(SCHED_BATCH); }

// Shutdown and exit wait until every thread has run, which beside busy
// processes takes a SCHED_IDLE or nice thread a tenth of a second or more.
ISOLATED_TEST(KernelPolicy, OfNoThreadRanksBelowTheProcess) {
  const int policy = sched_getscheduler(0);
  const int nice = getpriority(PRIO_PROCESS, 0);
  if (policy == SCHED_IDLE) GTEST_SKIP() << "the test runs under SCHED_IDLE";
  const BusyNeighbours neighbours;
  const Hog hog;
  RunEachOnce(8, [](int) {
    usleep(2000);
    Burn(absl::Microseconds(300));
  });
  for (const pid_t thread : ThreadIds()) {
    EXPECT_NE(sched_getscheduler(thread), SCHED_IDLE);
    EXPECT_EQ(getpriority(PRIO_PROCESS, thread), nice);
  }
}

// Once every watchdog has chosen its policy, which it does before it sleeps.
int CountRealTimeWatchdogs(int slots) {
  int real_time = 0;
  Await([&] {
    int asleep = real_time = 0;
    for (const pid_t thread : ThreadIds()) {
      if (ThreadStatus(thread, "Name") != "baton-watchdog" ||
          !ThreadStatus(thread, "State").starts_with('S')) {
        continue;
      }
      ++asleep;
      real_time += sched_getscheduler(thread) == SCHED_FIFO;
    }
    return asleep == slots;
  });
  return real_time;
}

TEST(KernelPolicy, OfWatchdogsIsRealTimeUnlessTheyCouldFillACpu) {
  for (const int slots : {1, 16}) {
    InChild([&] {
      if (getpriority(PRIO_PROCESS, 0) > 0) GTEST_SKIP() << "it is nice";
      SKIP_UNLESS_OK(UsePolicy(SCHED_FIFO));
      SKIP_UNLESS_OK(UsePolicy(SCHED_OTHER));
      SetCpus(0, {sched_getcpu()});
      Start({.slots = slots});
      EXPECT_EQ(CountRealTimeWatchdogs(slots), slots == 1 ? 1 : 0);
    });
  }
}

}  // namespace
}  // namespace baton::test
