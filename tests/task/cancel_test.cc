// Cancellation and deadlines through the fiber tree, NoCancel and OnCancel.

#include "baton/cancel.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <vector>

#include "baton/fiber.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

using Code = absl::StatusCode;

Code SleepUntilStopped() {
  EXPECT_FALSE(baton::SleepFor(kAges));
  return CancelStatus().code();
}

// Runs `body` in a fiber that is cancelled already.
void InCancelledFiber(absl::FunctionRef<void()> body) {
  const Fiber<> fiber = Spawn([&] {
    SleepUntilStopped();
    body();
  });
}

void AwaitWaiting(uint64_t fibers) {
  Await([&] { return GetStats().waiting == fibers; });
}

TEST(Deadlines, ConvertFromEveryKindOfTime) {
  using std::chrono::steady_clock;
  for (const Deadline hour :
       {Deadline(absl::Hours(1)), Deadline(std::chrono::minutes(60)),
        Deadline(std::chrono::duration<double>(3600)),
        Deadline(steady_clock::now() + std::chrono::hours(1))}) {
    EXPECT_LE(hour.Remaining(), absl::Hours(1));
    EXPECT_GT(hour.Remaining(), absl::Minutes(59));
    EXPECT_TRUE(hour < Deadline());
  }
}

TEST(Deadlines, Saturate) {
  using std::chrono::hours;
  using TimePoint = std::chrono::steady_clock::time_point;
  for (const Deadline never :
       {Deadline(), Deadline(absl::InfiniteDuration()), Deadline(hours::max()),
        Deadline(absl::Hours(24 * 365 * 300)), Deadline(TimePoint::max())}) {
    EXPECT_EQ(never.Remaining(), absl::InfiniteDuration());
  }
  for (const Deadline past :
       {Deadline(absl::ZeroDuration()), Deadline(-absl::InfiniteDuration()),
        Deadline(hours::min()), Deadline(TimePoint::min())}) {
    EXPECT_EQ(past.Remaining(), absl::ZeroDuration());
  }
}

ISOLATED_TEST(Cancellation, NeverTouchesAPlainThread) {
  const OnCancel callback([] { ADD_FAILURE(); });
  Scope scope(absl::ZeroDuration());
  scope.Cancel();
  EXPECT_FALSE(Cancelled());
  EXPECT_EQ(CancelStatus(), absl::OkStatus());
  EXPECT_TRUE(CurrentDeadline() == Deadline());
  const NoCancel shield;
  EXPECT_TRUE(baton::SleepFor(absl::Microseconds(10)));
}

ISOLATED_TEST(Cancellation, EndsAWaitAndEveryLaterOne) {
  Fiber<> fiber = Spawn([] {
    EXPECT_FALSE(Cancelled());
    EXPECT_EQ(SleepUntilStopped(), Code::kCancelled);
    EXPECT_TRUE(Cancelled());
    EXPECT_FALSE(baton::SleepFor(kAges));
    EXPECT_FALSE(baton::SleepFor(absl::ZeroDuration()));
  });
  AwaitWaiting(1);
  fiber.Cancel();
  fiber.Cancel();
  fiber.Join();
}

ISOLATED_TEST(Cancellation, BeforeTheStartStillRunsTheFiber) {
  StartInOrder();
  InFiber([] {
    Fiber<bool> child = Spawn([] { return !baton::SleepFor(kAges); });
    child.Cancel();
    EXPECT_TRUE(child.Join());
  });
}

ISOLATED_TEST(Cancellation, IsNeverLostInARaceWithTheWait) {
  InFiber([] {
    for (int i = 0; i < 1000; ++i) {
      Fiber<Code> child = Spawn(SleepUntilStopped);
      if (i % 2 == 0) Yield();
      if (i % 3 == 0) Burn(absl::Microseconds(i % 40));
      child.Cancel();
      ASSERT_EQ(child.Join(), Code::kCancelled);
    }
  });
}

int CountCancelledLeaves(int depth) {
  if (depth == 0) return SleepUntilStopped() == Code::kCancelled;
  Fiber<int> left = Spawn([=] { return CountCancelledLeaves(depth - 1); });
  Fiber<int> right = Spawn([=] { return CountCancelledLeaves(depth - 1); });
  return left.Join() + right.Join();
}

ISOLATED_TEST(Cancellation, ReachesEveryDescendant) {
  Fiber<int> root = Spawn([] { return CountCancelledLeaves(5); });
  AwaitWaiting(63);
  root.Cancel();
  EXPECT_EQ(root.Join(), 32);
}

ISOLATED_TEST(Cancellation, ReachesATreeThatIsStillGrowing) {
  for (int i = 0; i < 50; ++i) {
    Fiber<int> root = Spawn([] { return CountCancelledLeaves(4); });
    usleep(i * 5);
    root.Cancel();
    ASSERT_EQ(root.Join(), 16);
  }
}

ISOLATED_TEST(Cancellation, SparesParentAndSiblings) {
  InFiber([] {
    std::atomic<bool> done = false;
    Fiber<bool> sibling = Spawn([&] {
      while (!done) baton::SleepFor(absl::Microseconds(100));
      return Cancelled();
    });
    { const Fiber<Code> victim = Spawn(SleepUntilStopped); }
    done = true;
    EXPECT_FALSE(sibling.Join());
    EXPECT_FALSE(Cancelled());
  });
}

ISOLATED_TEST(Cancellation, IsInheritedByLaterChildrenAndDoesNotEndAJoin) {
  InCancelledFiber([] {
    EXPECT_TRUE(InFiber([] {
      usleep(2000);
      return Cancelled();
    }));
  });
}

ISOLATED_TEST(Cancellation, ReachesAFiberWhoseParentHasEnded) {
  Fiber<Code> root = Spawn([] {
    Fiber<Code> grandchild = InFiber([] { return Spawn(SleepUntilStopped); });
    return grandchild.Join();
  });
  Await([] { return GetStats().finished == 1; });
  root.Cancel();
  EXPECT_EQ(root.Join(), Code::kCancelled);
}

// Each link hands its child's handle on and ends, so the chain costs no threads
// and walking or freeing it recursively would overflow a stack.
void ExtendChain(int links, Fiber<>* handles, std::atomic<bool>* complete) {
  if (links == 0) {
    *complete = true;
    SleepUntilStopped();
    return;
  }
  *handles = Spawn([=] { ExtendChain(links - 1, handles + 1, complete); });
}

ISOLATED_TEST(Cancellation, WalksALongChainOnASmallStack) {
  Start({.stack_size = kSanitizer ? 0 : 64 * size_t{1024}});
  InFiber([] {
    constexpr int kLinks = 10000;
    std::vector<Fiber<>> handles(kLinks);
    std::atomic<bool> complete = false;
    ExtendChain(kLinks, handles.data(), &complete);
    while (!complete) baton::SleepFor(absl::Milliseconds(1));
    handles[0].Cancel();
    for (Fiber<>& handle : handles) handle.Join();
    EXPECT_FALSE(Cancelled());
  });
}

ISOLATED_TEST(Detached, EscapesItsAncestorsCancellationAndDeadline) {
  std::atomic<bool> parent_ended = false;
  const auto check = [&] {
    Await([&] { return parent_ended.load(); });
    EXPECT_FALSE(Cancelled());
    EXPECT_TRUE(CurrentDeadline() == Deadline());
  };
  Fiber<Code> parent = Spawn({.deadline = kAges}, [&] {
    Spawn([&] {
      Fiber<> grandchild = Spawn(check);
      check();
      grandchild.Join();
    }).Detach();
    return SleepUntilStopped();
  });
  AwaitWaiting(1);
  parent.Cancel();
  EXPECT_EQ(parent.Join(), Code::kCancelled);
  parent_ended = true;
  EXPECT_EQ(Shutdown(), absl::OkStatus());
}

ISOLATED_TEST(Detached, KeepsItsOwnDeadlineAndAnEarlierCancellation) {
  Code own = Code::kOk;
  Code earlier = Code::kOk;
  Spawn({.deadline = absl::Milliseconds(5)}, [&] {
    own = SleepUntilStopped();
  }).Detach();
  InCancelledFiber(
      [&] { Spawn([&] { earlier = SleepUntilStopped(); }).Detach(); });
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_EQ(own, Code::kDeadlineExceeded);
  EXPECT_EQ(earlier, Code::kCancelled);
}

ISOLATED_TEST(Expiry, EndsTheWaitsOfAllDescendantsAndIsNeverEarly) {
  const Deadline deadline = absl::Milliseconds(10);
  Spawn({.deadline = deadline}, [&] {
    EXPECT_EQ(InFiber([] { return InFiber(SleepUntilStopped); }),
              Code::kDeadlineExceeded);
    EXPECT_EQ(deadline.Remaining(), absl::ZeroDuration());
    EXPECT_TRUE(Cancelled());
  }).Join();
}

ISOLATED_TEST(Expiry, IsSeenByAFiberThatNeverWaits) {
  Start(kUnsliced);
  Spawn({.deadline = absl::Milliseconds(2)}, [] {
    while (!Cancelled()) {
    }
    EXPECT_EQ(CancelStatus().code(), Code::kDeadlineExceeded);
  }).Join();
}

ISOLATED_TEST(Expiry, ComesAtTheEarliestDeadlineOfTheAncestors) {
  const Deadline sooner = kAges;
  const Deadline middle = 2 * kAges;
  Spawn({.deadline = middle}, [&] {
    EXPECT_TRUE(InFiber(CurrentDeadline) == middle);
    EXPECT_TRUE(Spawn({.deadline = 3 * kAges}, CurrentDeadline).Join() ==
                middle);
    EXPECT_TRUE(Spawn({.deadline = sooner}, CurrentDeadline).Join() == sooner);
    EXPECT_EQ(
        Spawn({.deadline = absl::ZeroDuration()}, SleepUntilStopped).Join(),
        Code::kDeadlineExceeded);
    EXPECT_TRUE(baton::SleepFor(absl::Microseconds(10)));
  }).Join();
}

ISOLATED_TEST(Expiry, OrCancellationWhicheverCameFirstIsTheStatus) {
  std::atomic<bool> cancelled = false;
  Fiber<Code> expired = Spawn({.deadline = absl::ZeroDuration()}, [&] {
    Await([&] { return cancelled.load(); });
    return CancelStatus().code();
  });
  expired.Cancel();
  cancelled = true;
  EXPECT_EQ(expired.Join(), Code::kDeadlineExceeded);

  InCancelledFiber([] {
    Fiber<Code> child = Spawn({.deadline = absl::Milliseconds(1)}, [] {
      usleep(2000);
      return CancelStatus().code();
    });
    EXPECT_EQ(child.Join(), Code::kCancelled);
  });
}

ISOLATED_TEST(Shield, HidesCancellationUntilTheOutermostEnds) {
  InCancelledFiber([] {
    {
      const NoCancel outer;
      { const NoCancel inner; }
      EXPECT_EQ(CancelStatus(), absl::OkStatus());
      EXPECT_TRUE(baton::SleepFor(absl::Microseconds(100)));
      EXPECT_FALSE(InFiber(Cancelled));
      EXPECT_EQ(Scope().Join(), absl::OkStatus());
    }
    EXPECT_TRUE(Cancelled());
  });
}

ISOLATED_TEST(Shield, HidesTheDeadline) {
  Spawn({.deadline = absl::Milliseconds(1)}, [] {
    {
      const NoCancel shield;
      EXPECT_TRUE(CurrentDeadline() == Deadline());
      EXPECT_TRUE(baton::SleepFor(absl::Milliseconds(3)));
    }
    EXPECT_EQ(CancelStatus().code(), Code::kDeadlineExceeded);
  }).Join();
}

ISOLATED_TEST(Shield, KeepsACancellationThatArrivesMeanwhileForLater) {
  std::atomic<bool> shielded = false;
  std::atomic<bool> cancelled = false;
  Fiber<bool> fiber = Spawn([&] {
    {
      const NoCancel shield;
      shielded = true;
      while (!cancelled) EXPECT_TRUE(baton::SleepFor(absl::Milliseconds(2)));
    }
    return Cancelled();
  });
  Await([&] { return shielded.load(); });
  fiber.Cancel();
  cancelled = true;
  EXPECT_TRUE(fiber.Join());
}

ISOLATED_TEST(Callback, RunsOnceInsideCancelAlsoForDescendants) {
  std::atomic<int> calls = 0;
  const auto count = [&] {
    EXPECT_EQ(gettid(), getpid());
    ++calls;
  };
  std::atomic<bool> done = false;
  std::atomic<bool> registered = false;
  Fiber<> fiber = Spawn([&] {
    const OnCancel first(count);
    const OnCancel second(count);
    { const OnCancel gone(count); }
    InFiber([&] {
      const OnCancel third(count);
      registered = true;
      Await([&] { return done.load(); });
    });
  });
  Await([&] { return registered.load(); });
  fiber.Cancel();
  EXPECT_EQ(calls, 3);
  fiber.Cancel();
  done = true;
  fiber.Join();
  EXPECT_EQ(calls, 3);
}

ISOLATED_TEST(Callback, RunsInTheConstructorIfItIsTooLate) {
  const auto check = [] {
    bool called = false;
    const OnCancel callback([&] { called = true; });
    EXPECT_TRUE(called);
    const NoCancel shield;
    const OnCancel hidden([] { ADD_FAILURE(); });
  };
  InCancelledFiber(check);
  Spawn({.deadline = absl::ZeroDuration()}, check).Join();
}

ISOLATED_TEST(Callback, EndsAForeignCallAtTheDeadline) {
  sem_t foreign;
  sem_init(&foreign, 0, 0);
  Spawn({.deadline = absl::Milliseconds(10)}, [&] {
    const OnCancel abort([&] { sem_post(&foreign); });
    while (sem_wait(&foreign) != 0) {
    }
    EXPECT_TRUE(Cancelled());
  }).Join();
}

ISOLATED_TEST(Callback, ThatNeverRanIsDestroyedAndDoesNotHoldUpShutdown) {
  const auto token = std::make_shared<int>();
  Spawn({.deadline = kAges}, [&] {
    const OnCancel unused([token] { ADD_FAILURE(); });
  }).Join();
  EXPECT_EQ(token.use_count(), 1);
}

ISOLATED_TEST(Callback, IsWaitedForByTheDestructorAndMayUseBaton) {
  std::atomic<bool> entered = false;
  bool finished = false;
  std::atomic<bool> registered = false;
  Fiber<bool> fiber = Spawn([&] {
    {
      const OnCancel slow([&] {
        entered = true;
        finished =
            InFiber([] { return baton::SleepFor(absl::Milliseconds(5)); });
      });
      registered = true;
      Await([&] { return entered.load(); });
    }
    return finished;
  });
  Await([&] { return registered.load(); });
  fiber.Cancel();
  EXPECT_TRUE(fiber.Join());
}

ISOLATED_TEST(Callback, NeverRunsAfterItsGuardInARace) {
  for (int i = 0; i < 300; ++i) {
    const Deadline deadline =
        i % 2 == 0 ? Deadline() : Deadline(absl::Microseconds(i));
    const Fiber<> fiber = Spawn({.deadline = deadline}, [] {
      while (!Cancelled()) {
        int calls = 0;
        {
          const OnCancel callback([&] { ++calls; });
        }
        ASSERT_LE(calls, Cancelled() ? 1 : 0);
        calls = 2;
      }
    });
    usleep(i);
  }
}

TEST(Callback, ThatThrowsTerminates) {
  EXPECT_TRUE(Aborts(
      [] {
        InCancelledFiber([] {
          const OnCancel bad([] { throw std::runtime_error("in a callback"); });
        });
      },
      "in a callback"));
}

}  // namespace
}  // namespace baton::test
