// Clocks, futexes, the lock, permits and baton/switchto.h.

#include <pthread.h>
#include <seccomp.h>
#include <sys/prctl.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "baton/internal/lock.h"
#include "baton/switchto.h"
#include "gtest/gtest.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"
#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"
#include "tests/support/child.h"

namespace baton::kernel {
namespace {

using internal::DeadlineAccess;

TEST(Deadline, SaturatesAtBothEnds) {
  EXPECT_EQ(DeadlineAccess::Nanos(absl::ZeroDuration()), 0);
  EXPECT_EQ(DeadlineAccess::Nanos(-absl::InfiniteDuration()), 0);
  EXPECT_EQ(Deadline(absl::InfiniteDuration()), Deadline());
  EXPECT_EQ(Deadline(absl::Nanoseconds(kNever - 1)), Deadline());
  EXPECT_EQ(Deadline().Remaining(), absl::InfiniteDuration());
  EXPECT_EQ(Deadline(absl::Seconds(-1)).Remaining(), absl::ZeroDuration());
}

TEST(Deadline, CountsFromItsCreation) {
  const int64_t before = Now();
  const Deadline deadline = absl::Hours(1);
  const int64_t start =
      DeadlineAccess::Nanos(deadline) - 3600 * kNanosPerSecond;
  EXPECT_GE(start, before);
  EXPECT_LE(start, Now());
  EXPECT_LE(deadline.Remaining(), absl::Hours(1));
  EXPECT_GT(deadline.Remaining(), absl::Minutes(58));
}

TEST(Clock, ReadsTheCpuTimeOfOwnThreadsOnly) {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const int64_t used = ThreadCpuTime(ThreadId());
  EXPECT_GE(used, ToNanos(time));
  EXPECT_LE(used, ProcessCpuTime());
  test::InChild([] { EXPECT_EQ(ThreadCpuTime(getppid()), -1); });
}

TEST(Futex, ReportsOnlyATimeoutAndKeepsErrno) {
  std::atomic<uint32_t> word = 1;
  errno = EDOM;
  EXPECT_TRUE(FutexWait(&word, 0, kNever));
  EXPECT_FALSE(FutexWait(&word, 1, -1));
  const int64_t until = Now() + 200'000;
  EXPECT_FALSE(FutexWait(&word, 1, until));
  EXPECT_GE(Now(), until);
  EXPECT_EQ(errno, EDOM);
}

TEST(Futex, HashGrowsAndNeverShrinks) {
  test::InChild([] {
    if (GrowFutexHash(1) == 0) GTEST_SKIP() << "no private futex hash";
    EXPECT_EQ(GrowFutexHash(5000), 8192);
    EXPECT_EQ(GrowFutexHash(64), 8192);
    EXPECT_EQ(FutexHashSize(), 8192);
  });
}

TEST(Futex, AProcessThatChoseTheGlobalHashKeepsIt) {
  test::InChild([] {
    prctl(78 /* PR_FUTEX_HASH */, 1 /* PR_FUTEX_HASH_SET_SLOTS */, 0L, 0L, 0L);
    EXPECT_EQ(GrowFutexHash(1024), 0);
  });
}

TEST(Lock, ExcludesSpinnersAndSleepers) {
  internal::Lock lock;
  int count = 0;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int turn = 0; turn < 2000; ++turn) {
        const std::lock_guard guard(lock);
        const int seen = count;
        if (turn % 200 == 0) usleep(50);
        count = seen + 1;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(count, 8000);
}

TEST(Permit, MayBeFreedAsSoonAsWaitReturns) {
  constexpr int kRounds = 300;
  Permit* next = nullptr;
  Permit published;
  const std::jthread resumer([&] {
    for (int i = 0; i < kRounds; ++i) {
      published.Wait();
      next->Resume();
    }
  });
  for (int i = 0; i < kRounds; ++i) {
    const auto permit = std::make_unique<Permit>();
    next = permit.get();
    published.Resume();
    EXPECT_TRUE(permit->Wait());
    EXPECT_FALSE(permit->Pending());
  }
}

TEST(Permit, IsNeitherLostNorDoubledByATimeout) {
  constexpr int kRounds = 300;
  Permit permit;
  Permit taken;
  const std::jthread resumer([&] {
    for (int i = 0; i < kRounds; ++i) {
      permit.Resume();
      taken.Wait();
    }
  });
  for (int i = 0; i < kRounds; ++i) {
    while (!permit.Wait(Now() + int64_t{100} * i)) {
    }
    EXPECT_FALSE(permit.Wait(0));
    taken.Resume();
  }
}

TEST(Switchto, RemembersOneEarlyPermit) {
  switchto::Resume(switchto::Self());
  switchto::Resume(switchto::Self());
  EXPECT_TRUE(switchto::Wait(absl::ZeroDuration()));
  EXPECT_FALSE(switchto::Wait(absl::Microseconds(100)));
}

TEST(Switchto, AnEarlyPermitCostsNoSystemCall) {
  const test::Outcome outcome = test::RunChild([] {
    const switchto::Thread self = switchto::Self();
    // A futex call now kills the process.
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(futex), 0);
    if (seccomp_load(filter) != 0) syscall(SYS_exit_group, 77);
    const bool ok = switchto::Switch(self) && !switchto::Wait(-absl::Hours(1));
    syscall(SYS_exit_group, ok ? 0 : 1);
  });
  if (outcome.exit_code == 77) GTEST_SKIP() << "no seccomp";
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
}

TEST(Switchto, ThreadsAlternateAndSeeEachOthersWrites) {
  constexpr int kTurns = 1000;
  const switchto::Thread first = switchto::Self();
  switchto::Thread second;
  int turn = 0;
  const std::jthread thread([&] {
    second = switchto::Self();
    for (int i = 1; i < kTurns; i += 2) {
      EXPECT_TRUE(switchto::Switch(first));
      EXPECT_EQ(turn++, i);
    }
    switchto::Resume(first);
  });
  switchto::Wait();
  EXPECT_NE(first, second);
  for (int i = 0; i < kTurns; i += 2) {
    EXPECT_EQ(turn++, i);
    EXPECT_TRUE(switchto::Switch(second));
  }
}

TEST(Switchto, ResumingNoThreadOrAnEndedOneDoesNothing) {
  switchto::Thread ended;
  switchto::Resume(ended);
  std::thread([&] { ended = switchto::Self(); }).join();
  switchto::Resume(ended);
  // A new thread reuses the ended one's stack and TLS, but not its permit.
  std::thread([&] {
    EXPECT_FALSE(switchto::Switch(ended, absl::ZeroDuration()));
  }).join();
}

TEST(Switchto, WorksInThreadLocalDestructors) {
  struct WaitsAtExit {
    ~WaitsAtExit() { *had_permit = switchto::Wait(absl::ZeroDuration()); }
    bool* had_permit;
  };
  bool had_permit = false;
  std::thread([&] {
    thread_local const WaitsAtExit waiter = {&had_permit};
    switchto::Resume(switchto::Self());
  }).join();
  EXPECT_TRUE(had_permit);
}

TEST(Switchto, SignalsNeitherEndAWaitNorChangeErrno) {
  struct sigaction action = {};  // Without SA_RESTART.
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  std::atomic<bool> done = false;
  const std::jthread sender([&, target = pthread_self()] {
    while (!done) {
      pthread_kill(target, SIGUSR1);
      usleep(200);
    }
  });
  const Deadline deadline = absl::Milliseconds(30);
  errno = EDOM;
  EXPECT_FALSE(switchto::Wait(deadline));
  EXPECT_EQ(errno, EDOM);
  EXPECT_EQ(deadline.Remaining(), absl::ZeroDuration());
  done = true;
}

}  // namespace
}  // namespace baton::kernel
