// Fibers that do not return: pthread_exit, pthread_cancel, and exceptions that
// nobody catches.

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <system_error>

#include "baton/baton.h"
#include "gmock/gmock.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

void Exit() { pthread_exit(nullptr); }

template <class T>
void ExpectCutShort(Fiber<T> fiber) {
  try {
    fiber.Join();
    ADD_FAILURE() << "Join returned";
  } catch (const std::system_error& error) {
    EXPECT_EQ(error.code(), std::errc::operation_canceled);
    EXPECT_THAT(error.what(), testing::HasSubstr("pthread_exit"));
  }
}

ISOLATED_TEST(ThreadExit, TheFiberUnwindsAndItsJoinerIsTold) {
  const auto counted = std::make_shared<int>();
  FiberLocal<std::shared_ptr<int>> local;
  ExpectCutShort(Spawn([&, captured = counted] {
    *local = counted;
    static thread_local const std::shared_ptr<int> of_thread = captured;
    Exit();
    return 1;
  }));
  EXPECT_LE(counted.use_count(), 2);
  Await([&] { return counted.use_count() == 1; });
  InFiber([] { ExpectCutShort(Spawn(Exit)); });
}

ISOLATED_TEST(ThreadExit, ThreadsThatEndAreReplaced) {
  Start({.max_threads = 4});
  InFiber([] {
    for (int i = 0; i < 30; ++i) {
      Fiber<> first = Spawn(Exit);
      Fiber<int> sibling = Spawn([] { return 7; });
      Spawn(Exit).Detach();
      ExpectCutShort(std::move(first));
      EXPECT_EQ(sibling.Join(), 7);
    }
  });
  Await([] { return GetStats().threads <= 5; });
}

ISOLATED_TEST(ThreadExit, CancelEndsABlockedFiber) {
  if (kThreadSanitizer) GTEST_SKIP() << "it loses track of a cancelled thread";
  std::atomic<pthread_t> thread = 0;
  Fiber<> fiber = Spawn([&] {
    thread = pthread_self();
    for (;;) sleep(100);
  });
  Await([] { return GetStats().blocked == 1; });
  pthread_cancel(thread);
  ExpectCutShort(std::move(fiber));
}

ISOLATED_TEST(ThreadExit, APendingCancelDoesNotReachTheNextFiber) {
  StartInOrder();
  InFiber([] {
    Fiber<int> cancelled =
        Spawn([] { return pthread_cancel(pthread_self()) + 1; });
    Fiber<int> next = Spawn([] {
      pthread_testcancel();
      return 2;
    });
    EXPECT_EQ(cancelled.Join(), 1);
    EXPECT_EQ(next.Join(), 2);
  });
}

ISOLATED_TEST(ThreadExit, AScopeFails) {
  InFiber([] {
    Scope scope;
    scope.Spawn([] { baton::SleepFor(kAges); });
    scope.Spawn(Exit);
    scope.Spawn([] {});
    EXPECT_TRUE(absl::IsAborted(scope.Join()));
  });
  ExpectCutShort(Spawn([] {
    const pthread_t caller = pthread_self();
    ParallelFor(0, 1000, [&](size_t) {
      if (pthread_equal(pthread_self(), caller) != 0) Exit();
      baton::SleepFor(kAges);
    }).IgnoreError();
  }));
}

ISOLATED_TEST(ThreadExit, AnExecutorGoesOn) {
  Executor executor({.max_concurrency = 1});
  EXPECT_TRUE(executor.Schedule(Exit).ok());
  std::future<void> broken = executor.Submit(Exit);
  std::future<int> next = executor.Submit([] { return 7; });
  EXPECT_THROW(broken.get(), std::future_error);
  EXPECT_EQ(next.get(), 7);
}

constexpr int kAtThrowSite = 10;

void ThrowFromAFrame() {
  static int code = kAtThrowSite;
  struct Frame {
    ~Frame() { ++code; }
  } const frame;
  std::set_terminate([] { _exit(code); });
  throw std::runtime_error("bug");
}

TEST(ThrowSite, IsOnTheStackWhenNobodyCouldCatch) {
  EXPECT_EQ(RunChild([] {
              Executor().Schedule(ThrowFromAFrame).IgnoreError();
            }).exit_code,
            kAtThrowSite);
  EXPECT_EQ(RunChild([] {
              StartInOrder();
              InFiber([] {
                Spawn(ThrowFromAFrame).Detach();
                baton::SleepFor(kAges);
              });
            }).exit_code,
            kAtThrowSite);
}

}  // namespace
}  // namespace baton::test
