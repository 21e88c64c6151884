#include "runtime/policy/takeover.h"

#include <cstdint>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

constexpr int64_t kSlice = kDefaultSlice;
constexpr int64_t kNow = 1000 * kStall;

TEST(Wariness, TakesTwoLongRuns) {
  EXPECT_EQ(WaryUntil(0, kNow), 0);
  EXPECT_EQ(WaryUntil(kNow - kWaryTime, kNow), 0);
  EXPECT_EQ(WaryUntil(kNow - kWaryTime + 1, kNow), kNow + kWaryTime);
}

TEST(Wariness, BringsMoreFollowers) {
  EXPECT_EQ(FollowersWanted(false), 1);
  EXPECT_GT(FollowersWanted(true), 1);
}

TEST(MayDisplace, UnlessTheProgramAskedThatAFiberKeepItsSlot) {
  EXPECT_TRUE(MayDisplace(false, false, kSlice));
  EXPECT_FALSE(MayDisplace(true, false, kSlice));
  EXPECT_FALSE(MayDisplace(false, true, kSlice));
  EXPECT_FALSE(MayDisplace(false, false, 100 * kSlice));
}

TEST(Judge, RetakesFromASleeperAndLeavesARunThatIsInNobodysWay) {
  for (int bits = 0; bits < 8; ++bits) {
    Overrun run = {.guarded = (bits & 1) != 0, .deaf = (bits & 2) != 0};
    const bool stops_fibers = (bits & 4) != 0;
    EXPECT_EQ(Judge(run, stops_fibers), Verdict::kLeave);
    run.asleep = true;
    EXPECT_EQ(Judge(run, stops_fibers), Verdict::kRetake);
  }
}

TEST(Judge, TakesTheSlotAndLeavesTheThreadByDefault) {
  EXPECT_EQ(Judge({.wanted = true}, false), Verdict::kRetake);
}

TEST(Judge, AsksAGuardedFiberOrOneThatIsToBeStoppedUnlessItIsDeaf) {
  for (const bool guarded : {false, true}) {
    Overrun run = {.wanted = true, .guarded = guarded};
    EXPECT_EQ(Judge(run, !guarded), Verdict::kAskToStop);
    run.deaf = true;
    EXPECT_EQ(Judge(run, !guarded), Verdict::kRetake);
  }
}

TEST(KernelSlice, GrowsWithTheRunUpToTheLongest) {
  int64_t slice = KernelSliceAfter(0);
  EXPECT_GT(slice, kShortKernelSlice);
  EXPECT_LT(slice, kLongKernelSlice);
  for (int64_t length = 1; length < 1000 * kStall; length *= 2) {
    EXPECT_GE(KernelSliceAfter(length), slice);
    slice = KernelSliceAfter(length);
  }
  EXPECT_EQ(slice, kLongKernelSlice);
}

// The time until the next look.
int64_t Wait(Pace& pace, const Pace::Look& look) {
  return pace.Next(look) - look.now;
}

TEST(Pace, AnIdleSlotCostsNoLooks) {
  Pace pace(kSlice);
  EXPECT_EQ(pace.Next({.now = kNow}), INT64_MAX);
  EXPECT_FALSE(pace.ticking());
}

TEST(Pace, IsLazyWhileNothingWaits) {
  Pace pace(kSlice);
  EXPECT_EQ(Wait(pace, {.now = kNow, .due = kNow}), kLazyPeriod);
  EXPECT_EQ(Wait(pace, {.now = kNow, .progress = true}), kLazyPeriod);
  EXPECT_EQ(Wait(pace, {.now = kNow, .wary = true}), kLazyPeriod);
  EXPECT_FALSE(pace.ticking());
}

TEST(Pace, TicksWhileWorkKeepsComingAndThenStops) {
  for (const bool wary : {false, true}) {
    Pace pace(kSlice);
    pace.Alerted();
    int64_t now = kNow;
    for (int i = 0; i < 100; ++i) {
      const int64_t wait =
          Wait(pace, {.now = now, .progress = true, .wary = wary});
      ASSERT_EQ(wait, wary ? kSlice : kCalmPeriod);
      now += wait;
    }
    pace.Next({.now = now + kCalmPeriod, .wary = wary});
    EXPECT_FALSE(pace.ticking());
  }
}

TEST(Pace, TicksForAsLongAsWorkWaitsBehindOneRun) {
  Pace pace(kSlice);
  for (int64_t now = kNow; now < kNow + kLazyPeriod; now += kSlice) {
    ASSERT_EQ(Wait(pace, {.now = now, .due = kNow, .pressing = true}), kSlice);
    ASSERT_TRUE(pace.ticking());
  }
}

TEST(Pace, AfterAnAlertLooksWhenTheRunIsDueAndThenCalmsDown) {
  Pace pace(kSlice);
  pace.Alerted();
  const Pace::Look look = {.now = kNow,
                           .due = kNow + kSlice / 2,
                           .progress = true,
                           .pressing = true};
  EXPECT_EQ(pace.Next(look), look.due);
  EXPECT_EQ(Wait(pace, look), kCalmPeriod);
}

TEST(Pace, NeverLooksAgainAtOnce) {
  Pace pace(kSlice);
  EXPECT_GT(Wait(pace, {.now = kNow, .due = kNow + 1, .pressing = true}),
            kSlice / 10);
}

TEST(Pace, ALongSliceDoesNotDelayNoticingABlockedFiber) {
  Pace pace(kStall);
  EXPECT_LE(Wait(pace, {.now = kNow, .pressing = true}), kCalmPeriod);
}

}  // namespace
}  // namespace baton::internal
