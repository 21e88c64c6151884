#include "runtime/policy/order.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

using enum Source;

Choices Ready(std::initializer_list<Source> queues, int joins = 0,
              bool preempted = false) {
  Choices choices = {.normal = {.joins = joins}, .preempted = preempted};
  for (const Source queue : queues) choices.normal.Set(queue, true);
  return choices;
}

// Jobs of those classes are ready.
Choices Classes(bool high, bool normal, bool background) {
  Choices choices = {.background = background};
  choices.high.Set(kJobs, high);
  choices.normal.Set(kJobs, normal);
  return choices;
}

class OrderTest : public testing::Test {
 protected:
  // It has been idle until now.
  OrderTest() { order_.Next({}, now_); }

  // Chooses among the same `count` times. Each fiber runs for `length`.
  std::vector<Source> Choose(const Choices& choices, int count,
                             int64_t length) {
    std::vector<Source> chosen;
    for (; count > 0; --count, now_ += length) {
      chosen.push_back(order_.Next(choices, now_));
    }
    return chosen;
  }

  // The same, as a letter for each one's class.
  std::string ChooseClasses(const Choices& choices, int count,
                            int64_t length = kDefaultSlice) {
    std::string chosen;
    for (; count > 0; --count) {
      const bool background = Choose(choices, 1, length)[0] == kBackground;
      chosen += background ? 'b' : order_.high() ? 'h' : 'n';
    }
    return chosen;
  }

  Order order_{kDefaultSlice};
  int64_t now_ = 1000 * kStall;
};

TEST_F(OrderTest, AChainLastsOneSlice) {
  order_.StartChain(now_);
  EXPECT_TRUE(order_.ChainMayGoOn(now_ + kDefaultSlice - 1));
  EXPECT_FALSE(order_.ChainMayGoOn(now_ + kDefaultSlice));
}

TEST_F(OrderTest, AFiberFromAQueueStartsAChain) {
  now_ += 10 * kDefaultSlice;
  ASSERT_EQ(order_.Next(Ready({kJobs}), now_), kJobs);
  EXPECT_TRUE(order_.ChainMayGoOn(now_ + kDefaultSlice - 1));
}

TEST_F(OrderTest, ResumingAJoinDoesNotLengthenTheJoinsTurn) {
  ASSERT_EQ(order_.Next(Ready({kJobs}, 5), now_ + kDefaultSlice / 2),
            kNewestJoin);
  EXPECT_FALSE(order_.ChainMayGoOn(now_ + kDefaultSlice));
}

TEST_F(OrderTest, QueuesTakeTurnsAFiberEach) {
  const auto chosen = Choose(Ready({kWoken, kJobs, kWithheld}), 40, 1);
  for (auto from = chosen.begin(); from + 3 <= chosen.end(); ++from) {
    for (const Source queue : {kWoken, kJobs, kWithheld}) {
      EXPECT_EQ(std::count(from, from + 3, queue), 1);
    }
  }
}

TEST_F(OrderTest, EmptyQueuesArePassedOver) {
  for (const Source queue : {kWoken, kJobs, kWithheld}) {
    EXPECT_EQ(Choose(Ready({queue}), 3, 1), std::vector(3, queue));
  }
  EXPECT_EQ(order_.Next({}, now_), kNone);
}

TEST_F(OrderTest, JoinsResumeDepthFirst) {
  EXPECT_EQ(Choose(Ready({}, 8), 20, kDefaultSlice),
            std::vector(20, kNewestJoin));
}

TEST_F(OrderTest, TheOldestJoinIsNotStarvedButGoesSeldomerInADeepTree) {
  const auto oldest = [&](int joins) {
    return std::ranges::count(Choose(Ready({}, joins), 1000, kDefaultSlice),
                              kOldestJoin);
  };
  const auto shallow = oldest(3);
  const auto deep = oldest(20);
  EXPECT_GT(deep, 0);
  EXPECT_GT(shallow, 10 * deep);
}

TEST_F(OrderTest, JoinsAndQueuesTakeTurnsASliceEach) {
  const auto chosen = Choose(Ready({kJobs}, 30), 60, kDefaultSlice / 10);
  for (int i = 0; i < 60; ++i) {
    EXPECT_EQ(chosen[i], i / 10 % 2 == 0 ? kNewestJoin : kJobs) << i;
  }
}

TEST_F(OrderTest, OnlyAChoiceAheadOfJoinsIsOutOfTurn) {
  order_.Next(Ready({kJobs}), now_);
  EXPECT_FALSE(order_.out_of_turn());
  order_.Next(Ready({kJobs}, 3), now_);
  EXPECT_FALSE(order_.out_of_turn());
  ASSERT_EQ(order_.Next(Ready({kJobs}, 3), now_ + kDefaultSlice), kJobs);
  EXPECT_TRUE(order_.out_of_turn());
}

TEST_F(OrderTest, AJobThatOpensABranchEndsTheQueuesTurn) {
  ASSERT_EQ(order_.Next(Ready({kJobs}, 3), now_ + kDefaultSlice), kJobs);
  EXPECT_FALSE(order_.Deepened(Ready({}, 3)));
  EXPECT_TRUE(order_.Deepened(Ready({}, 4)));
  EXPECT_EQ(order_.Next(Ready({kJobs}, 4), now_ + kDefaultSlice + 1),
            kNewestJoin);
  EXPECT_FALSE(order_.Deepened(Ready({}, 5)));
}

TEST_F(OrderTest, PreemptedFibersGetAShareOfABusySlot) {
  for (const int joins : {0, 30}) {
    const auto share = std::ranges::count(
        Choose(Ready({kJobs}, joins, true), 100, kDefaultSlice), kPreempted);
    EXPECT_GE(share, 100 / (kShare + 1));
    EXPECT_LE(share, 100 / kShare);
  }
}

TEST_F(OrderTest, TheirShareIsOfTimeAndNotOfChoices) {
  EXPECT_EQ(Choose(Ready({kJobs}, 0, true), 100, kDefaultSlice / 100),
            std::vector(100, kJobs));
}

TEST_F(OrderTest, SpareTimeCountsTowardsTheirShare) {
  ASSERT_EQ(order_.Next(Ready({}, 0, true), now_), kNone);
  order_.ResumedOnSpareTime();
  EXPECT_EQ(order_.Next(Ready({kJobs}, 0, true), now_ + 100 * kDefaultSlice),
            kJobs);
}

TEST_F(OrderTest, AClassGoesBeforeThoseBelowIt) {
  EXPECT_EQ(ChooseClasses(Classes(true, true, true), 3), "hhh");
  EXPECT_EQ(ChooseClasses(Classes(false, true, true), 3), "nnn");
  EXPECT_EQ(ChooseClasses(Classes(false, false, true), 3), "bbb");
}

TEST_F(OrderTest, ALowerClassGetsASliceAfterWaitingForItsShare) {
  const auto twice = [](char higher, char lower) {
    const std::string once = std::string(kLeastShare, higher) + lower;
    return once + once;
  };
  constexpr int kCount = 2 * (kLeastShare + 1);
  EXPECT_EQ(ChooseClasses(Classes(true, true, false), kCount), twice('h', 'n'));
  EXPECT_EQ(ChooseClasses(Classes(true, false, true), kCount), twice('h', 'b'));
  EXPECT_EQ(ChooseClasses(Classes(false, true, true), kCount), twice('n', 'b'));
}

TEST_F(OrderTest, BothLowerClassesGetTheirShareOfTimeWhateverTheRunsLength) {
  for (const int runs_a_slice : {1, 4, 50}) {
    const int turn = 10 * runs_a_slice;
    const std::string chosen =
        ChooseClasses(Classes(true, true, true), turn * (kLeastShare + 2),
                      kDefaultSlice / runs_a_slice);
    for (const char lower : {'n', 'b'}) {
      EXPECT_NEAR(std::ranges::count(chosen, lower), turn, runs_a_slice)
          << lower;
    }
  }
}

TEST_F(OrderTest, AClassThatWasNotWaitingHasNoTurnSavedUp) {
  ChooseClasses(Classes(true, true, true), kLeastShare - 1);
  ChooseClasses(Classes(true, false, false), 100);
  EXPECT_EQ(ChooseClasses(Classes(true, true, true), kLeastShare),
            std::string(kLeastShare, 'h'));
}

TEST_F(OrderTest, ATurnBeginsWhenItIsTakenHoweverLate) {
  EXPECT_EQ(ChooseClasses(Classes(true, true, false), 1, kStall), "h");
  EXPECT_EQ(ChooseClasses(Classes(true, true, false), 3, kDefaultSlice / 2),
            "nnh");
}

TEST_F(OrderTest, NormalWorkHasATurnOnlyAheadOfHighWork) {
  ChooseClasses(Classes(false, true, false), 100);
  EXPECT_FALSE(order_.normal_has_turn());
  ChooseClasses(Classes(true, true, false), kLeastShare + 1);
  EXPECT_TRUE(order_.normal_has_turn());
}

TEST_F(OrderTest, AHighFiberThatYieldsGivesNormalWorkASlice) {
  order_.YieldToNormal(now_);
  EXPECT_EQ(ChooseClasses(Classes(true, true, false), 3, kDefaultSlice / 2),
            "nnh");
}

TEST_F(OrderTest, PreemptedFibersCountAsNormal) {
  Choices choices = Classes(true, false, false);
  choices.preempted = true;
  std::vector expected(kLeastShare, kJobs);
  expected.push_back(kPreempted);
  EXPECT_EQ(Choose(choices, kLeastShare + 1, kDefaultSlice), expected);
  EXPECT_EQ(order_.Next({.preempted = true, .background = true}, now_), kNone);
}

// Has `choices` stay ready, and returns what was chosen once that had gone on
// for a while. A fiber runs for the length of its class, high first.
std::set<std::pair<bool, Source>> ChosenInTheLongRun(
    const Choices& choices, const std::array<int64_t, 3>& lengths) {
  constexpr int kChoices = 3000;
  Order order(kDefaultSlice);
  std::set<std::pair<bool, Source>> chosen;
  int64_t now = kStall;
  for (int i = 0; i < kChoices; ++i) {
    Source source = order.Next(choices, now);
    if (source == kNone && choices.preempted) {
      order.ResumedOnSpareTime();
      source = kPreempted;
    }
    const bool high = source != kBackground && order.high();
    if (i > kChoices / 2) {
      chosen.emplace(high, source == kOldestJoin ? kNewestJoin : source);
    }
    now += lengths[high ? 0 : source == kBackground ? 2 : 1];
  }
  return chosen;
}

TEST(Order, StarvesNoSourceBesideAnyOthers) {
  constexpr std::pair<bool, Source> kSources[] = {
      {true, kWoken},       {true, kJobs},       {true, kNewestJoin},
      {false, kWoken},      {false, kJobs},      {false, kWithheld},
      {false, kNewestJoin}, {false, kPreempted}, {false, kBackground}};
  for (unsigned bits = 1; bits < 1U << std::size(kSources); ++bits) {
    Choices choices;
    std::set<std::pair<bool, Source>> ready;
    for (size_t i = 0; i < std::size(kSources); ++i) {
      if ((bits >> i & 1) == 0) continue;
      const auto [high, source] = *ready.insert(kSources[i]).first;
      ClassChoices& of_class = high ? choices.high : choices.normal;
      if (source < kNewestJoin) of_class.Set(source, true);
      if (source == kNewestJoin) of_class.joins = 2;
      if (source == kPreempted) choices.preempted = true;
      if (source == kBackground) choices.background = true;
    }
    for (int shape = 0; shape < 8; ++shape) {
      const auto length = [&](int bit) {
        return (shape & bit) != 0 ? 20 * kDefaultSlice : kDefaultSlice / 3;
      };
      ASSERT_EQ(ChosenInTheLongRun(choices, {length(1), length(2), length(4)}),
                ready)
          << "sources " << bits << ", lengths " << shape;
    }
  }
}

TEST_F(OrderTest, EachClassHasItsOwnTurnsOfJoinsAndQueues) {
  ASSERT_EQ(order_.Next(Ready({kJobs}, 3), now_ + kDefaultSlice), kJobs);
  Choices choices = Ready({kJobs}, 3);
  choices.high.Set(kJobs, true);
  ASSERT_EQ(order_.Next(choices, now_ + kDefaultSlice + 1), kJobs);
  EXPECT_FALSE(order_.out_of_turn());
  ASSERT_EQ(order_.Next(Ready({kJobs}, 3), now_ + kDefaultSlice + 2), kJobs);
  EXPECT_TRUE(order_.out_of_turn());
}

}  // namespace
}  // namespace baton::internal
