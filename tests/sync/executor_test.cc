// Executor, ParallelFor and FiberLocal.

#include "baton/executor.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "baton/cancel.h"
#include "baton/fiber_local.h"
#include "baton/notification.h"
#include "baton/parallel_for.h"
#include "baton/wait_group.h"
#include "tests/support/child.h"
#include "tests/sync/sync_test.h"

namespace baton::test {
namespace {

using ExecutorTest = RuntimeTest;
using ParallelForTest = RuntimeTest;
using FiberLocalTest = RuntimeTest;

// Calls `fn` when the last copy is destroyed.
std::shared_ptr<void> OnDestruction(std::function<void()> fn) {
  return {nullptr, [fn = std::move(fn)](void*) { fn(); }};
}

TEST_F(ExecutorTest, BlockedTasksCountTowardsTheLimit) {
  Executor executor({.max_concurrency = 3});
  std::atomic<int> started = 0;
  Notification go;
  for (int i = 0; i < 20; ++i) {
    EXPECT_OK(executor.Schedule([&] {
      ++started;
      EXPECT_OK(go.Wait());
    }));
  }
  Await([&] { return started >= 3; });
  EXPECT_TRUE(absl::IsDeadlineExceeded(executor.Drain(absl::Milliseconds(5))));
  EXPECT_EQ(started, 3);
  go.Notify();
  EXPECT_OK(executor.Drain());
  EXPECT_EQ(started, 20);
}

TEST_F(ExecutorTest, OneAtATimeRunsAndDestroysTasksInOrder) {
  std::vector<int> order;
  {
    Executor executor({.max_concurrency = 1});
    for (int i = 0; i < 2000; i += 2) {
      EXPECT_OK(executor.Schedule([&, i, last = OnDestruction([&, i] {
                                           order.push_back(i + 1);
                                         })] { order.push_back(i); }));
    }
  }
  std::vector<int> expected(2000);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

TEST_F(ExecutorTest, ARefusedTaskIsStillTheCallers) {
  Executor executor({.max_concurrency = 1, .max_queued = 2});
  Notification go;
  for (int i = 0; i < 3; ++i) {
    EXPECT_OK(executor.Schedule([&] { EXPECT_OK(go.Wait()); }));
  }
  auto task = [box = std::make_unique<int>(7)] { return *box; };
  // NOLINTBEGIN(bugprone-use-after-move)
  EXPECT_TRUE(absl::IsResourceExhausted(executor.Schedule(std::move(task))));
  EXPECT_THROW(executor.Submit(std::move(task)).get(), std::system_error);
  go.Notify();
  EXPECT_OK(executor.Drain());
  EXPECT_EQ(executor.Submit(std::move(task)).get(), 7);
  // NOLINTEND(bugprone-use-after-move)
}

TEST_F(ExecutorTest, ACopyThatThrowsGivesItsPlaceBack) {
  struct Fragile {
    Fragile() = default;
    Fragile(const Fragile&) { throw std::runtime_error("no copy"); }
    void operator()() const {}
  } fragile;
  Executor executor({.max_concurrency = 1, .max_queued = 1});
  for (int i = 0; i < 3; ++i) {
    EXPECT_THROW(executor.Schedule(fragile).IgnoreError(), std::runtime_error);
  }
  EXPECT_OK(executor.Schedule([] {}));
}

TEST_F(ExecutorTest, SubmitCarriesResultsAndExceptions) {
  Executor executor;
  int target = 0;
  executor.Submit([&] { target = 1; }).get();
  EXPECT_EQ(target, 1);
  EXPECT_EQ(&executor.Submit([&]() -> int& { return target; }).get(), &target);
  EXPECT_EQ(*executor.Submit([] { return std::make_unique<int>(2); }).get(), 2);
  EXPECT_THROW(executor.Submit([] { throw std::range_error("x"); }).get(),
               std::range_error);
}

TEST_F(ExecutorTest, DrainIncludesTasksScheduledMeanwhile) {
  Executor executor({.max_concurrency = 4});
  std::atomic<int> leaves = 0;
  std::function<void(int)> split = [&](int depth) {
    if (depth == 0) ++leaves;
    for (int i = 0; depth > 0 && i < 2; ++i) {
      EXPECT_OK(executor.Schedule([&, depth] { split(depth - 1); }));
    }
  };
  split(10);
  EXPECT_OK(executor.Drain());
  EXPECT_EQ(leaves, 1024);
}

TEST_F(ExecutorTest, CancelledTasksStillRun) {
  std::atomic<int> cancelled = 0;
  const auto task = [&] { cancelled += baton::SleepFor(kAges) ? 0 : 1; };
  Executor executor({.max_concurrency = 2});
  for (int i = 0; i < 5; ++i) EXPECT_OK(executor.Schedule(task));
  executor.Cancel();
  EXPECT_OK(executor.Schedule(task));
  EXPECT_OK(executor.Drain());
  EXPECT_EQ(cancelled, 6);
}

TEST_F(ExecutorTest, TasksAreRootsAndTheDestructorWaitsEvenIfCancelled) {
  bool slept = false;
  InCancelledFiber([&] {
    Executor executor;
    EXPECT_OK(executor.Schedule(
        [&] { slept = baton::SleepFor(absl::Milliseconds(2)); }));
    EXPECT_TRUE(absl::IsCancelled(executor.Drain()));
  });
  EXPECT_TRUE(slept);
}

TEST_F(ExecutorTest, DrainFromItsOwnTaskIsRefused) {
  Executor executor;
  EXPECT_TRUE(absl::IsFailedPrecondition(
      executor.Submit([&] { return executor.Drain(); }).get()));
}

TEST(ExecutorMisuse, IsNamed) {
  EXPECT_TRUE(Aborts([] { Executor({.max_concurrency = 0}).Cancel(); },
                     "max_concurrency"));
  EXPECT_TRUE(
      Aborts([] { Executor({.max_queued = -1}).Cancel(); }, "max_queued"));
  EXPECT_TRUE(Aborts(
      [] {
        auto* executor = new Executor;
        executor->Submit([=] { delete executor; }).get();
      },
      "destroyed by one of its own tasks"));
}

TEST_F(ParallelForTest, VisitsEachIndexOnce) {
  for (const size_t size : {0, 1, 2, 17, 100'000}) {
    for (const size_t begin : {size_t{0}, SIZE_MAX - size}) {
      std::vector<int> visits(size);
      EXPECT_OK(ParallelFor(begin, begin + size,
                            [&](size_t i) { ++visits.at(i - begin); }));
      EXPECT_EQ(visits, std::vector<int>(size, 1));
    }
  }
  EXPECT_OK(ParallelFor(5, 4, [](size_t) { ADD_FAILURE(); }));
}

TEST_F(ParallelForTest, Nests) {
  std::vector<int> visits(900);
  EXPECT_OK(InFiber([&] {
    return ParallelFor(0, 30, [&](size_t row) {
      return ParallelFor(0, 30, [&](size_t i) { ++visits[row * 30 + i]; });
    });
  }));
  EXPECT_EQ(visits, std::vector<int>(900, 1));
}

TEST_F(ParallelForTest, AnErrorOrAnExceptionStopsIt) {
  EXPECT_TRUE(absl::IsDataLoss(ParallelFor(0, SIZE_MAX, [](size_t i) {
    return i == 1000 ? absl::DataLossError("x") : absl::OkStatus();
  })));
  const auto throws = [](size_t i) {
    if (i == 1000) throw std::range_error("x");
  };
  EXPECT_THROW(ParallelFor(0, SIZE_MAX, throws).IgnoreError(),
               std::range_error);
  EXPECT_FALSE(Cancelled());
}

TEST_F(ParallelForTest, CancellationAndDeadlinesStopIt) {
  EXPECT_TRUE(absl::IsCancelled(InCancelledFiber(
      [] { return ParallelFor(0, 10, [](size_t) { ADD_FAILURE(); }); })));
  auto endless = Spawn({.deadline = absl::Milliseconds(2)}, [] {
    std::atomic<size_t> last;
    return ParallelFor(0, SIZE_MAX, [&](size_t i) { last = i; });
  });
  EXPECT_TRUE(absl::IsDeadlineExceeded(endless.Join()));
}

ISOLATED_TEST(ParallelForOnFourSlots, UsesAllAndAFailureEndsTheCallersWait) {
  Start({.slots = 4});
  const std::thread::id caller = std::this_thread::get_id();
  WaitGroup together(4);
  EXPECT_TRUE(absl::IsDataLoss(ParallelFor(0, 4, [&](size_t) {
    together.Done();
    together.Wait().IgnoreError();
    if (std::this_thread::get_id() != caller) return absl::DataLossError("x");
    EXPECT_FALSE(baton::SleepFor(kAges));
    return CancelStatus();
  })));
}

TEST_F(FiberLocalTest, EachFiberGetsAFreshValue) {
  FiberLocal<int> zero;
  FiberLocal<std::string> text("new");
  *zero = -1;
  Executor executor;
  for (int i = 1; i < 200; ++i) {
    EXPECT_OK(executor.Schedule([&, i] {
      EXPECT_EQ(*zero, 0);
      EXPECT_EQ(*text, "new");
      *zero = i;
      text->clear();
      if (i % 10 == 0) Yield();
      EXPECT_EQ(zero.Get(), i);
    }));
  }
  EXPECT_OK(executor.Drain());
  EXPECT_EQ(*zero, -1);
}

TEST_F(FiberLocalTest, ValuesGoNewestFirstBeforeTheJoin) {
  using Local = FiberLocal<std::shared_ptr<void>>;
  Local older;
  Local late;
  std::string order;
  const auto body = [&] {
    Local newer;  // Its value outlives it.
    *older = OnDestruction([&] {
      order += 'o';
      *late = OnDestruction([&] { order += 'l'; });
    });
    *newer = OnDestruction([&] { order += 'n'; });
  };
  InFiber(body);
  EXPECT_EQ(order, "nol");
  std::thread(body).join();
  EXPECT_EQ(order, "nolnol");
}

TEST_F(FiberLocalTest, ANewOneAtTheSameAddressStartsAfresh) {
  InFiber([] {
    std::optional<FiberLocal<int>> local;
    *local.emplace() = 5;
    EXPECT_EQ(*local.emplace(), 0);
  });
}

}  // namespace
}  // namespace baton::test
