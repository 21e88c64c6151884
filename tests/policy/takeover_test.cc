#include "runtime/policy/takeover.h"

#include <cstdint>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

constexpr int64_t kStart = 1000 * kStall;

TEST(Wariness, TakesTwoLongRuns) {
  EXPECT_EQ(WaryUntil(0, kStart), 0);
  EXPECT_EQ(WaryUntil(kStart - kWaryTime, kStart), 0);
  EXPECT_EQ(WaryUntil(kStart - kWaryTime + 1, kStart), kStart + kWaryTime);
}

TEST(Wariness, BringsMoreFollowers) {
  EXPECT_EQ(FollowersWanted(false), 1);
  EXPECT_EQ(FollowersAllowed(false), 1);
  EXPECT_GT(FollowersWanted(true), 1);
  EXPECT_GT(FollowersAllowed(true), FollowersWanted(true));
}

TEST(IsBrisk, OfTinyTasksButNotOfABusyServersRequests) {
  EXPECT_TRUE(IsBrisk(kCalmPeriod / 1'000, kCalmPeriod));
  EXPECT_FALSE(IsBrisk(kCalmPeriod / 50'000, kCalmPeriod));
  EXPECT_FALSE(IsBrisk(0, kCalmPeriod));
}

TEST(Streams, OnlyWithBriefRunsAndALongQueue) {
  EXPECT_TRUE(Streams(true, kFollowers));
  EXPECT_FALSE(Streams(true, 1));  // As with two fibers that take turns.
  EXPECT_FALSE(Streams(false, 1000));
}

TEST(MayDisplace, UnlessTheProgramAskedThatAFiberKeepItsSlot) {
  EXPECT_TRUE(MayDisplace(false, false, kDefaultSlice));
  EXPECT_FALSE(MayDisplace(true, false, kDefaultSlice));
  EXPECT_FALSE(MayDisplace(false, true, kDefaultSlice));
  EXPECT_FALSE(MayDisplace(false, false, 100 * kDefaultSlice));
}

TEST(WorthDisplacing, NeverWhileNothingWaits) {
  for (int bits = 0; bits < 8; ++bits) {
    EXPECT_FALSE(WorthDisplacing({.wary = (bits & 1) != 0,
                                  .overran = (bits & 2) != 0,
                                  .holder_is_high = (bits & 4) != 0}));
  }
}

TEST(WorthDisplacing, WithinAClassOnlyOnAWarySlot) {
  for (const bool high : {false, true}) {
    Rivalry slot = {
        .holder_is_high = high, .work_waits = true, .high_work_waits = high};
    EXPECT_FALSE(WorthDisplacing(slot));
    slot.wary = true;
    EXPECT_TRUE(WorthDisplacing(slot));
  }
}

TEST(WorthDisplacing, AtOnceForAHigherClass) {
  EXPECT_TRUE(WorthDisplacing({.work_waits = true, .high_work_waits = true}));
}

TEST(WorthDisplacing, ForALowerClassOnlyAfterAnOverrun) {
  Rivalry slot = {.wary = true, .holder_is_high = true, .work_waits = true};
  EXPECT_FALSE(WorthDisplacing(slot));
  slot.overran = true;
  EXPECT_TRUE(WorthDisplacing(slot));
}

TEST(LostYoung, IsNeverTrueOfARunThatTheWatchdogCallsAnOverrun) {
  for (const int64_t slice : {kDefaultSlice / 4, kDefaultSlice, kStall}) {
    EXPECT_TRUE(LostYoung(kBriefRun, slice));
    EXPECT_FALSE(LostYoung(PeriodOf(slice) - PeriodOf(slice) / 4, slice));
  }
}

TEST(WaitingCountsAsLong, ForAYoungRunOnlyBehindALongQueue) {
  EXPECT_FALSE(WaitingCountsAsLong(/*lost_young=*/true, /*backlogged=*/false));
  EXPECT_TRUE(WaitingCountsAsLong(/*lost_young=*/true, /*backlogged=*/true));
  EXPECT_TRUE(WaitingCountsAsLong(/*lost_young=*/false, /*backlogged=*/false));
}

TEST(PollInterval, IsShorterOnceARequestMayBeHigh) {
  for (const int64_t slice : {kDefaultSlice, kStall}) {
    EXPECT_EQ(PollInterval(slice, false), PeriodOf(slice));
    EXPECT_LE(PollInterval(slice, true), kBriefRun);
  }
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

TEST(Judge, DoesNotAskAFiberThatCannotHaveTheCpuToAnswer) {
  Overrun run = {.wanted = true, .shut_out = true};
  EXPECT_EQ(Judge(run, true), Verdict::kLeave);
  EXPECT_EQ(Judge(run, false), Verdict::kRetake);
  run.deaf = true;
  EXPECT_EQ(Judge(run, true), Verdict::kRetake);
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
  Pace pace(kDefaultSlice);
  EXPECT_EQ(pace.Next({.now = kStart}), INT64_MAX);
  EXPECT_FALSE(pace.ticking());
}

TEST(Pace, IsLazyWhileNothingWaits) {
  Pace pace(kDefaultSlice);
  EXPECT_EQ(Wait(pace, {.now = kStart, .due = kStart}), kLazyPeriod);
  EXPECT_EQ(Wait(pace, {.now = kStart, .runs = 1}), kLazyPeriod);
  EXPECT_EQ(Wait(pace, {.now = kStart, .wary = true}), kLazyPeriod);
  EXPECT_EQ(Wait(pace, {.now = kStart, .computing = true}), kLazyPeriod);
  EXPECT_FALSE(pace.ticking());
}

TEST(Pace, TicksWhileWorkKeepsComingAndThenStops) {
  Pace pace(kDefaultSlice);
  pace.Alerted();
  int64_t now = kStart;
  for (; now < kStart + kLazyPeriod; now += kCalmPeriod) {
    ASSERT_EQ(Wait(pace, {.now = now, .runs = 1}), kCalmPeriod);
  }
  pace.Next({.now = now});
  EXPECT_FALSE(pace.ticking());
}

TEST(Pace, TicksUntilALooseFiberHasBeenJudged) {
  Pace pace(kDefaultSlice);
  EXPECT_LE(Wait(pace, {.now = kStart, .curious = true}), kCalmPeriod);
}

TEST(Pace, TicksFasterBesideLongRunnersUnlessRequestsDoThatForIt) {
  const auto wait = [](int64_t runs, bool followed) {
    Pace pace(kDefaultSlice);
    pace.Alerted();
    pace.Next({.now = kStart - kCalmPeriod});
    return Wait(pace, {.now = kStart,
                       .runs = runs,
                       .wary = true,
                       .contended = true,
                       .followed = followed});
  };
  EXPECT_LT(wait(1, true), wait(100, true));
  EXPECT_EQ(wait(1, true), wait(100, false));
}

TEST(RunAllowed, IsTheSliceButLongerBehindALongQueue) {
  EXPECT_EQ(RunAllowed(kDefaultSlice, false), kDefaultSlice);
  EXPECT_GT(RunAllowed(kDefaultSlice, true), kDefaultSlice);
  EXPECT_EQ(RunAllowed(kStall, true), kStall);
}

TEST(Pace, WatchesEachRunOfAWarySlotWhileWorkWaits) {
  Pace pace(kDefaultSlice);
  const Pace::Look look = {.now = kStart,
                           .due = kStart + kDefaultSlice / 2,
                           .runs = 5,
                           .pressing = true,
                           .wary = true};
  EXPECT_EQ(pace.Next(look), look.due);
}

TEST(Pace, TicksForAsLongAsWorkWaitsBehindOneRun) {
  Pace pace(kDefaultSlice);
  for (int64_t now = kStart; now < kStart + kLazyPeriod; now += kDefaultSlice) {
    ASSERT_EQ(Wait(pace, {.now = now, .due = kStart, .pressing = true}),
              kDefaultSlice);
    ASSERT_TRUE(pace.ticking());
  }
}

TEST(Pace, AfterAnAlertLooksWhenTheRunIsDueAndThenCalmsDown) {
  Pace pace(kDefaultSlice);
  pace.Alerted();
  const Pace::Look look = {.now = kStart,
                           .due = kStart + kDefaultSlice / 2,
                           .runs = 1,
                           .pressing = true};
  EXPECT_EQ(pace.Next(look), look.due);
  EXPECT_EQ(Wait(pace, look), kCalmPeriod);
}

TEST(Pace, ALongSliceDoesNotDelayNoticingABlockedFiber) {
  Pace pace(kStall);
  EXPECT_LE(Wait(pace, {.now = kStart, .pressing = true}), kCalmPeriod);
}

TEST(Watchdogs, AreRealTimeOnlyIfTheyLookSeldomEnough) {
  EXPECT_TRUE(WatchdogsMayBeRealTime(128, 128, kDefaultSlice));
  EXPECT_TRUE(WatchdogsMayBeRealTime(4, 2, kDefaultSlice));
  EXPECT_FALSE(WatchdogsMayBeRealTime(16, 2, kDefaultSlice));
  EXPECT_FALSE(WatchdogsMayBeRealTime(64, 2, kStall));
  EXPECT_FALSE(WatchdogsMayBeRealTime(2, 2, kBriefRun));
}

}  // namespace
}  // namespace baton::internal
