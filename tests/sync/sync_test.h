#ifndef BATON_TESTS_SYNC_SYNC_TEST_H_
#define BATON_TESTS_SYNC_SYNC_TEST_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

#define EXPECT_OK(status) EXPECT_EQ(status, absl::OkStatus())

namespace baton::test {

inline constexpr absl::Duration kPoll = absl::ZeroDuration();

// One fiber runs at a time, until it waits.
class InOrderTest : public RuntimeTest {
 protected:
  InOrderTest() : RuntimeTest(kUnsliced, &StartInOrder) {}
};

// From a fiber of an InOrderTest: spawns `fn` and runs it up to its first wait.
template <class F>
auto SpawnUntilItWaits(F fn) {
  bool started = false;
  auto fiber = Spawn([&started, fn = std::move(fn)]() mutable {
    started = true;
    return fn();
  });
  while (!started) Yield();
  return fiber;
}

// Runs `fn` in a fiber that is cancelled already.
template <class F>
auto InCancelledFiber(F fn) {
  auto fiber = Spawn([&fn] {
    baton::SleepFor(kAges);
    return fn();
  });
  fiber.Cancel();
  return fiber.Join();
}

}  // namespace baton::test

#endif  // BATON_TESTS_SYNC_SYNC_TEST_H_
