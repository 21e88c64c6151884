// What baton/priority.h promises. A broken promise here is mostly a hang.

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

#include "baton/baton.h"
#include "tests/stress/scenarios.h"

namespace baton::stress {
namespace {

// Of the calling thread.
int NiceValue() { return getpriority(PRIO_PROCESS, 0); }

const int own_nice_value = NiceValue();

// Threads pass from fiber to fiber, but never from a background one to another
// class. The scope's bound holds across classes.
void NiceValues(Random& random) {
  Ledger ran("fiber", random.Between(1, 30));
  const int limit = random.Between(1, 2 * ran.size());
  std::atomic<int> running = 0;
  Scope scope({.max_concurrency = limit});
  for (int i = 0; i < ran.size(); ++i) {
    const Priority priority = random.AnyClass();
    const int added =
        priority == Priority::kBackground && !stops_fibers ? 19 : 0;
    scope.Spawn(
        {.priority = priority}, [&, i, added, own = random.Fork()]() mutable {
          STRESS_CHECK(running.fetch_add(1) < limit);
          Disturb(own);
          STRESS_CHECK(NiceValue() == std::min(own_nice_value + added, 19));
          running.fetch_sub(1);
          ran.Mark(i);
        });
  }
  STRESS_CHECK_OK(scope.Join());
}

// Some fibers are always ready, until one of any other class has started, slept
// and ended.
void NoneStarves(Random& random) {
  std::atomic<bool> stop = false;
  Scope hogs({.priority = random.AnyClass()});
  Fiber<> stopper = Spawn({.priority = random.AnyClass()},
                          [&, own = random.Fork()]() mutable {
                            baton::SleepFor(own.Micros(500));
                            stop.store(true);
                          });
  for (int i = random.Below(6); i >= 0; --i) {
    hogs.Spawn([&, yields = random.OneIn(2)] {
      while (!stop.load()) yields ? Yield() : Spawn([] {}).Join();
    });
  }
  STRESS_CHECK_OK(hogs.Join());
  stopper.Join();
}

// A fiber of each class takes both kinds of lock, and holders wait in baton.
void SharedLocks(Random& random) {
  constexpr int kEach = 6;
  Mutex outer;
  std::mutex inner;
  int count = 0;
  Scope scope;
  for (const Priority priority :
       {Priority::kBackground, Priority::kNormal, Priority::kHigh}) {
    scope.Spawn({.priority = priority}, [&, own = random.Fork()]() mutable {
      for (int i = 0; i < kEach; ++i) {
        std::unique_lock first(outer, std::defer_lock);
        if (own.OneIn(2)) first.lock();
        const std::lock_guard second(inner);
        const int before = count;
        own.OneIn(4) ? Burn(own.Micros(300)) : Disturb(own);
        count = before + 1;
      }
    });
  }
  STRESS_CHECK_OK(scope.Join());
  STRESS_CHECK(count == 3 * kEach);
}

}  // namespace

std::vector<Scenario> PriorityScenarios() {
  return {
      {"nice_values", NiceValues},
      {"none_starves", NoneStarves},
      {"shared_locks", SharedLocks},
  };
}

}  // namespace baton::stress
