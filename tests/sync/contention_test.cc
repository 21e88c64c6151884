// Who gets a contended lock, and how many switches and threads that takes.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "baton/cond_var.h"
#include "baton/mutex.h"
#include "baton/notification.h"
#include "baton/scope.h"
#include "baton/semaphore.h"
#include "baton/stats.h"
#include "baton/wait_group.h"
#include "runtime/policy/pile_up.h"
#include "tests/sync/sync_test.h"

namespace baton::test {
namespace {

constexpr absl::Duration kPastPatience = absl::Milliseconds(2);

// A token is a flag under a Mutex and a CondVar.
enum class Way { kMutex, kWriter, kPermit, kToken };

class AnyLock {
 public:
  explicit AnyLock(Way way) : way_(way) {}

  void Take() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (way_ == Way::kMutex) return mutex_.lock();
    if (way_ == Way::kWriter) return shared_.lock();
    if (way_ == Way::kPermit) {
      EXPECT_OK(semaphore_.Acquire());
      return;
    }
    const MutexLock lock(mutex_);
    EXPECT_OK(returned_.Wait(mutex_, [&] { return !taken_; }));
    taken_ = true;
  }

  bool Try() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (way_ == Way::kPermit) return semaphore_.Acquire(kPoll).ok();
    return way_ == Way::kMutex ? mutex_.try_lock() : shared_.try_lock();
  }

  void Give() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (way_ == Way::kMutex) return mutex_.unlock();
    if (way_ == Way::kWriter) return shared_.unlock();
    if (way_ == Way::kPermit) return semaphore_.Release();
    const MutexLock lock(mutex_);
    taken_ = false;
    returned_.Signal();
  }

 private:
  const Way way_;
  Mutex mutex_;
  SharedMutex shared_;
  Semaphore semaphore_{1};
  CondVar returned_;
  bool taken_ = false;
};

void YieldUntilWaiting(uint64_t fibers) {
  while (GetStats().waiting != fibers) Yield();
}

class AnyLockTest : public InOrderTest,
                    public testing::WithParamInterface<Way> {
 protected:
  void Visit(char name) {
    lock_.Take();
    order_ += name;
    lock_.Give();
  }

  // Returns once the new fiber waits for the lock, which the caller holds.
  Fiber<> Queue(Priority priority, char name) {
    const uint64_t waiting = GetStats().waiting;
    Fiber<> fiber =
        Spawn({.priority = priority}, [this, name] { Visit(name); });
    YieldUntilWaiting(waiting + 1);
    return fiber;
  }

  // Has the only waiter lose to the caller, who then holds the lock for `time`
  // and lets go. The waiter is woken, but cannot run until the caller waits.
  void KeepWaiterOutFor(absl::Duration time) {
    lock_.Give();
    lock_.Take();
    YieldUntilWaiting(1);
    Burn(time);
    lock_.Give();
  }

  AnyLock lock_{GetParam()};
  std::string order_;
};

std::string NameOf(const testing::TestParamInfo<Way>& way) {
  constexpr const char* kNames[] = {"Mutex", "Writer", "Permit", "Token"};
  return kNames[static_cast<int>(way.param)];
}

class ThreeLocksTest : public AnyLockTest {};
INSTANTIATE_TEST_SUITE_P(, ThreeLocksTest,
                         testing::Values(Way::kMutex, Way::kWriter,
                                         Way::kPermit),
                         NameOf);
INSTANTIATE_TEST_SUITE_P(, AnyLockTest,
                         testing::Values(Way::kMutex, Way::kWriter,
                                         Way::kPermit, Way::kToken),
                         NameOf);

TEST_P(AnyLockTest, WaitersDoNotCostARunningFiberASwitchEachTime) {
  constexpr int kTurns = 2000;
  const uint64_t before = GetStats().handoffs;
  InFiber([&] {
    const auto take_turns = [&] {
      for (int i = 0; i < kTurns; ++i) {
        lock_.Take();
        lock_.Give();
      }
    };
    lock_.Take();
    Scope scope;
    for (int i = 0; i < 3; ++i) scope.Spawn(take_turns);
    YieldUntilWaiting(3);
    lock_.Give();
    take_turns();
    EXPECT_OK(scope.Join());
  });
  EXPECT_LT(GetStats().handoffs - before, kTurns / 10U);
}

TEST_P(AnyLockTest, AFloodOfTasksTakesFewThreads) {
  // Nothing hands a token to its waiter. If new tasks always took it first, the
  // pile would stall and be excused again and again, given time.
  const absl::Duration hold =
      absl::Microseconds(GetParam() == Way::kToken ? 2000 : 100);
  int open = 0;
  int most = 0;
  InFiber([&] {
    Scope scope;
    for (int i = 0; i < 1000; ++i) {
      scope.Spawn([&] {
        most = std::max(most, ++open);
        lock_.Take();
        baton::SleepFor(hold);
        lock_.Give();
        --open;
      });
    }
    EXPECT_OK(scope.Join());
  });
  EXPECT_GT(most, 2);
  EXPECT_LT(most, 100);
}

TEST_P(AnyLockTest, AWokenBackgroundWaiterDoesNotStandInForAHigherClass) {
  InFiber([&] {
    lock_.Take();
    Fiber<> low = Queue(Priority::kBackground, 'b');
    Notification go;
    Fiber<> normal = SpawnUntilItWaits([&] {
      EXPECT_OK(go.Wait());
      Visit('n');
    });
    lock_.Give();
    lock_.Take();
    go.Notify();
    Yield();
    lock_.Give();
    normal.Join();
    low.Join();
  });
  EXPECT_EQ(order_, "nb");
}

TEST_P(ThreeLocksTest, TheHighestClassGoesFirst) {
  InFiber([&] {
    lock_.Take();
    Fiber<> waiters[] = {
        Queue(Priority::kBackground, 'b'), Queue(Priority::kNormal, 'n'),
        Queue(Priority::kHigh, 'h'), Queue(Priority::kHigh, 'i')};
    lock_.Give();
    for (Fiber<>& waiter : waiters) waiter.Join();
  });
  // If this process stalls, the lower classes' patience runs out meanwhile.
  EXPECT_EQ(order_[0], 'h');
  EXPECT_EQ(order_.size(), 4U);
}

TEST_P(ThreeLocksTest, AReservationBindsItsOwnClass) {
  InFiber([&] {
    lock_.Take();
    const Fiber<> waiter = Queue(Priority::kNormal, 'n');
    KeepWaiterOutFor(kPastPatience);
    Burn(kPastPatience);
    EXPECT_FALSE(lock_.Try());
  });
  EXPECT_EQ(order_, "n");
}

TEST_P(ThreeLocksTest, AReservationDoesNotBindAHigherClass) {
  InFiber([&] {
    lock_.Take();
    const Fiber<> waiter = Queue(Priority::kBackground, 'b');
    KeepWaiterOutFor(kPastPatience);
    Burn(kPastPatience);
    ASSERT_TRUE(lock_.Try());
    EXPECT_EQ(order_, "");
    lock_.Give();
  });
  EXPECT_EQ(order_, "b");
}

TEST_P(ThreeLocksTest, AHigherClassOutwaitsALowerThatNeverRuns) {
  InFiber([&] {
    lock_.Take();
    const Fiber<> waiter = Queue(Priority::kBackground, 'b');
    std::atomic<int> step = 0;
    const std::jthread thread([&] {
      while (step == 0) std::this_thread::yield();
      Visit('t');
      step = 2;
    });
    KeepWaiterOutFor(10 * kPastPatience);
    for (step = 1; step != 2;) {
    }
  });
  EXPECT_EQ(order_, "tb");
}

TEST_P(ThreeLocksTest, ALowerClassIsServedThoughAHigherAlwaysWaits) {
  InFiber([&] {
    lock_.Take();
    const Fiber<> waiter = Queue(Priority::kBackground, 'b');
    Scope scope;
    for (int i = 0; i < 3; ++i) {
      scope.Spawn({.priority = Priority::kHigh}, [&] {
        for (bool served = false; !served;) {
          lock_.Take();
          served = !order_.empty();
          baton::SleepFor(absl::Microseconds(200));
          lock_.Give();
        }
      });
    }
    YieldUntilWaiting(4);
    lock_.Give();
    EXPECT_OK(scope.Join());
  });
  EXPECT_EQ(order_, "b");
}

using ContentionTest = InOrderTest;

TEST_F(ContentionTest, NeitherReadersNorWritersStarve) {
  const auto outlast = []<class Hog, class Other>() {
    SharedMutex mutex;
    std::atomic<bool> served = false;
    Scope scope;
    for (int i = 0; i < 3; ++i) {
      scope.Spawn([&] {
        for (;;) {
          const Hog lock(mutex);
          if (served) return;
          baton::SleepFor(absl::Microseconds(200));
        }
      });
    }
    YieldUntilWaiting(3);
    {
      const Other lock(mutex);
      served = true;
    }
    EXPECT_OK(scope.Join());
  };
  InFiber([&] {
    outlast.operator()<ReaderMutexLock, WriterMutexLock>();
    outlast.operator()<WriterMutexLock, ReaderMutexLock>();
  });
}

TEST_F(ContentionTest, SignalAlsoWakesTheHighestClass) {
  InFiber([] {
    Mutex mutex;
    CondVar changed;
    std::string order;
    Scope scope;
    for (const auto& [priority, name] : {std::pair{Priority::kBackground, 'b'},
                                         {Priority::kNormal, 'n'},
                                         {Priority::kHigh, 'h'}}) {
      const uint64_t waiting = GetStats().waiting;
      scope.Spawn({.priority = priority}, [&, name = name] {
        const MutexLock lock(mutex);
        if (changed.Wait(mutex).ok()) order += name;
      });
      YieldUntilWaiting(waiting + 1);
    }
    changed.Signal();
    scope.Cancel();
    scope.Join().IgnoreError();
    EXPECT_EQ(order, "hb");
  });
}

TEST_F(ContentionTest, APermitPassesOnFromAWaiterThatIsCancelled) {
  InFiber([] {
    Semaphore semaphore(0);
    const auto acquire = [&] { return semaphore.Acquire(); };
    auto first = SpawnUntilItWaits(acquire);
    auto second = SpawnUntilItWaits(acquire);
    semaphore.Release();
    EXPECT_OK(semaphore.Acquire(kPoll));
    first.Cancel();
    semaphore.Release();
    first.Join().ok() ? semaphore.Release() : void();
    EXPECT_OK(second.Join());
    EXPECT_FALSE(semaphore.TryAcquire());
  });
}

// Returns how many of `count` fibers had started when a job of another kind,
// queued behind them, ran. None leaves until all have come.
int StartedAheadOfAnotherKind(int count, Deadline deadline) {
  Semaphore gate(0);
  int started = 0;
  int ahead = 0;
  WaitGroup all(count + 1);
  Scope scope;
  for (int i = 0; i < count; ++i) {
    scope.Spawn([&] {
      ++started;
      all.Done();
      EXPECT_OK(gate.Acquire(deadline));
    });
  }
  scope.Spawn([&] {
    ahead = started;
    all.Done();
  });
  scope.Spawn([] {});  // The last one goes first.
  EXPECT_OK(all.Wait());
  gate.Release(count);
  EXPECT_OK(scope.Join());
  return ahead;
}

TEST_F(ContentionTest, APileThatNeverMovesDelaysOnlyItsKindAndNotForEver) {
  InFiber([] {
    // Makes the threads: a job can overtake those that wait for one.
    StartedAheadOfAnotherKind(45, kAges);
    EXPECT_GT(StartedAheadOfAnotherKind(40, kAges), 35);
    EXPECT_LT(StartedAheadOfAnotherKind(40, {}), 35);
  });
}

using internal::PileUp;

// How many join at once, if one job in `every` does.
int Fill(PileUp& pile, int every, int64_t now) {
  int joined = 0;
  for (int job = 1; pile.OpensAt() <= now; ++job) {
    pile.Started(now);
    if (job % every != 0) continue;
    pile.Joined(now);
    ++joined;
  }
  return joined;
}

TEST(PileUp, LetsOneInForEachThatLeaves) {
  PileUp pile;
  EXPECT_EQ(Fill(pile, 1, 1), PileUp::kSmallest);
  pile.Left(0);
  EXPECT_EQ(Fill(pile, 1, 1), 1);
}

TEST(PileUp, IsLargerIfFewJobsJoinIt) {
  PileUp some;
  EXPECT_EQ(Fill(some, 10, 1), 10 * PileUp::kSmallest);
  PileUp hardly_any;
  EXPECT_EQ(Fill(hardly_any, 1000, 1), PileUp::kLargest);
}

TEST(PileUp, IsNoLargerForJobsThatFindNoThread) {
  PileUp pile;
  for (int i = 0; i < 100; ++i) {
    pile.Started(1);
    pile.NotStarted();
  }
  pile.Joined(1);
  EXPECT_EQ(1 + Fill(pile, 1, 1), PileUp::kSmallest);
}

TEST(PileUp, GrowsWhileItStandsStillButNotWhileItMovesSlowly) {
  PileUp pile;
  int size = Fill(pile, 1, 1);
  while (pile.OpensAt() < internal::kStall) {
    size += Fill(pile, 1, pile.OpensAt());
  }
  EXPECT_GT(size, 200);
  EXPECT_LT(size, 500);

  constexpr int64_t kHold = 2 * PileUp::kShortestStall;
  pile.Left(internal::kStall);
  for (int64_t now = internal::kStall; now < 100 * kHold; now += kHold) {
    EXPECT_EQ(Fill(pile, 1, now), 1);
    pile.Left(size * kHold);
  }
}

}  // namespace
}  // namespace baton::test
