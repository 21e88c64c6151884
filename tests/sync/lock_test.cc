#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

#include "baton/channel.h"
#include "baton/cond_var.h"
#include "baton/mutex.h"
#include "baton/notification.h"
#include "baton/semaphore.h"
#include "baton/wait_group.h"
#include "tests/support/child.h"
#include "tests/support/system_calls.h"
#include "tests/sync/sync_test.h"

namespace baton::test {
namespace {

using MutexTest = InOrderTest;
using SharedMutexTest = InOrderTest;
using CondVarTest = InOrderTest;
using SemaphoreTest = InOrderTest;
using NotificationTest = InOrderTest;
using WaitGroupTest = InOrderTest;

template <class Lock>
bool FreeForAnother(Lock& lock) {
  return InFiber(
      [&] { return std::unique_lock(lock, std::try_to_lock).owns_lock(); });
}

TEST_F(MutexTest, WorksWithTheStandardGuards) {
  Mutex first;
  SharedMutex second;
  {
    const std::scoped_lock both(first, second);
    first.AssertHeld();
    EXPECT_FALSE(FreeForAnother(first));
    EXPECT_FALSE(FreeForAnother(second));
  }
  EXPECT_TRUE(FreeForAnother(first));
  EXPECT_TRUE(FreeForAnother(second));
}

TEST_F(MutexTest, HasAbseilsSpellings) {
  Mutex mutex;
  mutex.Lock();
  EXPECT_FALSE(FreeForAnother(mutex));
  mutex.Unlock();
  if (!mutex.TryLock()) FAIL();
  EXPECT_FALSE(FreeForAnother(mutex));
  mutex.Unlock();
}

TEST_F(MutexTest, WaitersKeepTheirOrderAndIgnoreCancellation) {
  InFiber([] {
    Mutex mutex;
    std::string order;
    std::vector<Fiber<>> waiters;
    std::unique_lock held(mutex);
    for (const char name : {'a', 'b', 'c'}) {
      waiters.push_back(SpawnUntilItWaits([&, name] {
        const MutexLock lock(mutex);
        order += name;
      }));
      waiters.back().Cancel();
    }
    // The first is woken, overtaken, and waits again.
    held.unlock();
    EXPECT_TRUE(held.try_lock());
    baton::SleepFor(absl::Milliseconds(1));
    EXPECT_EQ(order, "");
    held.unlock();
    waiters.clear();
    EXPECT_EQ(order, "abc");
  });
}

TEST_F(MutexTest, IsHandedToAWaiterThatKeepsLosing) {
  InFiber([] {
    Mutex mutex;
    bool served = false;
    std::unique_lock held(mutex);
    const Fiber<> waiter = SpawnUntilItWaits([&] {
      const MutexLock lock(mutex);
      served = true;
    });
    // The waiter only ever runs while the mutex is held.
    while (!served) {
      baton::SleepFor(absl::Microseconds(300));
      held.unlock();
      held.lock();
    }
    EXPECT_TRUE(served);
  });
}

TEST_F(SharedMutexTest, WritersAndReadersTakeTurns) {
  InFiber([] {
    SharedMutex mutex;
    std::string order;
    WaitGroup together(2);
    const auto write = [&] {
      const WriterMutexLock lock(mutex);
      order += 'w';
    };
    const auto read = [&] {
      const ReaderMutexLock lock(mutex);
      together.Done();
      EXPECT_OK(together.Wait());
    };
    std::shared_lock held(mutex);
    EXPECT_FALSE(FreeForAnother(mutex));
    Fiber<> first_writer = SpawnUntilItWaits(write);
    EXPECT_FALSE(InFiber([&] { return mutex.try_lock_shared(); }));
    Fiber<> second_writer = SpawnUntilItWaits([&] {
      const WriterMutexLock lock(mutex);
      EXPECT_OK(together.Wait(kPoll));
      order += 'x';
    });
    Fiber<> first_reader = SpawnUntilItWaits(read);
    Fiber<> second_reader = SpawnUntilItWaits(read);
    EXPECT_EQ(order, "");
    held.unlock();
    for (Fiber<>* fiber :
         {&first_writer, &second_writer, &first_reader, &second_reader}) {
      fiber->Join();
    }
    EXPECT_EQ(order, "wx");
  });
}

TEST_F(CondVarTest, SignalSkipsACancelledWaiterAndWakesOnlyTheNext) {
  InFiber([] {
    Mutex mutex;
    CondVar changed;
    int woken = 0;
    changed.Signal();  // Not remembered.
    std::vector<Fiber<absl::Status>> waiters;
    for (int i = 0; i < 4; ++i) {
      waiters.push_back(SpawnUntilItWaits([&] {
        const MutexLock lock(mutex);
        absl::Status status = changed.Wait(mutex);
        mutex.AssertHeld();
        woken += status.ok() ? 1 : 0;
        return status;
      }));
    }
    waiters[0].Cancel();
    changed.Signal();
    EXPECT_TRUE(absl::IsCancelled(waiters[0].Join()));
    EXPECT_OK(waiters[1].Join());
    Yield();
    EXPECT_EQ(woken, 1);
    changed.SignalAll();
    EXPECT_OK(waiters[2].Join());
    EXPECT_OK(waiters[3].Join());
  });
}

TEST_F(CondVarTest, WaitingPassesTheMutexOn) {
  InFiber([] {
    Mutex mutex;
    CondVar changed;
    bool ready = false;
    const MutexLock held(mutex);
    const Fiber<> setter = SpawnUntilItWaits([&] {
      const MutexLock lock(mutex);
      ready = true;
      changed.Signal();
    });
    EXPECT_OK(changed.Wait(mutex, [&] { return ready; }));
  });
}

TEST_F(CondVarTest, CancellationBeatsThePredicateWhichBeatsTheDeadline) {
  Mutex mutex;
  CondVar changed;
  const auto wait = [&](bool ready) {
    const MutexLock lock(mutex);
    return changed.Wait(
        mutex, [=] { return ready; }, kPoll);
  };
  EXPECT_OK(wait(true));
  EXPECT_TRUE(absl::IsDeadlineExceeded(wait(false)));
  InCancelledFiber([&] {
    EXPECT_TRUE(absl::IsCancelled(wait(true)));
    const MutexLock lock(mutex);
    EXPECT_TRUE(absl::IsCancelled(changed.Wait(mutex)));
  });
}

TEST_F(SemaphoreTest, GivesPermitsInOrderAndNoneToTheCancelled) {
  InFiber([] {
    Semaphore semaphore(1);
    EXPECT_TRUE(absl::IsCancelled(
        InCancelledFiber([&] { return semaphore.Acquire(); })));
    EXPECT_TRUE(InCancelledFiber([&] { return semaphore.TryAcquire(); }));
    EXPECT_TRUE(absl::IsDeadlineExceeded(semaphore.Acquire(kPoll)));
    const auto acquire = [&] { return semaphore.Acquire(); };
    auto cancelled = SpawnUntilItWaits(acquire);
    auto first = SpawnUntilItWaits(acquire);
    auto second = SpawnUntilItWaits(acquire);
    cancelled.Cancel();
    semaphore.Release();
    EXPECT_FALSE(semaphore.TryAcquire());
    EXPECT_OK(first.Join());
    semaphore.Release(2);
    EXPECT_OK(second.Join());
    EXPECT_TRUE(absl::IsCancelled(cancelled.Join()));
    EXPECT_TRUE(semaphore.TryAcquire());
    EXPECT_FALSE(semaphore.TryAcquire());
  });
}

TEST_F(NotificationTest, EndsAllWaitsForGood) {
  InFiber([] {
    Notification event;
    EXPECT_TRUE(absl::IsDeadlineExceeded(event.Wait(kPoll)));
    auto first = SpawnUntilItWaits([&] { return event.Wait(); });
    auto second = SpawnUntilItWaits([&] { return event.Wait(); });
    EXPECT_FALSE(event.HasBeenNotified());
    event.Notify();
    event.Notify();
    EXPECT_TRUE(event.HasBeenNotified());
    EXPECT_OK(first.Join());
    EXPECT_OK(second.Join());
    EXPECT_OK(event.Wait(kPoll));
  });
}

TEST_F(WaitGroupTest, AWaiterSeesZeroEvenIfTheGroupIsReusedAtOnce) {
  InFiber([] {
    WaitGroup group;
    EXPECT_OK(group.Wait(kPoll));
    group.Add(2);
    auto waiter = SpawnUntilItWaits([&] { return group.Wait(); });
    group.Done();
    EXPECT_TRUE(absl::IsDeadlineExceeded(group.Wait(kPoll)));
    group.Done();
    group.Add();
    EXPECT_OK(waiter.Join());
    EXPECT_TRUE(absl::IsDeadlineExceeded(group.Wait(kPoll)));
  });
}

void UseEachWithoutContention() {
  Mutex mutex;
  { const MutexLock lock(mutex); }
  SharedMutex shared;
  { const ReaderMutexLock lock(shared); }
  { const WriterMutexLock lock(shared); }
  CondVar().SignalAll();
  Semaphore semaphore(1);
  EXPECT_OK(semaphore.Acquire());
  semaphore.Release();
  Notification event;
  event.Notify();
  EXPECT_OK(event.Wait());
  WaitGroup group(1);
  group.Done();
  EXPECT_OK(group.Wait());
  Channel<int> channel(1);
  EXPECT_OK(channel.Send(1));
  EXPECT_OK(channel.Receive().status());
}

TEST(Uncontended, MakesNoSystemCall) {
  if (kSanitizer) GTEST_SKIP() << "the sanitizer makes system calls of its own";
  InChild([] {
    SKIP_UNLESS_OK(CountSystemCalls());
    UseEachWithoutContention();
    const int64_t before = SystemCalls();
    for (int i = 0; i < 100; ++i) UseEachWithoutContention();
    EXPECT_EQ(SystemCalls(), before);
  });
}

// Clang would reject these mistakes, so they are made through member pointers.
TEST(LockMisuse, IsNamed) {
  const auto twice = [](auto lock, auto first, auto second) {
    (lock.*first)();
    (lock.*second)();
  };
  EXPECT_TRUE(Aborts([] { std::invoke(&Mutex::unlock, Mutex()); },
                     "Mutex::unlock: the caller does not hold it"));
  EXPECT_TRUE(Aborts(
      [] {
        Mutex mutex;
        const MutexLock lock(mutex);
        std::thread(&Mutex::unlock, &mutex).join();
      },
      "Mutex::unlock: the caller does not hold it"));
  EXPECT_TRUE(Aborts([&] { twice(Mutex(), &Mutex::lock, &Mutex::lock); },
                     "Mutex::lock: the caller already holds it"));
  EXPECT_TRUE(Aborts([] { std::invoke(&Mutex::AssertHeld, Mutex()); },
                     "Mutex::AssertHeld"));
  using Shared = SharedMutex;
  EXPECT_TRUE(Aborts([&] { twice(Shared(), &Shared::lock, &Shared::lock); },
                     "SharedMutex::lock: the caller already holds it"));
  EXPECT_TRUE(
      Aborts([&] { twice(Shared(), &Shared::lock, &Shared::lock_shared); },
             "SharedMutex::lock_shared: the caller already holds it"));
  EXPECT_TRUE(
      Aborts([&] { twice(Shared(), &Shared::lock_shared, &Shared::unlock); },
             "SharedMutex::unlock: the caller does not hold it"));
  EXPECT_TRUE(
      Aborts([&] { twice(Shared(), &Shared::lock, &Shared::unlock_shared); },
             "SharedMutex::unlock_shared: no reader holds it"));
  EXPECT_TRUE(Aborts(
      [] {
        Mutex mutex;
        absl::Status (CondVar::*wait)(Mutex&, Deadline) = &CondVar::Wait;
        std::invoke(wait, CondVar(), mutex, Deadline()).IgnoreError();
      },
      "CondVar::Wait: the caller does not hold the mutex"));
}

TEST(CountMisuse, IsNamed) {
  EXPECT_TRUE(Aborts([] { WaitGroup().Done(); }, "more calls than Add"));
  EXPECT_TRUE(Aborts([] { WaitGroup().Add(-1); }, "negative"));
  EXPECT_TRUE(Aborts([] { WaitGroup(1).Add(INT64_MAX); }, "overflows"));
  EXPECT_TRUE(Aborts([] { Semaphore(-1).Release(); }, "negative"));
  EXPECT_TRUE(Aborts([] { Semaphore(1).Release(-1); }, "negative"));
  EXPECT_TRUE(Aborts([] { Semaphore(1).Release(INT64_MAX); }, "overflows"));
}

}  // namespace
}  // namespace baton::test
