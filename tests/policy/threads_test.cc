// How many threads there are, and how long an idle one spins.

#include "runtime/policy/threads.h"

#include <array>
#include <cstdint>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"
#include "runtime/policy/spin_budget.h"

namespace baton::internal {
namespace {

TEST(Threads, EverySlotHasASpare) {
  for (const int slots : {1, 16, 128}) EXPECT_GT(SparesWanted(slots), slots);
}

TEST(Threads, ALimitRisesByAUsefulButBoundedStep) {
  EXPECT_GE(RaisedLimit(1), 16);
  EXPECT_GE(RaisedLimit(100), 200);
  EXPECT_GT(RaisedLimit(100'000), 100'000);
  EXPECT_LE(RaisedLimit(100'000), 101'000);
}

TEST(Threads, MostGoToHighJobsAndSomeToEachLowerClass) {
  for (const uint64_t from : {0, 5, 1000}) {
    std::array<int, 3> count = {};
    for (int i = 0; i < kLeastShare; ++i)
      ++count.at(FirstClassForThread(from + i));
    EXPECT_EQ(count, (std::array{kLeastShare - 2, 1, 1}));
  }
}

TEST(StallTimer, FiresOnceForEachStall) {
  StallTimer timer;
  EXPECT_FALSE(timer.Stalled(0, 5 * kStall));
  EXPECT_FALSE(timer.Stalled(0, 6 * kStall - 1));
  EXPECT_TRUE(timer.Stalled(0, 6 * kStall));
  EXPECT_FALSE(timer.Stalled(0, 7 * kStall - 1));
  EXPECT_TRUE(timer.Stalled(0, 7 * kStall));
}

TEST(StallTimer, DoesNotFireWhileJobsStart) {
  StallTimer timer;
  for (int i = 0; i < 10; ++i) EXPECT_FALSE(timer.Stalled(i, i * kStall));
}

TEST(StallTimer, StartsAfreshAfterAStop) {
  StallTimer timer;
  timer.Stalled(0, kStall);
  EXPECT_TRUE(timer.running());
  timer.Stop();
  EXPECT_FALSE(timer.running());
  EXPECT_FALSE(timer.Stalled(0, 10 * kStall));
}

// How many of 1,000 chances are taken, if `succeeds(n)` tells of the nth spin.
int Spins(SpinBudget& budget, bool (*succeeds)(int)) {
  int spins = 0;
  for (int i = 0; i < 1000; ++i) {
    if (budget.ShouldSpin()) budget.Record(succeeds(spins++));
  }
  return spins;
}

TEST(LeavesThreadTo, AHigherClassOrAJoinedChild) {
  EXPECT_FALSE(LeavesThreadTo({true, true, true}, 0));
  EXPECT_TRUE(LeavesThreadTo({.joined_child = true}, 1));
  EXPECT_TRUE(LeavesThreadTo({.high = true}, 1));
  EXPECT_FALSE(LeavesThreadTo({.normal = true}, 1));
  EXPECT_TRUE(LeavesThreadTo({.normal = true}, 2));
  EXPECT_FALSE(LeavesThreadTo({}, 2));
}

TEST(MayStealAgain, OnceTheSpawnerHasHadAMoment) {
  EXPECT_TRUE(MayStealAgain(0, kStall));
  EXPECT_FALSE(MayStealAgain(kStall, kStall + kPatience - 1));
  EXPECT_TRUE(MayStealAgain(kStall, kStall + kPatience));
}

TEST(SpinBudget, SpinsWhileThatMostlySucceeds) {
  SpinBudget budget;
  EXPECT_EQ(Spins(budget, [](int n) { return n % 3 != 0; }), 1000);
}

TEST(SpinBudget, BacksOffWhileItMostlyFails) {
  SpinBudget budget;
  EXPECT_LT(Spins(budget, [](int n) { return n % 4 == 0; }), 50);
}

TEST(SpinBudget, KeepsTryingAndRecovers) {
  SpinBudget budget;
  Spins(budget, [](int) { return false; });
  EXPECT_GT(Spins(budget, [](int) { return false; }), 0);
  EXPECT_GT(Spins(budget, [](int) { return true; }), 900);
}

}  // namespace
}  // namespace baton::internal
