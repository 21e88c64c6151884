#include "runtime/policy/seating.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/policy/params.h"
#include "tests/policy/machines.h"

namespace baton::internal {
namespace {

std::vector<int> Slots(const Seat::Ranges& ranges) {
  std::vector<int> slots;
  for (const auto [begin, end] : ranges) {
    for (int slot = begin; slot < end; ++slot) slots.push_back(slot);
  }
  return slots;
}

enum Distance { kSameCore, kSameCache, kSameNode, kFar };

class Seating : public testing::TestWithParam<Machine> {
 protected:
  // Calls `check(seats, slot)` for each slot of several tables.
  template <class Check>
  void ForEachSeat(Check check) {
    for (const int slots :
         {1, count_ / 3 + 1, count_ - 1, count_, count_ + 5}) {
      const std::vector<Seat> seats = SeatSlots(cpus_, slots, 41);
      ASSERT_EQ(std::ssize(seats), slots);
      for (int slot = 0; slot < slots; ++slot) check(seats, slot);
    }
  }

  Distance Between(const Seat& one, const Seat& other) const {
    const Cpu& a = cpus_[one.cpu];
    const Cpu& b = cpus_[other.cpu];
    if (a.node != b.node) return kFar;
    if (a.cache != b.cache) return kSameNode;
    return a.core != b.core ? kSameCache : kSameCore;
  }

  // The different values of `part` among the slots' CPUs.
  std::set<int> Used(int slots, unsigned offset, int Cpu::*part) const {
    std::set<int> used;
    for (const Seat& seat : SeatSlots(cpus_, slots, offset)) {
      used.insert(cpus_[seat.cpu].*part);
    }
    return used;
  }

  const std::vector<Cpu> cpus_ = GetParam().Cpus();
  const int count_ = static_cast<int>(cpus_.size());
};

INSTANTIATE_TEST_SUITE_P(Machines, Seating,
                         testing::Values(kSmallGuest, kTwoXeons,
                                         kTwoXeonsWithSubNuma, kTwoEpycs,
                                         kGraviton));

TEST_P(Seating, EachCoreAndThenEachCpuGetsASlotBeforeAnyGetsASecond) {
  for (int slots = 1; slots <= count_ + 5; ++slots) {
    EXPECT_EQ(std::ssize(Used(slots, 41, &Cpu::core)),
              std::min(slots, GetParam().cores));
    EXPECT_EQ(std::ssize(Used(slots, 41, &Cpu::number)),
              std::min(slots, count_));
  }
}

TEST_P(Seating, ProcessesWithDifferentOffsetsSpreadOut) {
  std::set<int> used;
  for (int offset = 0; offset < GetParam().cores; ++offset) {
    used.merge(Used(1, offset, &Cpu::core));
  }
  EXPECT_EQ(std::ssize(used), GetParam().cores);
}

TEST_P(Seating, EachListHasEveryOtherSlotOnce) {
  ForEachSeat([](const std::vector<Seat>& seats, int slot) {
    std::vector<int> all(seats.size());
    std::iota(all.begin(), all.end(), 0);
    for (const auto& ranges : {seats[slot].steal_from, seats[slot].wake}) {
      std::vector<int> listed = Slots(ranges);
      listed.push_back(slot);
      std::sort(listed.begin(), listed.end());
      EXPECT_EQ(listed, all);
    }
  });
}

TEST_P(Seating, StealsNearestFirst) {
  ForEachSeat([&](const std::vector<Seat>& seats, int slot) {
    EXPECT_TRUE(std::ranges::is_sorted(
        Slots(seats[slot].steal_from), {},
        [&](int other) { return Between(seats[slot], seats[other]); }));
  });
}

TEST_P(Seating, WakesAnotherCoreOfTheCacheBeforeASibling) {
  ForEachSeat([&](const std::vector<Seat>& seats, int slot) {
    EXPECT_TRUE(
        std::ranges::is_sorted(Slots(seats[slot].wake), {}, [&](int other) {
          const Distance distance = Between(seats[slot], seats[other]);
          return distance == kSameCache ? -1 : int{distance};
        }));
  });
}

TEST(SeatSlots, KeepsToTheCpusThatItIsGiven) {
  const std::vector<Cpu> all = kTwoXeons.Cpus();
  std::set<int> used;
  for (const Seat& seat : SeatSlots({all[95], all[48], all[0]}, 3, 7)) {
    used.insert(seat.cpu);
  }
  EXPECT_EQ(used, (std::set{0, 48, 95}));
}

TEST(SlotsFor, FollowsTheMaskAndTheQuotaRoundedUp) {
  EXPECT_EQ(SlotsFor(64, std::nullopt), 64);
  EXPECT_EQ(SlotsFor(64, 4.0), 4);
  EXPECT_EQ(SlotsFor(64, 4.1), 5);
  EXPECT_EQ(SlotsFor(64, 0.01), 1);
  EXPECT_EQ(SlotsFor(64, 1e18), 64);
}

TEST(IsCrowded, TakesBothForeignWorkAndABusyCpu) {
  EXPECT_TRUE(IsCrowded(false, 1, 1));
  EXPECT_FALSE(IsCrowded(true, 0, 1));
  EXPECT_FALSE(IsCrowded(true, 12, 0.1));
}

TEST(IsCrowded, DoesNotFlapAroundTheThreshold) {
  EXPECT_FALSE(IsCrowded(false, 0.9 * kCrowded, 1));
  EXPECT_TRUE(IsCrowded(true, 0.9 * kCrowded, 1));
}

}  // namespace
}  // namespace baton::internal
