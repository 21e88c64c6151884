// Fibers and plain threads use each primitive at random, under cancellation,
// deadlines and Close. --gtest_random_seed=N chooses other operations.

#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "baton/baton.h"
#include "tests/sync/sync_test.h"

namespace baton::test {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int Below(int bound) { return static_cast<int>(engine_() % bound); }
  Dice Fork() { return Dice(engine_()); }
  absl::Duration Moment() { return absl::Microseconds(Below(200)); }
  absl::Duration Patience() { return Below(3) == 0 ? kPoll : Moment(); }

  void Dawdle() {
    const int roll = Below(32);
    if (roll < 4) Yield();
    if (roll == 4) baton::SleepFor(Moment());
  }

 private:
  std::mt19937 engine_;
};

class PropertyTest : public RuntimeTest {
 protected:
  PropertyTest() : RuntimeTest({.time_slice = absl::Microseconds(50)}) {}

  static void ForEachSeed(int count, const std::function<void(Dice&)>& trial) {
    const int first = GTEST_FLAG_GET(random_seed);
    for (int seed = first; seed < first + count && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      Dice dice(seed);
      trial(dice);
    }
  }

  // Runs `body` as `size` actors. Some are plain threads, and some fibers
  // expire or are cancelled. The fibers are of all classes.
  static void Crowd(Dice& dice, int size,
                    const std::function<void(int, Dice&)>& body) {
    std::vector<Fiber<>> fibers;
    std::vector<std::jthread> threads;
    for (int i = 0; i < size; ++i) {
      auto actor = [&, i, own = dice.Fork()]() mutable { body(i, own); };
      if (dice.Below(4) == 0) {
        threads.emplace_back(actor);
      } else {
        const auto life = dice.Below(4) == 0 ? 10 * dice.Moment() : kAges;
        const auto priority = static_cast<Priority>(dice.Below(4));
        fibers.push_back(
            Spawn({.deadline = life, .priority = priority}, actor));
      }
    }
    for (Fiber<>& fiber : fibers) {
      if (dice.Below(4) != 0) continue;
      baton::SleepFor(dice.Moment());
      fiber.Cancel();
    }
    for (Fiber<>& fiber : fibers) fiber.Join();
  }

  // Has `finish` end what `wait` waits for, and then at once destroys the
  // object and overwrites it, so that a late write shows without a sanitizer.
  template <class T, class Wait, class Finish, class... Args>
  static void DestroyAfterWait(Wait wait, Finish finish, Args... args) {
    ForEachSeed(150, [&](Dice& dice) {
      constexpr char kPoison = 0x5a;
      std::vector<char> memory(sizeof(T));
      T* const object = new (memory.data()) T(args...);
      const auto waiter = [&] {
        wait(*object);
        object->~T();
        std::memset(memory.data(), kPoison, memory.size());
      };
      const auto finisher = [&] { finish(*object); };
      if (dice.Below(2) == 0) {
        Fiber<> other = Spawn(waiter);
        dice.Dawdle();
        finisher();
        other.Join();
      } else {
        Fiber<> other = Spawn(finisher);
        dice.Below(2) == 0 ? waiter() : InFiber(waiter);
        other.Join();
      }
      EXPECT_EQ(memory, std::vector<char>(sizeof(T), kPoison));
    });
  }
};

using Parcel = std::unique_ptr<int>;

bool SendSomehow(Dice& dice, Channel<Parcel>& first, Channel<Parcel>& second,
                 Parcel& parcel) {
  if (dice.Below(2) == 0) {
    return first.Send(std::move(parcel), dice.Patience()).ok();
  }
  bool sent = false;
  return Select({first.OnSend(&parcel, &sent), second.OnSend(&parcel, &sent)},
                dice.Patience())
             .ok() &&
         sent;
}

Parcel ReceiveSomehow(Dice& dice, Channel<Parcel>& first,
                      Channel<Parcel>& second) {
  if (dice.Below(2) == 0)
    return first.Receive(dice.Patience()).value_or(nullptr);
  std::optional<Parcel> got[2];
  const absl::StatusOr<size_t> ready = Select(
      {first.OnReceive(&got[0]), second.OnReceive(&got[1])}, dice.Patience());
  for (size_t i = 0; i < 2; ++i) {
    if (got[i].has_value()) {
      EXPECT_EQ(ready.value(), i);
    }
  }
  return ready.ok() ? std::move(got[*ready]).value_or(nullptr) : nullptr;
}

TEST_F(PropertyTest, EveryValueIsDeliveredOnceOrStaysWithItsSender) {
  constexpr int kActors = 8;
  constexpr int kSteps = 40;
  std::atomic<int> delivered = 0;
  ForEachSeed(40, [&](Dice& dice) {
    Channel<Parcel> channels[] = {Channel<Parcel>(dice.Below(3)),
                                  Channel<Parcel>(dice.Below(2))};
    std::vector<std::atomic<int>> owners(size_t{kActors} * kSteps);
    Crowd(dice, kActors, [&](int actor, Dice& own) {
      for (int id = actor * kSteps; id < (actor + 1) * kSteps; ++id) {
        const int side = own.Below(2);
        if (own.Below(400) == 0) channels[side].Close();
        Parcel parcel = std::make_unique<int>(id);
        if (own.Below(2) == 0) {
          const bool sent =
              SendSomehow(own, channels[side], channels[1 - side], parcel);
          EXPECT_EQ(sent, parcel == nullptr);
        } else if (const Parcel got = ReceiveSomehow(own, channels[side],
                                                     channels[1 - side])) {
          ++owners[*got];
          ++delivered;
        }
        if (parcel != nullptr) ++owners[*parcel];
      }
    });
    for (Channel<Parcel>& channel : channels) {
      channel.Close();
      for (const Parcel& parcel : channel) ++owners[*parcel];
    }
    for (const std::atomic<int>& count : owners) EXPECT_EQ(count, 1);
  });
  EXPECT_GT(delivered, 0);
}

TEST_F(PropertyTest, LocksExclude) {
  constexpr int kActors = 8;
  constexpr int kSteps = 60;
  ForEachSeed(15, [](Dice& dice) {
    Mutex mutex;
    SharedMutex shared;
    int counts[2] = {};
    const auto increment = [](int& count, Dice& own) {
      const int before = count;
      own.Dawdle();
      count = before + 1;
    };
    Crowd(dice, kActors, [&](int, Dice& own) {
      for (int i = 0; i < kSteps; ++i) {
        {
          const MutexLock lock(mutex);
          increment(counts[0], own);
        }
        {
          std::unique_lock lock(shared, std::defer_lock);
          if (own.Below(2) == 0 || !lock.try_lock()) lock.lock();
          increment(counts[1], own);
        }
        const ReaderMutexLock lock(shared);
        const int before = counts[1];
        own.Dawdle();
        EXPECT_EQ(counts[1], before);
      }
    });
    EXPECT_EQ(counts[0], kActors * kSteps);
    EXPECT_EQ(counts[1], kActors * kSteps);
  });
}

TEST_F(PropertyTest, PermitsAreNeitherLostNorMade) {
  ForEachSeed(20, [](Dice& dice) {
    const int permits = 1 + dice.Below(3);
    Semaphore semaphore(permits);
    std::atomic<int> inside = 0;
    Crowd(dice, 8, [&](int, Dice& own) {
      for (int i = 0; i < 60; ++i) {
        if (!semaphore.Acquire(own.Patience()).ok()) continue;
        EXPECT_LE(++inside, permits);
        own.Dawdle();
        --inside;
        semaphore.Release();
      }
    });
    for (int i = 0; i < permits; ++i) EXPECT_TRUE(semaphore.TryAcquire());
    EXPECT_FALSE(semaphore.TryAcquire());
  });
}

// One token, and one Signal each time it is put back. A signal used up by a
// wait that failed would strand those who wait without a deadline.
TEST_F(PropertyTest, NoSignalIsLost) {
  ForEachSeed(20, [](Dice& dice) {
    Mutex mutex;
    CondVar returned;
    bool taken = false;
    Crowd(dice, 8, [&](int, Dice& own) {
      for (int i = 0; i < 40; ++i) {
        const Deadline deadline = own.Below(2) == 0 ? own.Patience() : kAges;
        std::unique_lock lock(mutex);
        mutex.AssertHeld();
        const auto available = [&] { return !taken; };
        if (!returned.Wait(mutex, available, deadline).ok()) continue;
        EXPECT_FALSE(std::exchange(taken, true));
        lock.unlock();
        own.Dawdle();
        lock.lock();
        taken = false;
        if (own.Below(2) == 0) lock.unlock();
        returned.Signal();
      }
    });
    EXPECT_FALSE(taken);
  });
}

TEST_F(PropertyTest, AnExecutorRunsWhatItAcceptsWithinItsLimit) {
  ForEachSeed(20, [](Dice& dice) {
    const ExecutorOptions options = {1 + dice.Below(4), dice.Below(4)};
    std::atomic<int> inside = 0;
    Executor executor(options);
    Crowd(dice, 6, [&](int, Dice& own) {
      int accepted = 0;
      std::atomic<int> ran = 0;
      for (int i = 0; i < 60; ++i) {
        if (own.Below(500) == 0) executor.Cancel();
        const absl::Status status = executor.Schedule([&, i] {
          EXPECT_LE(++inside, options.max_concurrency);
          if (i % 4 == 0) Yield();
          --inside;
          ++ran;
        });
        accepted += status.ok() ? 1 : 0;
        if (own.Below(8) == 0 && executor.Drain(own.Patience()).ok()) {
          EXPECT_EQ(ran, accepted);
        }
      }
      const NoCancel no_cancel;
      EXPECT_OK(executor.Drain());
      EXPECT_EQ(ran, accepted);
    });
  });
}

TEST_F(PropertyTest, AChannelMayGoWhenItsLastWaitReturns) {
  using C = Channel<int>;
  const auto receive = [](C& c) { c.Receive().IgnoreError(); };
  const auto send = [](C& c) { c.Send(1).IgnoreError(); };
  const auto select = [](C& c) {
    Notification never;
    std::optional<int> got;
    EXPECT_OK(Select({never.OnNotified(), c.OnReceive(&got)}).status());
  };
  DestroyAfterWait<C>(receive, send, 0);
  DestroyAfterWait<C>(receive, send, 1);
  DestroyAfterWait<C>(send, receive, 0);
  DestroyAfterWait<C>(select, send, 0);
  DestroyAfterWait<C>(receive, std::mem_fn(&C::Close), 0);
}

TEST_F(PropertyTest, ACounterMayGoWhenItsLastWaitReturns) {
  const auto wait = [](auto& object) { EXPECT_OK(object.Wait()); };
  const auto notify = std::mem_fn(&Notification::Notify);
  DestroyAfterWait<Notification>(wait, notify);
  DestroyAfterWait<Notification>(
      [](Notification& n) {
        while (!n.HasBeenNotified()) Yield();
      },
      notify);
  DestroyAfterWait<WaitGroup>(wait, std::mem_fn(&WaitGroup::Done), 1);
  DestroyAfterWait<Semaphore>([](Semaphore& s) { EXPECT_OK(s.Acquire()); },
                              [](Semaphore& s) { s.Release(); }, 0);
}

TEST_F(PropertyTest, ALockMayGoWhenItsLastWaitReturns) {
  struct Shared {
    Mutex mutex;
    CondVar changed;
    SharedMutex shared;
    bool done = false;
  };
  DestroyAfterWait<Shared>(
      [](Shared& s) {
        const MutexLock lock(s.mutex);
        EXPECT_OK(s.changed.Wait(s.mutex, [&] { return s.done; }));
      },
      [](Shared& s) {
        const MutexLock lock(s.mutex);
        s.done = true;
        s.changed.Signal();
        Yield();
      });
  const auto poll_then_destroy = [&]<class Poller, class Setter>() {
    DestroyAfterWait<Shared>(
        [](Shared& s) {
          for (;; Yield()) {
            const Poller lock(s.shared);
            if (s.done) return;
          }
        },
        [](Shared& s) {
          const Setter lock(s.shared);
          s.done = true;
          Yield();
        });
  };
  poll_then_destroy.operator()<ReaderMutexLock, WriterMutexLock>();
  poll_then_destroy.operator()<WriterMutexLock, ReaderMutexLock>();
  poll_then_destroy.operator()<WriterMutexLock, WriterMutexLock>();
}

TEST_F(PropertyTest, AnExecutorMayGoWhenItsLastTaskHasRun) {
  struct Owner {
    Notification ran;
    Executor executor;
  };
  DestroyAfterWait<Owner>(
      [](Owner& owner) { EXPECT_OK(owner.ran.Wait()); },
      [](Owner& owner) {
        EXPECT_OK(owner.executor.Schedule([&] { owner.ran.Notify(); }));
      });
}

}  // namespace
}  // namespace baton::test
