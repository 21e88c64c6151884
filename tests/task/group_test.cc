// Groups that have shards. Scope, Executor and Serve get those only under
// contention, so these tests use a group directly.

#include "runtime/task/group.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "baton/cancel.h"
#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/semaphore.h"
#include "baton/stats.h"
#include "runtime/observe/dump.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

class ShardedGroup {
 public:
  explicit ShardedGroup(uint32_t max_running = UINT32_MAX,
                        uint32_t max_held = 0, Deadline deadline = {})
      : group_(internal::NewGroup(internal::CurrentNode(),
                                  {.deadline = deadline,
                                   .one_class = true,
                                   .max_running = max_running,
                                   .max_held = max_held})) {
    group_->crossings = 1 << 20;
    internal::ShardIfContended(group_);
    EXPECT_NE(group_->shards, nullptr);
  }
  ~ShardedGroup() {
    Join();
    internal::ReleaseGroup(group_);
  }

  template <class F>
  bool Start(F fn) {
    if (!internal::Reserve(group_)) return false;
    internal::StartMember(group_, internal::MakeTask(std::move(fn)));
    return true;
  }
  void Join() {
    internal::WaitForGroup(
        group_, {.reason = internal::WaitReason::kJoin, .cancellable = false});
  }
  internal::Group* get() const { return group_; }

 private:
  internal::Group* const group_;
};

class GroupTest : public RuntimeTest {
 protected:
  GroupTest() : RuntimeTest({.slots = 4}) {}
};

constexpr int kFeeders = 6;
constexpr int kLimit = 40;

// Calls `feed` from several fibers and plain threads at once.
void FromEverywhere(const std::function<void()>& feed) {
  Scope fibers;
  std::vector<std::jthread> threads;
  for (int i = 0; i < kFeeders / 2; ++i) {
    fibers.Spawn(feed);
    threads.emplace_back(feed);
  }
  EXPECT_TRUE(fibers.Join().ok());
}

// Leaves spare places and unreaped members in the shards.
void Scatter(ShardedGroup& group) {
  std::atomic<int> left = 0;
  FromEverywhere([&] {
    for (int i = 0; i < 5; ++i) {
      ++left;
      if (!group.Start([&] { --left; })) --left;
    }
  });
  Await([&] { return left == 0; });
  Await([] { return GetStats().started == GetStats().finished; });
}

TEST_F(GroupTest, ExactlyTheOldestRunWhereverTheyCameFrom) {
  ShardedGroup group(kLimit);
  for (int round = 0; round < 5; ++round) {
    Scatter(group);
    std::atomic<int> started = 0;
    std::atomic<int> highest = 0;
    Semaphore leave(0);
    Semaphore turn(1);
    int next = 0;
    FromEverywhere([&] {
      for (int i = 0; i < 10; ++i) {
        EXPECT_TRUE(turn.Acquire().ok());
        group.Start([&, number = ++next] {
          int seen = highest;
          while (seen < number &&
                 !highest.compare_exchange_weak(seen, number)) {
          }
          ++started;
          EXPECT_TRUE(leave.Acquire().ok());
        });
        turn.Release();
      }
    });
    for (int admitted = kLimit; admitted <= next; ++admitted) {
      Await([&] { return started >= admitted; });
      EXPECT_EQ(highest, admitted);
      leave.Release();
    }
    leave.Release(kLimit);
    group.Join();
  }
}

TEST_F(GroupTest, ExactlyTheBoundIsAccepted) {
  constexpr int kHeld = 7;
  ShardedGroup group(kLimit, kHeld);
  for (int round = 0; round < 5; ++round) {
    Scatter(group);
    std::atomic<int> accepted = 0;
    Notification go;
    FromEverywhere([&] {
      if (internal::Reserve(group.get())) internal::Unreserve(group.get());
    });
    FromEverywhere([&] {
      while (group.Start([&] { go.Wait().IgnoreError(); })) ++accepted;
    });
    EXPECT_EQ(accepted, kLimit + kHeld);
    go.Notify();
    group.Join();
  }
}

ISOLATED_TEST(GroupOnOneSlot, ABoundIsExactWhileABacklogDrains) {
  StartInOrder();
  InFiber([] {
    constexpr int kHeld = 100;
    ShardedGroup group(kLimit, kHeld);
    int unfinished = 0;
    int left = 1000;
    Notification done;
    const std::function<void()> fill = [&] {
      for (; left > 0 && group.Start([&] {
             fill();
             if (--unfinished == 0) done.Notify();
           });
           --left) {
        ++unfinished;
      }
      EXPECT_TRUE(left == 0 || unfinished == kLimit + kHeld) << unfinished;
    };
    fill();
    EXPECT_TRUE(done.Wait().ok());
  });
}

TEST_F(GroupTest, NothingIsLostAsPlacesRunOutAndJoinsComeAndGo) {
  for (const uint32_t max_held : {0, 20}) {
    ShardedGroup group(kLimit, max_held);
    std::atomic<int> accepted = 0;
    std::atomic<int> running = 0;
    std::atomic<int> ran = 0;
    FromEverywhere([&] {
      for (int i = 0; i < 2000; ++i) {
        accepted += group.Start([&, i] {
          EXPECT_LE(++running, kLimit);
          if (i % 64 == 0) Yield();
          --running;
          ++ran;
        });
        if (i % 8 == 0) Yield();
        if (i % 500 != 0) continue;
        const int before = accepted;
        group.Join();
        EXPECT_GE(ran, before);
      }
    });
    group.Join();
    EXPECT_EQ(ran, accepted);
  }
}

// Places are passed on in batches while the tiny members run.
TEST_F(GroupTest, EveryPlaceOutlastsABacklog) {
  ShardedGroup group(kLimit);
  for (int round = 0; round < 5; ++round) {
    Notification begin;
    Notification go;
    std::atomic<int> stuck = 0;
    for (int i = 0; i < kLimit; ++i) {
      group.Start([&] { begin.Wait().IgnoreError(); });
    }
    for (int i = 0; i < 2 * kLimit; ++i) {
      for (int tiny = 0; tiny < 20 * round; ++tiny) group.Start([] {});
      group.Start([&] {
        ++stuck;
        go.Wait().IgnoreError();
      });
    }
    begin.Notify();
    Await([&] { return stuck >= kLimit; });
    EXPECT_EQ(stuck, kLimit);
    go.Notify();
    group.Join();
  }
}

// Members that were stolen end without their shard's lock, but for the last.
TEST_F(GroupTest, AJoinEndsWhateverNumberOfMembersWasStolen) {
  InFiber([] {
    ShardedGroup group;
    for (int members = 1; members <= 300; ++members) {
      std::atomic<int> ran = 0;
      for (int i = 0; i < members; ++i) group.Start([&] { ++ran; });
      group.Join();
      EXPECT_EQ(ran, members);
    }
  });
}

TEST_F(GroupTest, ItIsIdleWithoutAJoinOnceItsMembersHaveEnded) {
  ShardedGroup group;
  Scatter(group);
  EXPECT_TRUE(internal::IsIdle(group.get()));
}

TEST_F(GroupTest, CancellationReachesEveryShard) {
  std::atomic<int> cancelled = 0;
  std::atomic<int> started = 0;
  Fiber<> owner = Spawn([&] {
    ShardedGroup group;
    const auto sleep = [&] {
      ++started;
      EXPECT_TRUE(internal::RunsInside(group.get()));
      cancelled += !InFiber([] { return baton::SleepFor(kAges); });
    };
    FromEverywhere([&] { group.Start(sleep); });
    ++started;
    baton::SleepFor(kAges);
    group.Start(sleep);
    group.Join();
  });
  Await([&] { return started == kFeeders + 1; });
  owner.Cancel();
  owner.Join();
  EXPECT_EQ(cancelled, kFeeders + 1);
}

TEST_F(GroupTest, AMembersChildMayOutliveTheGroup) {
  std::vector<Fiber<bool>> children(100);
  Notification go;
  InFiber([&] {
    ShardedGroup group(UINT32_MAX, 0, kAges);
    for (Fiber<bool>& child : children) {
      group.Start([&] {
        child = Spawn(
            [&] { return go.Wait().ok() && CurrentDeadline() != Deadline(); });
      });
    }
  });
  go.Notify();
  for (Fiber<bool>& child : children) EXPECT_TRUE(child.Join());
}

TEST_F(GroupTest, ADumpShowsNeitherShardsNorEndedMembers) {
  ShardedGroup group;
  Scatter(group);
  Notification go;
  std::atomic<int> started = 0;
  FromEverywhere([&] {
    group.Start([&] {
      ++started;
      go.Wait().IgnoreError();
    });
  });
  Await([&] { return started == kFeeders; });
  internal::ProcessMemory memory(getpid());
  std::vector<size_t> depths;
  for (const internal::DumpEntry& entry :
       internal::ReadDump(internal::baton_layout, memory).entries) {
    depths.push_back(entry.depth);
  }
  std::vector<size_t> expected(1 + kFeeders, 1);
  expected[0] = 0;
  if (memory.error() == 0) {
    EXPECT_EQ(depths, expected);
  }
  go.Notify();
  group.Join();
}

ISOLATED_TEST(GroupOnOneSlot, AJoinRunsMembersDepthFirst) {
  StartInOrder();
  int open = 0;
  int peak = 0;
  const std::function<void(int)> descend = [&](int depth) {
    peak = std::max(peak, ++open);
    ShardedGroup group;
    for (int i = 0; depth > 0 && i < 4; ++i) {
      group.Start([&, depth] { descend(depth - 1); });
    }
    group.Join();
    --open;
  };
  InFiber([&] { descend(4); });
  EXPECT_EQ(peak, 5);
}

ISOLATED_TEST(GroupOnOneSlot, ABacklogIsAdmittedInOrderAndInBatches) {
  // A ring that is bound to a CPU sends pushes from elsewhere to the inbox.
  Options options = kUnsliced;
  options.pinning = Pinning::kOff;
  StartInOrder(options);
  InFiber([] {
    constexpr int kMembers = 2000;
    ShardedGroup group(kLimit);
    std::vector<int> order;
    std::set<uint32_t> held_counts;
    Notification done;
    for (int i = 0; i < kMembers; ++i) {
      group.Start([&, i] {
        if (i >= kLimit) order.push_back(i);
        held_counts.insert(group.get()->gate->held.size());
        if (i == kMembers - 1) done.Notify();
      });
    }
    EXPECT_TRUE(done.Wait().ok());
    EXPECT_EQ(order.size(), kMembers - kLimit);
    EXPECT_TRUE(std::ranges::is_sorted(order));
    EXPECT_LT(held_counts.size(), kMembers / 10);
  });
}

}  // namespace
}  // namespace baton::test
