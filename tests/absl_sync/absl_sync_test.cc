#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "baton/baton.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"

// Abseil has deprecated the only spellings that its older releases have.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace baton::test {
namespace {

// Without the hooks the fiber would count as running or as blocked.
void ExpectToPark(absl::FunctionRef<void()> wait,
                  absl::FunctionRef<void()> end) {
  const uint64_t retakes = GetStats().retakes;
  Fiber<> waiter = Spawn(wait);
  Await([] { return GetStats().waiting + GetStats().blocked != 0; });
  EXPECT_EQ(GetStats().waiting, 1U);
  EXPECT_EQ(GetStats().retakes, retakes);
  waiter.Cancel();  // Which Abseil's waits know nothing of.
  EXPECT_EQ(GetStats().waiting, 1U);
  end();
  waiter.Join();
}

ISOLATED_TEST(AbslSync, EachWaitParksItsFiber) {
  StartInOrder();
  absl::Mutex mutex;
  auto held = std::make_unique<absl::MutexLock>(&mutex);
  ExpectToPark([&] { const absl::MutexLock lock(&mutex); },
               [&] { held.reset(); });

  absl::CondVar changed;
  ExpectToPark(
      [&] {
        const absl::MutexLock lock(&mutex);
        EXPECT_FALSE(changed.WaitWithTimeout(&mutex, kAges));
      },
      [&] { changed.Signal(); });

  absl::Notification event;
  ExpectToPark([&] { event.WaitForNotification(); }, [&] { event.Notify(); });
}

ISOLATED_TEST(AbslSync, TimeoutsEndNoSoonerThanTheySay) {
  const auto wait = [] {
    const absl::Notification never;
    const auto start = std::chrono::steady_clock::now();
    EXPECT_FALSE(never.WaitForNotificationWithTimeout(absl::Milliseconds(3)));
    EXPECT_GT(std::chrono::steady_clock::now() - start,
              std::chrono::milliseconds(2));
    EXPECT_FALSE(never.WaitForNotificationWithDeadline(absl::InfinitePast()));
  };
  wait();
  EXPECT_EQ(GetStats().slots, 0U) << "a plain thread started the runtime";
  InFiber(wait);
}

// Posts come before, during and after waits and their timeouts. Some members of
// the ring park, some sleep in the kernel, and some change between the two.
ISOLATED_TEST(AbslSync, NoPostIsLostInARingOfFibersAndThreads) {
  constexpr int kSize = 6;
  constexpr int kLaps = 500;
  absl::Mutex mutex;
  std::array<absl::CondVar, kSize> turns;
  int passes = 0;
  const auto pass = [&](int member, bool impatient) {
    const absl::MutexLock lock(&mutex);
    while (passes % kSize != member) {
      turns[member].WaitWithTimeout(&mutex, impatient
                                                ? absl::Microseconds(20)
                                                : absl::InfiniteDuration());
    }
    turns[++passes % kSize].Signal();
  };
  const auto run = [&](int member) {
    for (int lap = 0; lap < kLaps; ++lap) {
      if (member == 3 && lap % 2 == 0) {
        const BlockingRegion region;
        pass(member, false);
      } else {
        pass(member, lap % 3 == 0);
      }
    }
  };
  {
    const std::jthread first(run, 0);
    const std::jthread second(run, 1);
    Scope scope;
    for (int i = 2; i < kSize; ++i) scope.Spawn([&, i] { run(i); });
    EXPECT_TRUE(scope.Join().ok());
  }
  EXPECT_EQ(passes, kSize * kLaps);
}

ISOLATED_TEST(AbslSync, TheChildOfAFibersForkSleepsAsAThread) {
  absl::Notification event;
  Fiber<> waiter = Spawn([&] { event.WaitForNotification(); });
  Await([] { return GetStats().waiting == 1; });
  const pid_t child = InFiber([&] {
    const pid_t pid = fork();
    if (pid != 0) return pid;
    event.Notify();  // For a fiber that is not in this process.
    const absl::Notification never;
    _exit(never.WaitForNotificationWithTimeout(absl::Milliseconds(1)) ? 1 : 0);
  });
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  event.Notify();
  waiter.Join();
}

}  // namespace
}  // namespace baton::test
