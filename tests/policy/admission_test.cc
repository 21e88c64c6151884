#include "runtime/policy/admission.h"

#include <algorithm>
#include <cstdint>
#include <deque>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

constexpr int64_t kSlice = kDefaultSlice;
constexpr int64_t kNow = 1000 * kStall;
constexpr int kNoLane = Admission::kNoLane;
constexpr Kind kLong = 100;
constexpr Kind kOther = 200;

// Returns their lane.
int Open(Admission& admission, int count, Kind kind = kLong) {
  int lane = kNoLane;
  while (count-- > 0) lane = admission.Opened(kind, kNow);
  return lane;
}

// How long one more job would be withheld.
int64_t Pause(Admission admission, int joins = 0) {
  return admission.Withhold(kLong, joins, kNow) == kNoLane
             ? 0
             : admission.NextRelease(joins, kNow) - kNow;
}

int64_t PauseWithOpen(int count) {
  Admission admission(kSlice);
  Open(admission, count);
  return Pause(admission);
}

// How many are open after a while, of endlessly many jobs that each need
// `length` of one CPU, which they share.
int OpenInTheLongRun(int64_t length) {
  Admission admission(kSlice);
  const int lane = Open(admission, 1);
  std::deque<int64_t> left = {length};
  bool waits = false;
  for (int64_t now = kNow; now < kNow + 100 * length; now += kSlice) {
    waits = waits ? admission.Release(0, now) == kNoLane
                  : admission.Withhold(kLong, 0, now) != kNoLane;
    if (!waits) {
      admission.Opened(kLong, now);
      left.push_back(length);
    }
    if (left.front() > kSlice) {
      left.push_back(left.front() - kSlice);
    } else {
      admission.Closed(lane, now);
    }
    left.pop_front();
  }
  return static_cast<int>(left.size());
}

TEST(Admission, AFewLongFibersOpenFreely) {
  for (int open = 0; open <= kFreelyOpen; ++open) {
    EXPECT_EQ(PauseWithOpen(open), 0);
  }
  EXPECT_GT(PauseWithOpen(kFreelyOpen + 1), 0);
}

TEST(Admission, ThePauseGrowsSteeply) {
  EXPECT_GT(PauseWithOpen(kFreelyOpen + 2), 4 * PauseWithOpen(kFreelyOpen + 1));
  EXPECT_GT(PauseWithOpen(kFreelyOpen + 4), 4 * PauseWithOpen(kFreelyOpen + 2));
}

TEST(Admission, TheNumberOpenSettlesLowWhateverTheirLength) {
  for (const int slices : {5, 50, 500}) {
    const int open = OpenInTheLongRun(slices * kSlice);
    EXPECT_GE(open, kFreelyOpen) << slices;
    EXPECT_LE(open, 10) << slices;
  }
}

TEST(Admission, ItIsAPauseAndNotALimit) {
  Admission admission(kSlice);
  const int lane = Open(admission, 100'000);
  const int64_t while_none_ends = Pause(admission);
  admission.Closed(lane, kNow);
  EXPECT_LE(Pause(admission), kStall);
  EXPECT_LT(while_none_ends, Pause(admission));
}

TEST(Admission, FibersThatOnlyWaitAndGoOnDoNotPutOffTheRest) {
  Admission admission(kSlice);
  const int lane = Open(admission, 20);
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  const int64_t due = admission.NextRelease(0, kNow);
  admission.Closed(lane, 0);
  admission.Opened(kLong, due - 1);
  EXPECT_EQ(admission.Release(0, due), lane);
}

TEST(Admission, ReleasesWhenItSaidItWould) {
  Admission admission(kSlice);
  const int lane = Open(admission, 5);
  EXPECT_EQ(admission.NextRelease(0, kNow), INT64_MAX);
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  const int64_t due = admission.NextRelease(0, kNow);
  EXPECT_EQ(admission.Release(0, due - 1), kNoLane);
  EXPECT_EQ(admission.Release(0, due), lane);
  EXPECT_EQ(admission.Release(0, due), kNoLane);
  EXPECT_EQ(admission.NextRelease(0, due), INT64_MAX);
}

TEST(Admission, AFiberThatEndsLetsAnotherStart) {
  Admission admission(kSlice);
  const int lane = Open(admission, kFreelyOpen + 1);
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  admission.Closed(lane, kNow);
  EXPECT_EQ(admission.Release(0, kNow), lane);
}

TEST(Admission, OtherKindsPass) {
  Admission admission(kSlice);
  const int lane = Open(admission, 10);
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  EXPECT_FALSE(admission.Admits(kLong, 0, kNow));
  EXPECT_TRUE(admission.Admits(kOther, 0, kNow));
  EXPECT_EQ(admission.Withhold(kOther, 0, kNow), kNoLane);
}

TEST(Admission, ANewJobDoesNotPassThoseWithheld) {
  Admission admission(kSlice);
  const int lane = Open(admission, 5);
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  EXPECT_FALSE(admission.Admits(kLong, 0, kNow + kStall));
  EXPECT_EQ(admission.Withhold(kLong, 0, kNow + kStall), lane);
}

TEST(Admission, ThePauseIsShortForAKindThatMostlyIs) {
  Admission admission(kSlice);
  for (int open = 0; open < 6; ++open) {
    Open(admission, 1);
    for (int i = 0; i < 100; ++i) admission.Withhold(kLong, 0, kNow + kStall);
  }
  EXPECT_LT(Pause(admission), kSlice);
  EXPECT_GT(PauseWithOpen(6), 100 * kSlice);
}

TEST(Admission, ButNotForABackgroundKind) {
  Admission admission(kSlice);
  for (int open = 0; open < 6; ++open) {
    Open(admission, 1);
    for (int i = 0; i < 100; ++i) admission.Withhold(kLong, 0, kNow + kStall);
  }
  ASSERT_NE(admission.Withhold(kLong, 0, kNow, /*background=*/true), kNoLane);
  EXPECT_GT(admission.NextRelease(0, kNow) - kNow, 10 * kSlice);
}

TEST(Admission, JobsThatFindNoThreadDoNotMakeAKindLookShort) {
  Admission admission(kSlice);
  Open(admission, 1);
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(admission.Withhold(kLong, 0, kNow), kNoLane);
    admission.NotStarted(kLong);
  }
  Open(admission, 5);
  EXPECT_EQ(Pause(admission), PauseWithOpen(6));
}

TEST(Admission, LanesTakeTurns) {
  Admission admission(kSlice);
  for (const Kind kind : {kLong, kOther}) {
    Open(admission, 5, kind);
    for (int i = 0; i < 3; ++i) admission.Withhold(kind, 0, kNow);
  }
  for (int i = 0, last = kNoLane; i < 6; ++i) {
    const int lane = admission.Release(0, kNow + kStall);
    EXPECT_NE(lane, kNoLane);
    EXPECT_NE(lane, last);
    last = lane;
  }
}

TEST(Admission, KindsBeyondTheLastLanePassUntilOneIsFree) {
  Admission admission(kSlice);
  int lane = kNoLane;
  for (int i = 0; i < Admission::kLanes; ++i) {
    lane = Open(admission, 1, kOther + i);
  }
  EXPECT_EQ(Open(admission, 10), kNoLane);
  EXPECT_EQ(Pause(admission), 0);
  admission.Closed(lane, kNow);
  EXPECT_EQ(Open(admission, 10), lane);
  EXPECT_GT(Pause(admission), 0);
}

TEST(Admission, IsUnusedOnceNothingIsOpenOrWithheld) {
  Admission admission(kSlice);
  EXPECT_TRUE(admission.Unused(0));
  const int lane = Open(admission, 5);
  EXPECT_FALSE(admission.Unused(0));
  ASSERT_EQ(admission.Withhold(kLong, 0, kNow), lane);
  for (int i = 0; i < 5; ++i) admission.Closed(lane, kNow);
  EXPECT_FALSE(admission.Unused(0));
  admission.Stolen(lane);
  EXPECT_TRUE(admission.Unused(0));
}

TEST(Admission, AKindThatBranchesPausesOnlyWhileJoinsWait) {
  Admission admission(kSlice);
  admission.Branched(kLong, kNow);
  EXPECT_EQ(Pause(admission, 0), 0);
  EXPECT_TRUE(admission.Unused(0));
  EXPECT_GT(Pause(admission, 2), 0);
  EXPECT_FALSE(admission.Unused(2));
  EXPECT_GT(Pause(admission, 8), 4 * Pause(admission, 2));
  EXPECT_TRUE(admission.Admits(kOther, 8, kNow));
}

TEST(Admission, TheBranchPauseDoesNotOverflow) {
  EXPECT_GT(kNow + BranchPause(1'000'000, 3600 * kStall), kNow);
}

TEST(Admission, ABackgroundJobWaitsUntilTheLastRunHasEndedOrCanBeJudged) {
  for (const int64_t slice : {kSlice, kStall}) {
    Admission admission(slice);
    EXPECT_LE(admission.background_due(), kNow);
    admission.BackgroundStarted(kNow);
    admission.BackgroundRunBegan(kNow);
    EXPECT_EQ(admission.background_due(), kNow + std::min(slice, kCalmPeriod));
    admission.NoBackgroundRunIsFresh();
    EXPECT_LE(admission.background_due(), kNow);
  }
}

TEST(Admission, BackgroundFibersThatKeepResumingDelayAJobButDoNotStarveIt) {
  Admission admission(kSlice);
  admission.BackgroundStarted(kNow);
  int64_t now = kNow;
  do {
    admission.BackgroundRunBegan(now);
    now += kSlice / 2;
  } while (now < admission.background_due() && now < kNow + kStall);
  EXPECT_GT(now, kNow + kLeastShare * kSlice);
  EXPECT_LT(now, kNow + kStall / 10);
}

TEST(Admission, WithheldBackgroundJobsLeaveOneByOne) {
  Admission admission(kSlice);
  const int lane = Open(admission, kFreelyOpen + 1);
  for (int i = 0; i < 3; ++i)
    ASSERT_EQ(admission.Withhold(kLong, 0, kNow, true), lane);
  const int64_t now = kNow + kStall;
  EXPECT_EQ(admission.Release(0, now), lane);
  EXPECT_EQ(admission.Release(0, now), kNoLane);
  EXPECT_EQ(admission.NextRelease(0, now), now + kSlice);
  admission.NoBackgroundRunIsFresh();
  EXPECT_EQ(admission.Release(0, now), lane);
}

TEST(Mistakes, DoNotMakeAKindOfShortJobsLookLong) {
  constexpr Kind kKind = 8;
  constexpr int64_t kSlice = 200'000;
  const auto admits_beside_ten = [&](bool corrected) {
    Admission admission(kSlice);
    for (int round = 0; round < 30; ++round) {
      admission.Closed(admission.Opened(kKind, 0), 0);
      for (int i = 0; i < 100; ++i) admission.Withhold(kKind, 0, 0);
    }
    for (int i = 0; i < 40; ++i) {
      const int lane = admission.Opened(kKind, 0);
      if (corrected) admission.Mistaken(lane);
      admission.Closed(lane, 0);
    }
    for (int i = 0; i < 10; ++i) admission.Opened(kKind, 0);
    return admission.Admits(kKind, 0, 10 * kSlice);
  };
  EXPECT_TRUE(admits_beside_ten(true));
  EXPECT_FALSE(admits_beside_ten(false));
}

}  // namespace
}  // namespace baton::internal
