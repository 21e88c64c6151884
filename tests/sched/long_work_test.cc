// Much long work at once, and short work beside it, with default preemption.

#include <unistd.h>

#include <atomic>
#include <vector>

#include "baton/executor.h"
#include "baton/fiber.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// Long jobs, and behind them a short one. None ends before that has run.
class Batch {
 public:
  template <class Submit>
  void SubmitAll(Submit submit) {
    for (int i = 0; i < kJobs; ++i) submit([this] { RunLongJob(); });
    submit([this] { short_job_ran_ = true; });
  }

  ~Batch() {
    EXPECT_EQ(ended_, kJobs);
    EXPECT_LE(open_.value(), kFew);
  }

 private:
  static constexpr int kJobs = 60;
  // About five on a quiet machine. It grows as the sixth root of the time that
  // a job takes, so this allows for jobs that take a few hundred times as long.
  static constexpr int kFew = 12;

  void RunLongJob() {
    open_.Enter();
    while (!short_job_ran_.load(std::memory_order_relaxed)) {
    }
    Burn(absl::Milliseconds(3));
    open_.Leave();
    ++ended_;
  }

  Peak open_;
  std::atomic<int> ended_ = 0;
  std::atomic<bool> short_job_ran_ = false;
};

void RunBatchInAScope() {
  Batch batch;
  Scope scope;
  batch.SubmitAll([&](auto job) { scope.Spawn(job); });
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

ISOLATED_TEST(LongBatch, KeepsAFewOpenAndLetsAShortJobIn) {
  Start({.slots = 1});
  RunBatchInAScope();
}

ISOLATED_TEST(LongBatch, AlsoWhenAFiberJoinsIt) {
  Start({.slots = 1});
  InFiber(RunBatchInAScope);
}

ISOLATED_TEST(LongBatch, AlsoInAnExecutor) {
  Start({.slots = 1});
  Batch batch;
  Executor executor;
  batch.SubmitAll(
      [&](auto job) { EXPECT_EQ(executor.Schedule(job), absl::OkStatus()); });
}

ISOLATED_TEST(LongBatch, OfEndlessFibersAllStart) {
  constexpr int kFibers = 30;
  Start({.slots = 2});
  std::atomic<int> started = 0;
  RunEachOnce(kFibers, [&](int) {
    // Relaxed, or ThreadSanitizer takes a lock that the loops keep from ++.
    for (++started; started.load(std::memory_order_relaxed) < kFibers;) {
    }
  });
}

ISOLATED_TEST(LongBatch, OfEndlessFibersThatYieldAllStart) {
  constexpr int kFibers = 30;
  Start({.slots = 1});
  std::atomic<int> started = 0;
  RunEachOnce(kFibers, [&](int) {
    for (++started; started < kFibers; Yield()) Burn(absl::Milliseconds(3));
  });
}

ISOLATED_TEST(LongBatch, AtTheThreadLimitDoesNotKeepTheWatchdogAwake) {
  constexpr int kThreads = 8;
  Start({.slots = 1, .max_threads = kThreads});
  std::atomic<int> started = 0;
  std::atomic<bool> stop = false;
  Scope scope;
  for (int i = 0; i < 4 * kThreads; ++i) {
    scope.Spawn([&] {
      for (++started; !stop.load(std::memory_order_relaxed);) {
      }
    });
  }
  Await([&] { return started >= kThreads; });
  // It sleeps between looks, so that the holder can run.
  const auto looks = static_cast<int64_t>(GetStats().watchdog_wakeups);
  const int64_t sleeps = SleepsOfOtherThreads();
  usleep(50'000);
  EXPECT_LE(static_cast<int64_t>(GetStats().watchdog_wakeups) - looks,
            2 * (SleepsOfOtherThreads() - sleeps) + 10);
  stop = true;
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

ISOLATED_TEST(FanOut, UsesEverySlotThoughEachHasALongRunner) {
  constexpr int kEnough = 20;
  SKIP_UNLESS_OK(NeedTwoCpus());
  const std::vector<int> cpus = {CpusOf()[0], CpusOf()[1]};
  SetCpus(0, cpus);
  Start({.slots = 2, .pinning = Pinning::kOn});
  for (int round = 0; round < 3; ++round) {
    const Hog first_hog;
    const Hog second_hog;
    // A fiber is pinned only while it has a slot.
    std::atomic<int> on_first = 0;
    std::atomic<int> on_second = 0;
    InFiber([&] {
      RunEachOnce(5000, [&](int) {
        if (on_first >= kEnough && on_second >= kEnough) return;
        Burn(absl::Microseconds(40));
        on_first += CpusOf() == std::vector{cpus[0]};
        on_second += CpusOf() == std::vector{cpus[1]};
      });
    });
    EXPECT_GE(on_first, kEnough);
    EXPECT_GE(on_second, kEnough);
  }
}

}  // namespace
}  // namespace baton::test
