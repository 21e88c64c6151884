#include "baton/scope.h"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

// In one process, so these also show that a runtime can follow another.
using Scopes = RuntimeTest;

void SpawnSleepers(Scope& scope, int count, std::atomic<int>& stopped) {
  for (int i = 0; i < count; ++i) {
    scope.Spawn([&stopped] { stopped += !baton::SleepFor(kAges); });
  }
}

TEST_F(Scopes, JoinWaitsForAllAndMayBeRepeated) {
  const auto body = [] {
    Scope scope;
    EXPECT_EQ(scope.Join(), absl::OkStatus());
    std::vector<int> runs(200);
    for (int round = 1; round <= 3; ++round) {
      for (int& count : runs) scope.Spawn([&count] { ++count; });
      EXPECT_EQ(scope.Join(), absl::OkStatus());
      EXPECT_EQ(runs, std::vector<int>(200, round));
    }
  };
  body();
  InFiber(body);
}

TEST_F(Scopes, JoinWaitsForCallablesToBeDestroyed) {
  bool destroyed = false;
  Scope scope;
  std::unique_ptr<bool, void (*)(bool*)> slow(&destroyed, [](bool* flag) {
    *flag = baton::SleepFor(absl::Milliseconds(2));
  });
  scope.Spawn([slow = std::move(slow)] {});
  EXPECT_EQ(scope.Join(), absl::OkStatus());
  EXPECT_TRUE(destroyed);
}

void Branch(Scope& scope, int depth, std::atomic<int>& leaves) {
  if (depth == 0) ++leaves;
  for (int i = 0; i < 2 && depth > 0; ++i) {
    scope.Spawn([&, depth] { Branch(scope, depth - 1, leaves); });
  }
}

TEST_F(Scopes, MembersAndThreadsMaySpawnDuringJoin) {
  std::atomic<int> leaves = 0;
  Scope scope;
  scope.Spawn([&] {
    std::thread other([&] { Branch(scope, 9, leaves); });
    Branch(scope, 9, leaves);
    other.join();
  });
  EXPECT_EQ(scope.Join(), absl::OkStatus());
  EXPECT_EQ(leaves, 1024);
}

TEST_F(Scopes, TheFirstFailureCancelsTheOthersButNotTheOwner) {
  InFiber([] {
    std::atomic<int> stopped = 0;
    Scope scope;
    SpawnSleepers(scope, 10, stopped);
    scope.Spawn([] {
      baton::SleepFor(kAges);
      return absl::InternalError("second");
    });
    scope.Spawn([] { return absl::OkStatus(); });
    scope.Spawn([] { return absl::NotFoundError("first"); });
    EXPECT_EQ(scope.Join(), absl::NotFoundError("first"));
    EXPECT_EQ(stopped, 10);
    EXPECT_FALSE(Cancelled());
  });
}

TEST_F(Scopes, AnExceptionCancelsTheOthersAndIsRethrownOnceAllHaveEnded) {
  std::atomic<int> stopped = 0;
  Scope scope;
  SpawnSleepers(scope, 10, stopped);
  scope.Spawn([] { throw std::out_of_range("member"); });
  EXPECT_THROW(scope.Join().IgnoreError(), std::out_of_range);
  EXPECT_EQ(stopped, 10);
}

TEST_F(Scopes, CancelReachesPresentAndFutureMembers) {
  std::atomic<int> stopped = 0;
  Scope scope;
  SpawnSleepers(scope, 5, stopped);
  scope.Spawn([&] { scope.Cancel(); });
  EXPECT_EQ(scope.Join().code(), absl::StatusCode::kCancelled);
  SpawnSleepers(scope, 5, stopped);
  EXPECT_EQ(scope.Join().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(stopped, 10);
}

TEST_F(Scopes, TheDestructorCancelsAndJoins) {
  std::atomic<int> stopped = 0;
  {
    Scope scope;
    SpawnSleepers(scope, 10, stopped);
  }
  EXPECT_EQ(stopped, 10);
}

TEST_F(Scopes, ADeadlineStopsTheMembers) {
  std::atomic<int> stopped = 0;
  const Deadline deadline = absl::Milliseconds(5);
  Scope scope(deadline);
  SpawnSleepers(scope, 10, stopped);
  scope.Spawn([&] { EXPECT_TRUE(CurrentDeadline() == deadline); });
  EXPECT_EQ(scope.Join().code(), absl::StatusCode::kDeadlineExceeded);
  EXPECT_EQ(stopped, 10);
  EXPECT_EQ(deadline.Remaining(), absl::ZeroDuration());
}

TEST_F(Scopes, AMembersOwnDeadlineStopsOnlyThatMember) {
  Scope scope;
  scope.Spawn({.name = "hasty", .deadline = absl::Milliseconds(1)},
              [] { EXPECT_FALSE(baton::SleepFor(kAges)); });
  scope.Spawn([] { EXPECT_TRUE(baton::SleepFor(absl::Milliseconds(5))); });
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

TEST_F(Scopes, CancellingTheOwnerReachesNestedScopesAndJoinSaysSo) {
  std::atomic<int> stopped = 0;
  Fiber<absl::Status> owner = Spawn([&] {
    Scope outer;
    outer.Spawn([&] {
      Scope inner;
      SpawnSleepers(inner, 5, stopped);
      EXPECT_EQ(inner.Join().code(), absl::StatusCode::kCancelled);
    });
    return outer.Join();
  });
  Await([] { return GetStats().waiting == 7; });
  owner.Cancel();
  EXPECT_EQ(owner.Join().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(stopped, 5);
}

TEST_F(Scopes, AMemberBelongsToTheScopeAndNotToWhoeverSpawnedIt) {
  Scope scope;
  Spawn({.deadline = absl::ZeroDuration()}, [&] {
    scope.Spawn([] { EXPECT_FALSE(Cancelled()); });
  }).Join();
  EXPECT_EQ(scope.Join(), absl::OkStatus());
}

TEST_F(Scopes, MayBeDestroyedAsSoonAsJoinReturns) {
  const auto body = [] {
    for (int i = 0; i < 500; ++i) {
      const auto scope = std::make_unique<Scope>();
      scope->Spawn([] {});
      scope->Spawn([] { return absl::AbortedError("last"); });
      ASSERT_EQ(scope->Join().code(), absl::StatusCode::kAborted);
    }
  };
  Fiber<> fiber = Spawn(body);
  body();
  fiber.Join();
}

TEST(ScopeMisuse, AnExceptionThatNobodyCollectsIsReported) {
  const std::string output = Isolated([] {
    Scope scope;
    scope.Spawn([] { throw std::runtime_error("disk on fire"); });
  });
  EXPECT_NE(output.find("disk on fire"), std::string::npos) << output;
}

TEST(ScopeMisuse, JoiningFromInside) {
  EXPECT_TRUE(Aborts(
      [] {
        Scope scope;
        scope.Spawn([&] { return InFiber([&] { return scope.Join(); }); });
        Shutdown().IgnoreError();
      },
      "Scope"));
}

}  // namespace
}  // namespace baton::test
