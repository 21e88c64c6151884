// Channels, Select and the locks. What they guard is plain memory, so that
// ThreadSanitizer checks their ordering too.

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "baton/baton.h"
#include "tests/stress/scenarios.h"

namespace baton::stress {
namespace {

using Parcel = std::unique_ptr<int>;

// Runs body(index, random) in `count` fibers and in the caller.
template <class F>
void Together(int count, Random& random, F body) {
  Scope scope;
  for (int i = 1; i <= count; ++i) {
    scope.Spawn({.priority = random.AnyPriority()},
                [&body, i, own = random.Fork()]() mutable { body(i, own); });
  }
  body(0, random);
  STRESS_CHECK_OK(scope.Join());
}

// Under deadlines, cancellation and Close, each value is received or stays with
// its sender, and each sender's values arrive in order.
void Channels(Random& random) {
  constexpr int kEach = 20;
  const int senders = random.Between(1, 4);
  Ledger settled("value", senders * kEach);
  Channel<Parcel> channel(random.OneIn(2) ? 0 : random.Between(1, 8));
  Scope receiving({.priority = random.AnyPriority()});
  for (int i = random.Below(4); i >= 0; --i) {
    receiving.Spawn([&, own = random.Fork()]() mutable {
      std::vector<int> latest(senders, -1);
      while (true) {
        absl::StatusOr<Parcel> parcel = channel.Receive(own.AnyDeadline());
        if (absl::IsDeadlineExceeded(parcel.status())) {
          Yield();
          continue;
        }
        if (!parcel.ok()) return;
        const int value = **parcel;
        STRESS_CHECK(std::exchange(latest[value / kEach], value) < value);
        settled.Mark(value);
        Disturb(own);
      }
    });
  }
  Scope sending;
  for (int sender = 0; sender < senders; ++sender) {
    sending.Spawn(
        {.priority = random.AnyPriority()},
        [&, sender, own = random.Fork()]() mutable {
          for (int i = 0; i < kEach; ++i) {
            Parcel parcel = std::make_unique<int>(sender * kEach + i);
            const bool sent =
                channel.Send(std::move(parcel), own.AnyDeadline()).ok();
            const int* kept = parcel.get();  // NOLINT(bugprone-use-after-move)
            STRESS_CHECK(sent == (kept == nullptr));
            if (!sent) settled.Mark(*kept);
            Disturb(own);
          }
        });
  }
  if (random.OneIn(2)) {
    baton::SleepFor(random.Micros(1000));
    if (random.OneIn(2)) receiving.Cancel();
    random.OneIn(2) ? sending.Cancel() : channel.Close();
  }
  sending.Join().IgnoreError();
  channel.Close();
  receiving.Join().IgnoreError();
  for (const Parcel& parcel : channel) settled.Mark(*parcel);
}

// No deadline rescues this one from a lost wake-up.
void PingPong(Random& random) {
  Channel<int> there(random.Below(2));
  Channel<int> back(random.Below(2));
  Fiber<> echo = Spawn({.priority = random.AnyPriority()},
                       [&, own = random.Fork()]() mutable {
                         for (int value : there) {
                           if (own.OneIn(4)) Disturb(own);
                           STRESS_CHECK_OK(back.Send(value + 1));
                         }
                       });
  for (int i = random.Below(100); i >= 0; --i) {
    STRESS_CHECK_OK(there.Send(i));
    STRESS_CHECK(back.Receive().value() == i + 1);
  }
  there.Close();
  echo.Join();
}

// Everybody both sends and receives, on two channels, in one Select.
void Selects(Random& random) {
  constexpr int kEach = 10;
  const int parties = random.Between(2, 5);
  Ledger received("value", parties * kEach);
  std::array<Channel<Parcel>, 2> channels = {Channel<Parcel>(0),
                                             Channel<Parcel>(random.Below(2))};
  std::atomic<int> missing = received.size();
  Notification all_received;
  Together(parties - 1, random, [&](int party, Random& own) {
    Parcel out;
    for (int next = 0;;) {
      if (out == nullptr && next < kEach) {
        out = std::make_unique<int>(party * kEach + next++);
      }
      const int first = own.Below(2);
      std::optional<Parcel> in;
      bool sent = false;
      const absl::StatusOr<size_t> chosen = Select(
          {channels[first].OnReceive(&in),
           out ? channels[own.Below(2)].OnSend(&out, &sent) : Case(),
           channels[1 - first].OnReceive(&in), all_received.OnNotified()},
          own.AnyDeadline());
      const int index = chosen.ok() ? static_cast<int>(*chosen) : -1;
      STRESS_CHECK(in.has_value() == (index == 0 || index == 2));
      STRESS_CHECK(sent == (index == 1));
      if (index == 3) return;
      if (in.has_value()) {
        received.Mark(**in);
        if (missing.fetch_sub(1) == 1) all_received.Notify();
      }
      Disturb(own);
    }
  });
}

void Mutexes(Random& random) {
  constexpr int kEach = 15;
  const int others = random.Between(1, 8);
  Mutex mutex;
  int count = 0;
  Together(others, random, [&](int, Random& own) {
    for (int i = 0; i < kEach; ++i) {
      std::unique_lock lock(mutex, std::try_to_lock);
      if (!lock.owns_lock()) lock.lock();
      const int before = count;
      Disturb(own);
      count = before + 1;
    }
  });
  STRESS_CHECK(count == (others + 1) * kEach);
}

void SharedMutexes(Random& random) {
  SharedMutex mutex;
  int started = 0;
  int finished = 0;
  Together(random.Between(1, 8), random, [&](int, Random& own) {
    for (int i = 0; i < 15; ++i) {
      if (own.OneIn(4)) {
        std::unique_lock lock(mutex, std::try_to_lock);
        if (!lock.owns_lock()) lock.lock();
        STRESS_CHECK(started++ == finished);
        Disturb(own);
        ++finished;
      } else {
        std::shared_lock lock(mutex, std::try_to_lock);
        if (!lock.owns_lock()) lock.lock();
        const int seen = finished;
        Disturb(own);
        STRESS_CHECK(started == seen);
      }
    }
  });
}

// A waiter that times out must not use up the signal meant for another.
void CondVars(Random& random) {
  constexpr int kEach = 5;
  const int consumers = random.Between(1, 5);
  Mutex mutex;
  CondVar stocked;
  int stock = 0;
  Together(consumers, random, [&](int party, Random& own) {
    for (int i = 0; i < (party == 0 ? consumers * kEach : kEach); ++i) {
      Disturb(own);
      const MutexLock lock(mutex);
      if (party == 0) {
        ++stock;
        own.OneIn(8) ? stocked.SignalAll() : stocked.Signal();
      } else {
        while (stock == 0) stocked.Wait(mutex, own.AnyDeadline()).IgnoreError();
        --stock;
      }
    }
  });
  STRESS_CHECK(stock == 0);
}

void Semaphores(Random& random) {
  const int permits = random.Between(1, 3);
  Semaphore semaphore(permits);
  std::atomic<int> inside = 0;
  Scope scope(random.AnyDeadline());
  for (int i = 0; i < 8; ++i) {
    scope.Spawn({.priority = random.AnyPriority()},
                [&, own = random.Fork()]() mutable {
                  for (int turn = 0; turn < 8; ++turn) {
                    if (!semaphore.Acquire(own.AnyDeadline()).ok()) continue;
                    STRESS_CHECK(inside.fetch_add(1) < permits);
                    Disturb(own);
                    inside.fetch_sub(1);
                    semaphore.Release();
                  }
                });
  }
  scope.Join().IgnoreError();
  for (int i = 0; i < permits; ++i) STRESS_CHECK(semaphore.TryAcquire());
  STRESS_CHECK(!semaphore.TryAcquire());
}

// Frees a T as soon as `wait` returns, while `signal` may still be running.
template <class T, class Signal, class Wait>
void FreeAfterWait(std::unique_ptr<T> source, Random& random, Signal signal,
                   Wait wait) {
  int message = 0;
  Fiber<> waker = Spawn({.priority = random.AnyPriority()},
                        [&, raw = source.get(), own = random.Fork()]() mutable {
                          Disturb(own);
                          message = 1;
                          signal(*raw);
                        });
  while (!wait(*source, random.AnyDeadline()).ok()) Yield();
  source.reset();
  STRESS_CHECK(message == 1);
  waker.Join();
}

void Lifetimes(Random& random) {
  const auto wait = [](auto& source, Deadline d) { return source.Wait(d); };
  FreeAfterWait(
      std::make_unique<Notification>(), random,
      [](Notification& notification) { notification.Notify(); }, wait);
  FreeAfterWait(
      std::make_unique<WaitGroup>(1), random,
      [](WaitGroup& group) { group.Done(); }, wait);
  FreeAfterWait(
      std::make_unique<Semaphore>(0), random,
      [](Semaphore& semaphore) { semaphore.Release(); },
      [](Semaphore& semaphore, Deadline d) { return semaphore.Acquire(d); });
  FreeAfterWait(
      std::make_unique<Channel<int>>(random.Below(2)), random,
      [](Channel<int>& channel) { STRESS_CHECK_OK(channel.Send(1)); },
      [](Channel<int>& channel, Deadline d) { return channel.Receive(d); });
}

}  // namespace

std::vector<Scenario> SyncScenarios() {
  return {
      {"channel", Channels},
      {"ping_pong", PingPong},
      {"select", Selects},
      {"mutex", Mutexes},
      {"shared_mutex", SharedMutexes},
      {"cond_var", CondVars},
      {"semaphore", Semaphores},
      {"lifetime", Lifetimes},
  };
}

}  // namespace baton::stress
