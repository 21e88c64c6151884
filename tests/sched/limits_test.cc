// Machines that withhold threads, CPU time or system calls.

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <vector>

#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/cgroup.h"
#include "tests/support/confine.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

int Occurrences(const std::string& text, const std::string& word) {
  int count = 0;
  for (size_t at = 0; (at = text.find(word, at)) != std::string::npos; ++at) {
    ++count;
  }
  return count;
}

// None ends until all have a thread.
void RunAllAtOnce(
    int count, void (*first)() = [] {}) {
  std::atomic<int> arrived = 0;
  Notification all;
  RunEachOnce(count, [&](int) {
    first();
    if (++arrived == count) all.Notify();
    EXPECT_EQ(all.Wait(), absl::OkStatus());
  });
}

ISOLATED_TEST(MaxThreads, KeepsFurtherFibersQueued) {
  Start({.slots = 2, .max_threads = 8});
  Peak unfinished;
  // Nobody joins them, since a fiber that is joined may exceed the limit.
  std::atomic<int> left = 300;
  for (int i = left; i > 0; --i) {
    Spawn([&] {
      unfinished.Enter();
      do {
        baton::SleepFor(absl::Microseconds(500));
      } while (GetStats().thread_limit_stalls == 0);
      unfinished.Leave();
      --left;
    }).Detach();
  }
  Await([&] { return left == 0; });
  EXPECT_LE(unfinished.value(), 8);
}

TEST(MaxThreads, IsExceededByAJoinAtOnceAndInSilence) {
  EXPECT_EQ(Isolated([] {
              Start({.slots = 1, .max_threads = 1});
              EXPECT_EQ(CountLeaves(30, 1), 1);
              EXPECT_EQ(CountLeaves(6), 64);
            }),
            "");
}

ISOLATED_TEST(MaxThreads, IsNotRaisedForOthersByJoins) {
  Start({.slots = 2, .max_threads = 8});
  Peak unfinished;
  RunEachOnce(300, [&](int) {
    unfinished.Enter();
    Spawn([] {}).Join();
    baton::SleepFor(absl::Milliseconds(2));
    unfinished.Leave();
  });
  // Each slot can let one in before the other's is counted.
  EXPECT_LE(unfinished.value(), 8 + 2);
}

TEST(MaxThreads, RisesWithOneMessageWhenNothingFinishes) {
  const std::string output = Isolated([] {
    Start({.slots = 2, .max_threads = 4});
    RunAllAtOnce(5);
  });
  EXPECT_EQ(Occurrences(output, "baton:"), 1) << output;
  EXPECT_GE(Occurrences(output, "max_threads"), 1) << output;
}

TEST(MaxThreads, RisesThoughAHeartbeatGoesOn) {
  const std::string output = Isolated([] {
    Start({.slots = 2, .max_threads = 4});
    const Fiber<> heartbeat = Spawn([] {
      while (baton::SleepFor(absl::Milliseconds(5))) InFiber([] {});
    });
    Await([] { return GetStats().finished > 0; });
    RunAllAtOnce(8);
  });
  EXPECT_EQ(Occurrences(output, "baton:"), 1) << output;
}

// Idle threads end after three seconds, and this test must wait for that.
ISOLATED_TEST(NewThreads, AreCreatedWhileAThreadLocalDestructorWaits) {
  static std::atomic<int> destructors = 0;
  static std::atomic<bool> released = false;
  struct Cache {
    ~Cache() {
      ++destructors;
      Await([] { return released.load(); });
    }
  };
  Start({.slots = 1});
  RunAllAtOnce(10, [] { thread_local Cache cache; });
  while (destructors == 0) usleep(20000);
  const uint64_t created = GetStats().threads_created;
  RunAllAtOnce(30);
  EXPECT_GT(GetStats().threads_created, created);
  released = true;
}

TEST(ThreadLimit, LetsAllFibersFinishAndIsNamedOnce) {
  const std::string output = InChild([] {
    SKIP_UNLESS_OK(LimitThreads(60));
    Start({.slots = 2});
    const int fewer = kSanitizer || Emulated() ? 10 : 1;
    RunEachOnce(100000 / fewer,
                [&](int) { baton::SleepFor(absl::Microseconds(100 * fewer)); });
    EXPECT_GT(GetStats().thread_limit_stalls, 0);
  });
  if (IsSkipped()) return;
  EXPECT_EQ(Occurrences(output, "baton:"), 1) << output;
  EXPECT_GE(Occurrences(output, "RLIMIT_NPROC"), 1) << output;
}

TEST(ThreadLimit, BelowMaxThreadsOnlyMakesFibersQueue) {
  const std::string output = InChild([] {
    SKIP_UNLESS_OK(LimitThreads(20));
    Start({.slots = 2, .max_threads = 1000});
    RunEachOnce(1000, [](int) { baton::SleepFor(absl::Milliseconds(1)); });
  });
  EXPECT_LE(Occurrences(output, "baton:"), 1) << output;
}

TEST(ThreadLimit, TooLowToStartIsAnError) {
  InChild([] {
    if (kSanitizer) GTEST_SKIP() << "the sanitizer needs threads of its own";
    SKIP_UNLESS_OK(LimitThreads(1));
    EXPECT_EQ(Init().code(), absl::StatusCode::kResourceExhausted);
    EXPECT_EQ(GetStats().slots, 0);
  });
}

absl::Status AllowHalfACpu(const Cgroup& cgroup) {
  return cgroup.v2() ? cgroup.Write("cpu.max", "50000 100000")
                     : cgroup.Write("cpu.cfs_quota_us", "50000");
}

int TimesThrottled(const Cgroup& cgroup) {
  const std::string key = "nr_throttled ";
  const std::string stat = cgroup.Read("cpu.stat");
  return std::stoi(stat.substr(stat.find(key) + key.size()));
}

void RunLightLoad(const Cgroup& member, const Cgroup& limited) {
  SKIP_UNLESS_OK(AllowHalfACpu(limited));
  InChild([&] {
    SKIP_UNLESS_OK(member.Enter());
    SKIP_UNLESS_OK(ChooseUser());
    const std::vector<int> cpus = CpusOf();
    EXPECT_EQ(InFiber([] { return CpusOf(); }), cpus);
    EXPECT_EQ(GetStats().slots, 1);
    usleep(110000);  // Into a period that has not paid for the start.
    const int throttled = TimesThrottled(limited);
    for (int i = 0; i < 100; ++i) {
      InFiber([] { baton::SleepFor(absl::Milliseconds(1)); });
      usleep(2000);
    }
    EXPECT_EQ(TimesThrottled(limited), throttled);
    EXPECT_EQ(GetStats().spin_time, absl::ZeroDuration());
  });
}

TEST(Quota, OfHalfACpuGivesOneUnpinnedSlotThatIsNotThrottled) {
  const Cgroup cgroup("cpu");
  RunLightLoad(cgroup, cgroup);
}

TEST(Quota, OfAParentCountsToo) {
  const Cgroup parent("cpu");
  RunLightLoad(Cgroup(&parent), parent);
}

// Queues, timers, preemption and retakes: all that has a fallback.
void UseEverything() {
  Start({.slots = 2});
  RunMixedWork(500);
  const Hog first;
  const Hog second;
  EXPECT_TRUE(InFiber([] { return baton::SleepFor(absl::Microseconds(100)); }));
  std::atomic<int> arrived = 0;
  RunEachOnce(5, [&](int) {
    ++arrived;
    while (arrived < 5) usleep(2000);
  });
}

ISOLATED_TEST(Fallback, IsNotNeeded) { UseEverything(); }

TEST(Fallback, ServesWhenASystemCallIsRefused) {
  for (const char* call : {"membarrier", "sched_setaffinity", "sched_setattr",
                           "sched_getattr", "timer_create", "prctl"}) {
    for (const int error : {EPERM, ENOSYS}) {
      SCOPED_TRACE(testing::Message() << call << " fails with " << error);
      Isolated([&] {
        SKIP_UNLESS_OK(Refuse(call, error));
        UseEverything();
      });
    }
  }
}

// glibc must find that out as the program starts.
TEST(Fallback, ServesWhenRseqIsRefused) {
  const Outcome outcome = RunChild([] {
    ASSERT_EQ(Refuse("rseq", ENOSYS), absl::OkStatus());
    unsetenv("XML_OUTPUT_FILE");
    unsetenv("TEST_PREMATURE_EXIT_FILE");
    execl("/proc/self/exe", "test", "--gtest_filter=Fallback.IsNotNeeded",
          nullptr);
  });
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_EQ(Occurrences(outcome.output, "PASSED  ] 1 test"), 1) << outcome;
}

TEST(Fallback, ServesWithoutProc) {
  if (kSanitizer) GTEST_SKIP() << "the sanitizer needs /proc";
  InChild([] {
    SKIP_UNLESS_OK(HideProc());
    SKIP_UNLESS_OK(ChooseUser());
    UseEverything();
    EXPECT_EQ(Shutdown(), absl::OkStatus());
  });
}

}  // namespace
}  // namespace baton::test
