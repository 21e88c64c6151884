// The Fiber handle: results, exceptions, lifetimes and misuse.

#include "baton/fiber.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "baton/cancel.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

ISOLATED_TEST(Result, MayBeAValueAReferenceOrMoveOnly) {
  EXPECT_EQ(InFiber([] { return std::string(100, 'x'); }),
            std::string(100, 'x'));
  int target = 0;
  EXPECT_EQ(&InFiber([&]() -> int& { return target; }), &target);
  EXPECT_EQ(*InFiber([p = std::make_unique<int>(7)]() mutable {
    return std::move(p);
  }),
            7);
}

ISOLATED_TEST(Result, MayBeLargeOrOverAligned) {
  std::array<int, 4096> large;
  std::iota(large.begin(), large.end(), 0);
  EXPECT_TRUE(InFiber([large] { return large; }) == large);

  struct alignas(256) Aligned {
    uintptr_t operator()() const { return reinterpret_cast<uintptr_t>(this); }
  };
  std::vector<Fiber<uintptr_t>> fibers;
  for (int i = 0; i < 20; ++i) fibers.push_back(Spawn(Aligned()));
  for (auto& fiber : fibers) EXPECT_EQ(fiber.Join() % 256, 0);
}

ISOLATED_TEST(Result, OutlivesTheRuntime) {
  Fiber<int> fiber = Spawn([] { return 5; });
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_EQ(fiber.Join(), 5);
}

ISOLATED_TEST(Result, IsDestroyedIfNobodyTakesIt) {
  const auto token = std::make_shared<int>();
  {
    Fiber dropped = Spawn([&] { return token; });
  }
  EXPECT_EQ(token.use_count(), 1);
  Spawn([&] { return token; }).Detach();
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_EQ(token.use_count(), 1);
}

ISOLATED_TEST(Callable, IsDestroyedBeforeJoinReturnsAndMayWaitMeanwhile) {
  bool destroyed = false;
  std::shared_ptr<void> slow(nullptr, [&](void*) {
    baton::SleepFor(absl::Milliseconds(2));
    destroyed = InFiber([] { return true; });
  });
  InFiber([slow = std::move(slow)] {});
  EXPECT_TRUE(destroyed);
}

ISOLATED_TEST(Callable, WhoseCopyThrowsSpawnsNothing) {
  struct Uncopyable {
    Uncopyable() = default;
    Uncopyable(const Uncopyable&) { throw std::length_error("copy"); }
    void operator()() const {}
  } const callable;
  EXPECT_THROW(Spawn(callable).Join(), std::length_error);
  EXPECT_EQ(GetStats().spawned, 0);
}

ISOLATED_TEST(Handle, IsEmptyAfterJoinDetachOrMove) {
  Fiber<> fiber;
  EXPECT_FALSE(fiber.joinable());
  fiber.Cancel();
  fiber = Spawn([] {});
  EXPECT_TRUE(fiber.joinable());
  fiber.Join();
  EXPECT_FALSE(fiber.joinable());
  fiber = Spawn([] {});
  Fiber<> other = std::move(fiber);
  EXPECT_FALSE(fiber.joinable());  // NOLINT(bugprone-use-after-move)
  other.Detach();
  EXPECT_FALSE(other.joinable());
}

ISOLATED_TEST(Handle, CancelsAndJoinsWhenDestroyedOrAssignedTo) {
  int cancelled = 0;
  const auto sleeper = [&] { cancelled += !baton::SleepFor(kAges); };
  {
    Fiber<> fiber = Spawn(sleeper);
    fiber = Fiber<>();
    EXPECT_EQ(cancelled, 1);
    fiber = Spawn(sleeper);
  }
  EXPECT_EQ(cancelled, 2);
}

ISOLATED_TEST(Handle, MayBeJoinedByAnyFiberOrThread) {
  const auto slow = [] { return baton::SleepFor(absl::Milliseconds(2)); };
  Fiber<bool> orphan = InFiber([&] { return Spawn(slow); });
  EXPECT_TRUE(InFiber([&] { return orphan.Join(); }));
  orphan = InFiber([&] { return Spawn(slow); });
  std::thread([&] { EXPECT_TRUE(orphan.Join()); }).join();
}

ISOLATED_TEST(Handle, MayBeCancelledWhileAnotherJoins) {
  Fiber<bool> sleeper = Spawn([] { return baton::SleepFor(kAges); });
  Fiber<bool> joiner = Spawn([&] { return sleeper.Join(); });
  Await([] { return GetStats().waiting == 2; });
  sleeper.Cancel();
  EXPECT_FALSE(joiner.Join());
}

ISOLATED_TEST(Exception, CrossesEveryJoinWithItsType) {
  Fiber<int> outer = Spawn(
      [] { return InFiber([]() -> int { throw std::out_of_range("deep"); }); });
  try {
    outer.Join();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const std::out_of_range& error) {
    EXPECT_STREQ(error.what(), "deep");
  }
  EXPECT_FALSE(outer.joinable());
  EXPECT_THROW(InFiber([] { throw 7; }), int);
}

ISOLATED_TEST(Exception, DestroysTheCallableAndCancelsChildrenOnItsWay) {
  auto token = std::make_shared<int>();
  bool cancelled = false;
  EXPECT_THROW(InFiber([token, &cancelled] {
                 Fiber<> child =
                     Spawn([&] { cancelled = !baton::SleepFor(kAges); });
                 throw std::runtime_error("unwinding");
               }),
               std::runtime_error);
  EXPECT_TRUE(cancelled);
  EXPECT_EQ(token.use_count(), 1);
}

ISOLATED_TEST(Exception, BeingHandledStaysWithItsFiberAcrossWaits) {
  std::vector<Fiber<int>> fibers;
  for (int i = 0; i < 20; ++i) {
    fibers.push_back(Spawn([i] {
      try {
        try {
          throw int{i};
        } catch (int) {
          baton::SleepFor(absl::Microseconds(200));
          throw;
        }
      } catch (int caught) {
        return caught;
      }
    }));
  }
  for (int i = 0; i < 20; ++i) EXPECT_EQ(fibers[i].Join(), i);
}

TEST(Exception, ThatNobodyCollectsIsReported) {
  const std::string output = Isolated([] {
    Fiber<> dropped = Spawn([] { throw std::runtime_error("disk on fire"); });
  });
  EXPECT_NE(output.find("disk on fire"), std::string::npos) << output;
}

TEST(Exception, InADetachedFiberTerminates) {
  EXPECT_TRUE(Aborts(
      [] {
        std::atomic<bool> detached = false;
        Spawn([&] {
          Await([&] { return detached.load(); });
          throw std::runtime_error("after Detach");
        }).Detach();
        detached = true;
        Shutdown().IgnoreError();
      },
      "after Detach"));
  EXPECT_TRUE(Aborts(
      [] {
        Fiber<> fiber =
            Spawn([] { throw std::runtime_error("before Detach"); });
        Await([] { return GetStats().finished == 1; });
        fiber.Detach();
        Shutdown().IgnoreError();
      },
      "before Detach"));
}

TEST(Misuse, JoiningTwice) {
  EXPECT_TRUE(Aborts(
      [] {
        Fiber<> fiber = Spawn([] {});
        fiber.Join();
        fiber.Join();
      },
      "Join"));
}

TEST(Misuse, DetachingAnEmptyHandle) {
  EXPECT_TRUE(Aborts([] { Fiber<>().Detach(); }, "Detach"));
}

// Has a fiber call `misuse` on its own handle.
void UseOwnHandle(void (*misuse)(Fiber<>&)) {
  std::atomic<bool> stored = false;
  Fiber<> self;
  self = Spawn([&] {
    Await([&] { return stored.load(); });
    misuse(self);
  });
  stored = true;
  Shutdown().IgnoreError();
}

TEST(Misuse, AFiberJoiningItself) {
  EXPECT_TRUE(Aborts([] { UseOwnHandle([](Fiber<>& self) { self.Join(); }); },
                     "itself"));
  EXPECT_TRUE(Aborts(
      [] { UseOwnHandle([](Fiber<>& self) { self = Fiber<>(); }); }, "itself"));
}

}  // namespace
}  // namespace baton::test
