// Every time here is simulated, so no result depends on the machine. Bounds are
// for each slot, and the same however many there are.

#include <array>
#include <cstdint>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"
#include "tests/sim/costs.h"
#include "tests/sim/kernel.h"
#include "tests/sim/load.h"
#include "tests/sim/simulate.h"

namespace baton::sim {
namespace {

// Most are followers, of which a slot keeps as many as its bursts have needed.
constexpr int kThreadsToServe = internal::kMostFollowers / 2;

TEST(Kernel, SharesACpuFairly) {
  Kernel kernel(1);
  std::array<Thread, 4> threads;
  for (Thread& thread : threads) kernel.Run(thread, kEndless, [] {});
  kernel.RunUntil(kernel.now() + 400 * kMs);
  for (const Thread& thread : threads) {
    EXPECT_NEAR(thread.cpu_time, 100 * kMs, kTick);
  }
}

TEST(Kernel, GivesANiceThreadASeventieth) {
  Kernel kernel(1);
  std::array<Thread, 2> threads;
  kernel.SetNice(threads[1], 19);
  for (Thread& thread : threads) kernel.Run(thread, kEndless, [] {});
  kernel.RunUntil(kernel.now() + 7000 * kMs);
  EXPECT_NEAR(threads[1].cpu_time, 100 * kMs, 2 * kTick);
}

TEST(Kernel, AWakerWithAShorterSlicePreempts) {
  Kernel kernel(1);
  Thread runner = {.slice = internal::kLongKernelSlice};
  Thread waker;
  kernel.Run(runner, kEndless, [] {});
  kernel.RunUntil(kernel.now() + kMs);
  kernel.Run(waker, kMs, [] {});
  EXPECT_TRUE(kernel.OnCpu(waker));
}

TEST(Kernel, MovesOnlyUnpinnedThreadsToAnIdleCpu) {
  for (const bool pinned : {false, true}) {
    Kernel kernel(2);
    std::array<Thread, 2> threads = {{{.pinned = pinned}, {.pinned = pinned}}};
    for (Thread& thread : threads) kernel.Run(thread, kEndless, [] {});
    kernel.RunUntil(kernel.now() + kTick);
    EXPECT_EQ(kernel.Idle(1), pinned);
  }
}

TEST(Simulator, OneSeedGivesOneResult) {
  const Result result = Simulate(Mixed(4), 4, 7);
  EXPECT_EQ(Simulate(Mixed(4), 4, 7), result);
  EXPECT_NE(Simulate(Mixed(4), 4, 8), result);
}

class Slots : public testing::TestWithParam<int> {
 protected:
  Result Of(const Load& load) const { return Simulate(load, slots_, 1); }

  const int slots_ = GetParam();
};

INSTANTIATE_TEST_SUITE_P(Simulated, Slots, testing::Values(1, 4, 16, 64, 128),
                         testing::PrintToStringParamName());

TEST_P(Slots, ShortRequestsPassLongAndBlockingOnes) {
  for (const Load& load : {Mixed(slots_), BlockThenCompute(slots_)}) {
    SCOPED_TRACE(load.name);
    const Result result = Of(load);
    EXPECT_LT(result.p99, kMs);  // A long one takes three.
    EXPECT_LT(result.worst, 3 * kTick);
    EXPECT_LE(result.peak_threads, kThreadsToServe * slots_);
    EXPECT_LT(result.idle_beside_work, 0.1);
    EXPECT_LT(result.imbalance, 1.3);
  }
}

TEST_P(Slots, NeitherRequestsNorEndlessFibersStarve) {
  const Result result = Of(BesideEndless(slots_));
  EXPECT_EQ(result.unstarted_jobs, 0);
  EXPECT_LT(result.p50, internal::kDefaultSlice);
  EXPECT_LT(result.worst, 4 * kTick);  // One for each endless fiber.
  EXPECT_LE(result.peak_threads, kThreadsToServe * slots_);
}

TEST_P(Slots, RequestsDoNotWaitForABatchToEnd) {
  const Result result = Of(BesideBatch(slots_));
  EXPECT_LT(result.p50, internal::kDefaultSlice);
  EXPECT_LT(result.worst, 50 * kMs);  // The batch takes 200.
}

TEST_P(Slots, ABatchKeepsEveryCpuBusyWithFewThreads) {
  const Result result = Of(Batch(slots_));
  EXPECT_LT(result.worst, 210 * kMs);
  EXPECT_LT(result.p50, 120 * kMs);  // Jobs end one by one, not all at the end.
  EXPECT_LE(result.peak_threads, 16 * slots_);  // For 100 jobs each.
  EXPECT_LT(result.idle_beside_work, 0.01);
  EXPECT_LT(result.imbalance, 1.05);
}

TEST_P(Slots, AFanOutReachesEverySlot) {
  const Result result = Of(FanOut(slots_));
  EXPECT_LT(result.worst, 12 * kMs);  // Each slot's share is 10.
  EXPECT_LE(result.peak_threads, 4 * slots_ + 4);
  EXPECT_LT(result.idle_beside_work, 0.1);
  EXPECT_LT(result.imbalance, 1.1);
}

// With half of every CPU it takes 20 ms, and its last job may wait for a tick.
TEST_P(Slots, AFanOutAlsoTakesSlotsFromEndlessFibers) {
  const Result result = Of(FanOutBesideEndless(slots_));
  EXPECT_LT(result.worst, 30 * kMs);
  EXPECT_LT(result.idle_beside_work, 0.01);
}

TEST_P(Slots, ATreeNeedsThreadsForItsDepthAndNotItsWidth) {
  const Load load = Tree(slots_);
  const Result result = Of(load);
  EXPECT_LT(result.worst, 40 * kMs);  // Each slot's leaves take 20.
  EXPECT_LE(result.peak_threads, 6 * load.streams[0].work.depth * slots_);
  EXPECT_LT(result.idle_beside_work, 0.05);
  EXPECT_LT(result.imbalance, 1.1);
}

TEST_P(Slots, HighRequestsPassAnOverload) {
  const Result result = Of(BesideOverload(slots_, kHigh));
  EXPECT_LT(result.p99, 2 * internal::kDefaultSlice);
  EXPECT_GT(result.share[kNormal], 0.85);
  EXPECT_LE(result.peak_threads, kThreadsToServe * slots_);
}

// It is spawned on one slot, and the others have work of their own.
TEST_P(Slots, HighWorkGoesFirstOnEverySlot) {
  const Result high = Of(FanOutBesideBacklog(slots_, kHigh));
  EXPECT_LT(high.worst, 15 * kMs);  // Each slot's share is 10.
  EXPECT_GT(Of(FanOutBesideBacklog(slots_, kNormal)).worst, 20 * kMs);
}

TEST_P(Slots, BackgroundWorkGetsWhatIsLeftWithFewThreads) {
  const Result result = Of(BesideBackground(slots_));
  EXPECT_LT(result.p50, internal::kDefaultSlice);
  EXPECT_LT(result.p99, 2 * kTick);
  EXPECT_GT(result.share[kBackground], 0.8);
  EXPECT_LE(result.peak_threads,
            kThreadsToServe * slots_);  // For 100 jobs each.
}

TEST_P(Slots, NoClassStarves) {
  const Result result = Of(ThreeClasses(slots_));
  EXPECT_GT(result.share[kHigh], 0.7);
  EXPECT_GT(result.share[kNormal], 0.04);
  EXPECT_GT(result.share[kBackground], 0);
}

}  // namespace
}  // namespace baton::sim
