// The rules of policy/overload.h, on a simulated queue with one server.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <random>
#include <utility>

#include "gtest/gtest.h"
#include "runtime/policy/overload.h"

namespace baton::internal {
namespace {

constexpr int64_t kMs = 1'000'000;
constexpr int64_t kTarget = 5 * kMs;
constexpr int64_t kInterval = kBurstTargets * kTarget;
constexpr int64_t kWork = 200'000;

enum class Door : uint8_t { kEntry, kExit };

struct Counts {
  int served = 0;
  int refused = 0;
  int64_t longest_wait = 0;  // Of those served.
};

// Each call returns what happened during it. A refusal costs nothing.
class Rules : public testing::TestWithParam<Door> {
 protected:
  // Poisson arrivals, at `load` times what can be served.
  Counts Offer(double load, int64_t duration) {
    std::exponential_distribution<double> gap(load / kWork);
    const int64_t end = now_ + duration;
    while ((now_ += static_cast<int64_t>(gap(random_))) < end) Arrive();
    now_ = end;
    return Idle(0);
  }

  Counts Burst(int count) {
    for (int i = 0; i < count; ++i) Arrive();
    return Idle(0);
  }

  Counts Idle(int64_t duration) {
    now_ += duration;
    Serve();
    return std::exchange(counts_, {});
  }

  void Stall(int64_t duration) { free_at_ = now_ + duration; }

  // From now on the newest work takes one turn in ten.
  void LetNewWorkOvertake() { overtakes_ = true; }

 private:
  void Arrive() {
    Serve();
    if (GetParam() == Door::kEntry) {
      if (entry_.Refuses(now_)) return static_cast<void>(++counts_.refused);
      entry_.NoteQueued(now_);
    }
    queue_.push_back(now_);
  }

  void Serve() {
    for (; !queue_.empty() && free_at_ <= now_; queue_.pop_front()) {
      if (overtakes_ && random_() % 10 == 0) {
        queue_.push_front(queue_.back());
        queue_.pop_back();
      }
      const int64_t start = free_at_ = std::max(free_at_, queue_.front());
      if (GetParam() == Door::kEntry) {
        entry_.NoteStarted(start);
      } else if (exit_.Refuses(queue_.front(), start)) {
        ++counts_.refused;
        continue;
      }
      ++counts_.served;
      counts_.longest_wait =
          std::max(counts_.longest_wait, start - queue_.front());
      free_at_ += kWork;
    }
  }

  EntryRule entry_{kTarget};
  ExitRule exit_{kTarget};
  std::mt19937_64 random_{1};
  std::deque<int64_t> queue_;
  int64_t now_ = kMs;
  int64_t free_at_ = 0;
  bool overtakes_ = false;
  Counts counts_;
};

TEST_P(Rules, NothingIsRefusedAtSeventyPercentEvenWithStalls) {
  for (int i = 0; i < 40; ++i) {
    const Counts counts = Offer(0.7, 500 * kMs);
    EXPECT_EQ(counts.refused, 0);
    EXPECT_GT(counts.longest_wait, i == 0 ? 0 : kTarget);
    Stall(20 * kMs);
  }
}

TEST_P(Rules, BurstsPassHoweverManyThereAre) {
  constexpr int kBurst = kInterval * 8 / 10 / kWork;
  for (int i = 0; i < 10; ++i) {
    Stall(2 * kTarget);  // So that even its first is late.
    EXPECT_EQ(Burst(kBurst).refused, 0);
    EXPECT_EQ(Idle(10 * kInterval).served, kBurst);
  }
}

TEST_P(Rules, OverloadKeepsWaitsNearTheTargetAndTheServerBusy) {
  for (const double load : {1.2, 2.0, 5.0, 50.0}) {
    SCOPED_TRACE(load);
    Offer(load, (load < 50 ? 3 : 15) * kInterval);
    const Counts steady = Offer(load, 1000 * kMs);
    EXPECT_LE(steady.longest_wait, kTarget + 2 * kWork);
    EXPECT_GE(steady.served, 1000 * kMs / kWork * 99 / 100);

    Offer(0.5, 20 * kMs);
    const Counts after = Offer(0.5, 2 * kInterval);
    EXPECT_EQ(after.refused, 0);
    EXPECT_LT(after.longest_wait, kTarget);
    // The next burst is judged afresh.
    EXPECT_EQ(Burst(100).refused + Idle(kInterval).refused, 0);
  }
}

TEST_P(Rules, WhatIsAcceptedAtTheOnsetWaitsAboutAnInterval) {
  Offer(0.5, kInterval);
  EXPECT_LT(Offer(5, 10 * kInterval).longest_wait, kInterval * 3 / 2);
}

TEST_P(Rules, WorkThatOvertakesDoesNotHideAnOverload) {
  LetNewWorkOvertake();
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(Offer(0.7, 500 * kMs).refused, 0);
    Stall(20 * kMs);
  }
  EXPECT_LT(Offer(2, 3 * kInterval).longest_wait, kInterval * 3 / 2);
  EXPECT_LT(Offer(2, 1000 * kMs).longest_wait, 2 * kTarget);
}

// As when a quota throttles the process.
TEST_P(Rules, ALongStallDoesNotEndShedding) {
  Offer(2, 3 * kInterval);
  Stall(kInterval * 3 / 2);
  Offer(2, kInterval * 3 / 2 + kTarget);  // An executor runs what it accepted.
  EXPECT_LT(Offer(2, 5 * kInterval).longest_wait, 2 * kTarget);
}

INSTANTIATE_TEST_SUITE_P(Overload, Rules,
                         testing::Values(Door::kEntry, Door::kExit));

// Nothing arrives while the whole process is paused, and a start may come
// first.
TEST(EntryRule, APauseNeitherEndsSheddingNorBeginsIt) {
  for (const bool shedding : {false, true}) {
    EntryRule rule(kTarget);
    int64_t now = 0;
    if (shedding) {
      rule.NoteQueued(now);
      ASSERT_TRUE(rule.Refuses(now += kInterval));
      rule.NoteStarted(now);
    }
    for (int i = 0; i < 2; ++i) rule.NoteQueued(now);
    rule.NoteStarted(now += 2 * kInterval);
    EXPECT_EQ(rule.Refuses(now), shedding);
  }
}

TEST(EntryRule, AQueueThatHasStoppedRefusesUntilItMoves) {
  EntryRule rule(kTarget);
  rule.NoteQueued(0);
  EXPECT_FALSE(rule.Refuses(2 * kTarget));
  EXPECT_TRUE(rule.Refuses(kInterval));
  rule.NoteStarted(2 * kInterval);
  EXPECT_FALSE(rule.Refuses(2 * kInterval));
}

TEST(EntryRule, AQueueCanStandWhileNothingArrives) {
  EntryRule rule(kTarget);
  for (int i = 0; i < 1000; ++i) rule.NoteQueued(0);
  for (int i = 1; i <= 200; ++i) rule.NoteStarted(i * kMs);
  EXPECT_NEAR(rule.ExpectedWait(200 * kMs), 800 * kMs, kMs);
  EXPECT_TRUE(rule.Refuses(200 * kMs));
}

}  // namespace
}  // namespace baton::internal
