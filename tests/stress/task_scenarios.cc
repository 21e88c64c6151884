// Fibers, scopes, cancellation, executors and switchto.

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <future>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "baton/baton.h"
#include "baton/switchto.h"
#include "tests/stress/scenarios.h"

namespace baton::stress {
namespace {

int SumTree(Ledger& leaves, int begin, int end, Random random) {
  Disturb(random);
  if (end - begin == 1) {
    leaves.Mark(begin);
    return begin;
  }
  const int middle = random.Between(begin + 1, end - 1);
  Fiber<int> first = Spawn(
      {.priority = random.AnyPriority()},
      [&, own = random.Fork()] { return SumTree(leaves, begin, middle, own); });
  Fiber<int> second = Spawn(
      [&, own = random.Fork()] { return SumTree(leaves, middle, end, own); });
  if (random.OneIn(2)) std::swap(first, second);
  const int sum = first.Join();
  Disturb(random);
  return sum + second.Join();
}

void ForkJoin(Random& random) {
  Ledger leaves("leaf", random.Between(1, 40));
  const int n = leaves.size();
  STRESS_CHECK(SumTree(leaves, 0, n, random.Fork()) == n * (n - 1) / 2);
}

// Enough fibers at once to overflow a ring.
void Burst(Random& random) {
  Ledger ran("fiber", random.Between(1, 1500));
  Scope scope({.priority = random.AnyPriority()});
  for (int i = 0; i < ran.size(); ++i) {
    scope.Spawn([&, i, own = random.Fork()]() mutable {
      if (own.OneIn(30)) Disturb(own);
      ran.Mark(i);
    });
  }
  STRESS_CHECK_OK(scope.Join());
}

// Each way in which a handle can end. The fiber runs, and its closure is
// destroyed, once.
void Handles(Random& random) {
  constexpr int kFibers = 12;
  Ledger ran("fiber", kFibers);
  Ledger destroyed("closure", kFibers);
  WaitGroup closures;
  closures.Add(kFibers);
  for (int i = 0; i < kFibers; ++i) {
    const auto mark = [&, i](Ledger* ledger) {
      ledger->Mark(i);
      closures.Done();
    };
    Fiber<int> fiber = Spawn({.name = "handle",
                              .deadline = random.AnyDeadline(),
                              .priority = random.AnyPriority()},
                             [&, i, own = random.Fork(),
                              guard = std::unique_ptr<Ledger, decltype(mark)>(
                                  &destroyed, mark)]() mutable {
                               Disturb(own);
                               ran.Mark(i);
                               return i;
                             });
    Disturb(random);
    if (random.OneIn(3)) fiber.Cancel();
    if (random.OneIn(3)) {
      while (!Select({fiber.OnDone()}, random.AnyDeadline()).ok()) Yield();
    }
    if (random.OneIn(3)) {
      fiber.Detach();
    } else if (random.OneIn(2)) {
      STRESS_CHECK(fiber.Join() == i);
    }
  }
  STRESS_CHECK_OK(closures.Wait());
}

void Exceptions(Random& random) {
  const auto thrower = [](Random own) {
    return [own]() mutable {
      Disturb(own);
      throw std::range_error("expected");
    };
  };
  try {
    if (random.OneIn(2)) {
      Spawn(thrower(random.Fork())).Join();
    } else {
      Scope scope;
      scope.Spawn([] { STRESS_CHECK(!baton::SleepFor(absl::Hours(1))); });
      scope.Spawn(thrower(random.Fork()));
      scope.Join().IgnoreError();
    }
    Fail("an exception was lost");
  } catch (const std::range_error&) {
    Disturb(random);  // While the thread has an exception in hand.
    STRESS_CHECK(std::current_exception() != nullptr);
  }
}

// A tree in which every fiber waits for ever, each in another way.
void WaitUntilCancelled(Ledger& woken, int node, Random random) {
  Scope children;
  for (int child : {2 * node + 1, 2 * node + 2}) {
    if (child >= woken.size()) continue;
    children.Spawn({.priority = random.AnyPriority()},
                   [&woken, child, own = random.Fork()] {
                     WaitUntilCancelled(woken, child, own);
                   });
  }
  Disturb(random);
  switch (random.Below(5)) {
    case 0:
      STRESS_CHECK(!baton::SleepFor(absl::Hours(1)));
      break;
    case 1:
      STRESS_CHECK(!Channel<int>(0).Receive().ok());
      break;
    case 2:
      STRESS_CHECK(!Select({Case()}).ok());
      break;
    case 3:
      while (!Cancelled()) baton::SleepFor(random.Micros(200));
      break;
    default: {
      Notification called;
      const OnCancel callback([&] { called.Notify(); });
      const NoCancel shield;
      STRESS_CHECK(!Cancelled() && CurrentDeadline() == Deadline());
      STRESS_CHECK_OK(called.Wait());
    }
  }
  STRESS_CHECK(!CancelStatus().ok());
  woken.Mark(node);
  STRESS_CHECK(!children.Join().ok() || 2 * node + 1 >= woken.size());
}

void CancelTree(Random& random) {
  Ledger woken("cancelled fiber", random.Between(1, 15));
  const int cause = random.Below(3);
  Scope scope(cause == 0 ? Deadline(random.Micros(1000)) : Deadline());
  scope.Spawn([&, own = random.Fork()] { WaitUntilCancelled(woken, 0, own); });
  baton::SleepFor(random.Micros(500));
  if (cause == 1) scope.Cancel();
  if (cause == 2) scope.Spawn([] { return absl::AbortedError("expected"); });
  constexpr absl::StatusCode kCodes[] = {absl::StatusCode::kDeadlineExceeded,
                                         absl::StatusCode::kCancelled,
                                         absl::StatusCode::kAborted};
  STRESS_CHECK(scope.Join().code() == kCodes[cause]);
}

void Timers(Random& random) {
  Scope scope;
  for (int i = random.Below(16); i >= 0; --i) {
    scope.Spawn({.priority = random.AnyPriority()},
                [duration = random.Micros(1500)] {
                  const Deadline earliest = duration;
                  STRESS_CHECK(baton::SleepFor(duration));
                  STRESS_CHECK(earliest.Remaining() == absl::ZeroDuration());
                });
  }
  STRESS_CHECK_OK(scope.Join());
}

// The spinner can end only if it loses its slot to the other fiber.
void Overrun(Random& random) {
  std::atomic<bool> stop = false;
  Fiber<> spinner = Spawn({.priority = random.AnyPriority()},
                          [&, own = random.Fork()]() mutable {
                            while (!stop.load()) {
                              Burn(own.Micros(500));
                              Checkpoint();
                            }
                          });
  Spawn({.priority = random.AnyPriority()}, [&, own = random.Fork()]() mutable {
    baton::SleepFor(own.Micros(500));
    stop.store(true);
  }).Join();
  spinner.Join();
}

// The reader blocks, unannounced, on a fiber that needs a slot.
void BlockedOnFiber(Random& random) {
  int ends[2];
  STRESS_CHECK(pipe(ends) == 0);
  Fiber<> reader = Spawn([&, own = random.Fork()]() mutable {
    Fiber<> writer =
        Spawn({.priority = own.AnyPriority()}, [&, own = own.Fork()]() mutable {
          Disturb(own);
          STRESS_CHECK(write(ends[1], "x", 1) == 1);
        });
    char byte;
    while (read(ends[0], &byte, 1) != 1) STRESS_CHECK(errno == EINTR);
    Disturb(own);
  });
  reader.Join();
  close(ends[0]);
  close(ends[1]);
}

void Locals(Random& random) {
  struct Value {
    ~Value() {
      if (ledger != nullptr) ledger->Mark(entry);
    }
    Ledger* ledger = nullptr;
    int entry = 0;
  };
  static FiberLocal<Value> local;
  Ledger destroyed("fiber-local value", 16);
  Scope scope;
  for (int i = 0; i < destroyed.size(); ++i) {
    scope.Spawn([&, i, own = random.Fork()]() mutable {
      STRESS_CHECK(local->ledger == nullptr);
      local->ledger = &destroyed;
      local->entry = i;
      Disturb(own);
      STRESS_CHECK(local->entry == i);
    });
  }
  STRESS_CHECK_OK(scope.Join());
}

void Loop(Random& random) {
  Ledger visited("index", random.Below(2000));
  const uint64_t seed = random.Next();
  STRESS_CHECK_OK(ParallelFor(0, visited.size(), [&](size_t i) {
    Random own(seed + i);
    if (own.OneIn(30)) Disturb(own);
    visited.Mark(static_cast<int>(i));
  }));
}

// A task is either refused or run, and the bound on concurrency holds.
void Executors(Random& random) {
  Ledger settled("task", 64);
  const int limit = random.Between(1, 8);
  std::atomic<int> running = 0;
  ExecutorOptions options;
  options.max_concurrency = limit;
  options.max_queued = random.Below(16);
  options.priority = random.AnyPriority();
  Executor executor(options);
  STRESS_CHECK(executor.Submit([limit] { return limit; }).get() == limit);
  Scope clients;
  for (int client = 0; client < 2; ++client) {
    clients.Spawn([&, client, own = random.Fork()]() mutable {
      for (int i = client; i < settled.size(); i += 2) {
        const absl::Status status =
            executor.Schedule([&, i, own = own.Fork()]() mutable {
              STRESS_CHECK(running.fetch_add(1) < limit);
              Disturb(own);
              running.fetch_sub(1);
              settled.Mark(i);
            });
        if (!status.ok()) settled.Mark(i);
        Disturb(own);
      }
    });
  }
  if (random.OneIn(4)) executor.Cancel();
  STRESS_CHECK_OK(clients.Join());
  if (executor.Drain(random.AnyDeadline()).ok()) STRESS_CHECK(running == 0);
}

// Small tasks, many more than the limit, which is high enough for shards. The
// last wait for each other, so a place that was lost shows as a hang.
void Backlog(Random& random) {
  constexpr int kClients = 3;
  const int limit = random.Between(32, 48);
  const int each = random.Between(20, 400);
  std::atomic<int> running = 0;
  std::atomic<int> ran = 0;
  WaitGroup all_started;
  Executor executor(
      {.max_concurrency = limit, .priority = random.AnyPriority()});
  Scope clients;
  for (int client = 0; client < kClients; ++client) {
    clients.Spawn([&, own = random.Fork()]() mutable {
      for (int i = 0; i < each; ++i) {
        STRESS_CHECK_OK(executor.Schedule([&, own = own.Fork()]() mutable {
          STRESS_CHECK(running.fetch_add(1) < limit);
          if (own.OneIn(100)) Disturb(own);
          running.fetch_sub(1);
          ++ran;
        }));
      }
    });
  }
  STRESS_CHECK_OK(clients.Join());
  const int last = random.OneIn(4) ? limit : 0;
  all_started.Add(last);
  for (int i = 0; i < last; ++i) {
    STRESS_CHECK_OK(executor.Schedule([&] {
      all_started.Done();
      STRESS_CHECK_OK(all_started.Wait());
    }));
  }
  STRESS_CHECK_OK(executor.Drain());
  STRESS_CHECK(ran == kClients * each);
}

// A new thread, which baton has never seen, spawns and ends.
void ForeignThread(Random& random) {
  Notification done;
  std::optional<BlockingRegion> region;
  if (random.OneIn(2)) region.emplace();
  std::thread thread([&, own = random.Fork()]() mutable {
    ForkJoin(own);
    Spawn({.priority = own.AnyPriority()}, [&] { done.Notify(); }).Detach();
  });
  region.reset();
  STRESS_CHECK_OK(done.Wait());
  thread.join();
}

void Switches(Random& random) {
  const int turns = random.Between(1, 20);
  const auto await = [](Random& own) {
    while (!switchto::Wait(own.AnyDeadline())) {
    }
  };
  int count = 0;
  const switchto::Thread first = switchto::Self();
  switchto::Thread second;
  std::thread thread([&, own = random.Fork()]() mutable {
    second = switchto::Self();
    for (int i = 0; i < turns; ++i) {
      STRESS_CHECK(count++ == 2 * i);
      if (!switchto::Switch(first, own.AnyDeadline())) await(own);
    }
  });
  for (int i = 0; i < turns; ++i) {
    await(random);
    STRESS_CHECK(count++ == 2 * i + 1);
    switchto::Resume(second);
  }
  thread.join();
  switchto::Resume(second);  // Harmless after the thread has ended.
}

void Statistics(Random& random) {
  const Stats before = GetStats();
  Spawn([own = random.Fork()]() mutable { Disturb(own); }).Join();
  STRESS_CHECK(GetStats().spawned > before.spawned);
}

}  // namespace

std::vector<Scenario> TaskScenarios() {
  return {
      {"fork_join", ForkJoin},     {"burst", Burst},
      {"handles", Handles},        {"exceptions", Exceptions},
      {"cancel_tree", CancelTree}, {"timers", Timers},
      {"overrun", Overrun},        {"blocked_on_fiber", BlockedOnFiber},
      {"fiber_local", Locals},     {"parallel_for", Loop},
      {"executor", Executors},     {"foreign_thread", ForeignThread},
      {"switchto", Switches},      {"stats", Statistics},
      {"backlog", Backlog},
  };
}

}  // namespace baton::stress
