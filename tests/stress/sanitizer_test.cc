// The sanitizers stay useful in a program that uses baton: they are silent on
// correct code, and still find the program's own faults.

#include <atomic>
#include <memory>
#include <thread>

#include "baton/baton.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernel_shim/sanitizers.h"
#include "tests/support/child.h"

namespace baton {
namespace {

using testing::HasSubstr;

// Runs `first` and then `second`, in two fibers that nothing orders.
template <class F, class G>
void Unordered(F first, G second) {
  ASSERT_TRUE(Init({.slots = 2, .time_slice = absl::Hours(1)}).ok());
  std::atomic<int> step = 0;
  const auto await = [&](int value) {
    while (step.load(std::memory_order_relaxed) < value) {
      std::this_thread::yield();
    }
  };
  const auto take_turn = [&](int turn, auto action) {
    step.fetch_add(1, std::memory_order_relaxed);
    await(turn);
    action();
    step.fetch_add(1, std::memory_order_relaxed);
    await(4);
  };
  Scope scope;
  scope.Spawn([&] { take_turn(2, first); });
  scope.Spawn([&] { take_turn(3, second); });
  ASSERT_TRUE(scope.Join().ok());
}

// Plain memory passes through each kind of synchronisation in turn.
TEST(Sanitizers, CorrectProgramGetsNoReport) {
  const test::Outcome outcome = test::RunChild([] {
    int count = 0;
    Mutex mutex;
    const auto add = [&] {
      const MutexLock lock(mutex);
      ++count;
    };
    Unordered(add, add);
    Spawn([&] { ++count; }).Join();

    Channel<int*> channel(0);
    Notification done;
    Spawn([&] {
      ++*channel.Receive().value();
      done.Notify();
    }).Detach();
    ASSERT_TRUE(channel.Send(&count).ok());
    ASSERT_TRUE(done.Wait().ok());

    Executor in_order({.max_concurrency = 1});
    for (int i = 0; i < 100; ++i) {
      ASSERT_TRUE(in_order.Schedule([&] { ++count; }).ok());
    }
    ASSERT_TRUE(in_order.Drain().ok());
    EXPECT_EQ(count, 104);
    EXPECT_TRUE(Shutdown().ok());
  });
  EXPECT_EQ(outcome.exit_code, 0) << outcome;
  EXPECT_EQ(outcome.output, "");
}

TEST(Sanitizers, RaceBetweenFibersIsReported) {
  if (!kernel::kThreadSanitizer) GTEST_SKIP() << "needs --config=tsan";
  const test::Outcome outcome = test::RunChild([] {
    static volatile int shared;
    const auto write = [] { shared = shared + 1; };
    Unordered(write, write);
  });
  EXPECT_THAT(outcome.output, HasSubstr("ThreadSanitizer: data race"));
  EXPECT_THAT(outcome.output, HasSubstr("sanitizer_test.cc"));
}

TEST(Sanitizers, UseAfterFreeInAFiberIsReported) {
  if (!kernel::kAddressSanitizer) GTEST_SKIP() << "needs --config=asan";
  const test::Outcome outcome = test::RunChild([] {
    auto owner = std::make_unique<int>(1);
    int* volatile stale = owner.get();
    Unordered([&] { owner.reset(); }, [&] { *stale = 2; });
  });
  EXPECT_THAT(outcome.output, HasSubstr("heap-use-after-free"));
}

TEST(Sanitizers, OverflowOnAFibersStackIsReported) {
  if (!kernel::kAddressSanitizer) GTEST_SKIP() << "needs --config=asan";
  const test::Outcome outcome = test::RunChild([] {
    Spawn([] {
      char buffer[8] = {};
      char* volatile start = buffer;
      Yield();
      start[sizeof buffer] = 1;
    }).Join();
  });
  EXPECT_THAT(outcome.output, HasSubstr("stack-buffer-overflow"));
}

}  // namespace
}  // namespace baton
