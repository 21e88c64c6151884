// The suites about having many fibers: memory and growth.

#include <atomic>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

constexpr int kQueuedTasks = 200'000;
constexpr int kWaitingTasks = 2000;

// Runs a row in a fiber on one slot that nothing takes from it, so that what it
// spawns stays queued. A watchdog would, if the fiber slept in a page fault.
Row::Run Undisturbed(Row::Run run) {
  return [in_fiber = InFiber(std::move(run),
                             {.slots = 1, .time_slice = absl::Hours(1)})] {
    setenv("BATON_INTERNAL_NO_WATCHDOG", "1", 1);
    return in_fiber();
  };
}

// What `allocate` adds to the process for each of `count` things.
Sample MeasureMemory(int count, absl::FunctionRef<void()> allocate) {
  const double resident = ProcessStatus("VmRSS");
  const double tables = ProcessStatus("VmPTE");
  allocate();
  return {{"resident", (ProcessStatus("VmRSS") - resident) / count},
          {"page_tables", (ProcessStatus("VmPTE") - tables) / count}};
}

// `post` must queue the task and not let it run.
template <class Post>
absl::StatusOr<Sample> MeasureQueued(Post post) {
  static std::atomic<int> started = 0;
  Sample sample = MeasureMemory(kQueuedTasks, [&] {
    for (int i = 0; i < kQueuedTasks; ++i) post([] { ++started; });
  });
  if (started > kQueuedTasks / 100) {
    return absl::InternalError("the tasks did not stay queued");
  }
  return sample;
}

Table QueuedMemoryTable() {
  Table table{.name = "queued",
              .title =
                  "One of 200,000 tasks with empty closures that have not "
                  "started",
              .metrics = {{"resident", "resident", Unit::kBytes}},
              .samples = 3};
  table.Add("baton Spawn", Undisturbed([] {
              return MeasureQueued([](auto task) { Spawn(task).Detach(); });
            }));
  table.Add("baton Scope", Undisturbed([] {
              Scope scope;
              return MeasureQueued([&](auto task) { scope.Spawn(task); });
            }));
  table.Add(
      "baton Executor", Undisturbed([] {
        Executor executor;
        return MeasureQueued([&](auto task) { Must(executor.Schedule(task)); });
      }));
  table.Add("plain pool", [] {
    PlainPool pool(/*threads=*/0);
    return MeasureQueued([&](auto task) { pool.Post(task); });
  });
  return table;
}

Table WaitingMemoryTable() {
  Table table{.name = "waiting",
              .title =
                  "One of 2,000 waiting tasks; a thread's kernel stack is "
                  "not counted",
              .metrics = {{"resident", "resident", Unit::kBytes},
                          {"page_tables", "page tables", Unit::kBytes}},
              .samples = 3};
  table.Add("baton", InFiber([] {
              return MeasureMemory(kWaitingTasks,
                                   [] { StartWaitingFibers(kWaitingTasks); });
            }));
  table.Add("thread", [] {
    return MeasureMemory(kWaitingTasks,
                         [] { StartSleepingThreads(kWaitingTasks); });
  });
  table.rows.push_back(GoRow({"waiting", std::to_string(kWaitingTasks)}));
  return table;
}

Sample QueueThenRun(int fibers) {
  const Meter meter;
  Scope scope;
  for (int i = 0; i < fibers; ++i) scope.Spawn([] {});
  Must(scope.Join());
  return meter.Finish(fibers);
}

// Makes the caller the root of `size` waiting fibers, with up to ten children
// each.
void WaitInTree(int size, WaitGroup& starting, Notification& never) {
  Scope children;
  for (int i = 0; i < 10; ++i) {
    const int share = (size - 1 + i) / 10;
    if (share == 0) continue;
    children.Spawn([&, share] { WaitInTree(share, starting, never); });
  }
  starting.Done();
  never.Wait().IgnoreError();  // Only cancellation ends it.
}

Sample CancelTree(int size) {
  WaitGroup starting;
  starting.Add(size);
  Notification never;
  Fiber<void> root = Spawn([&] { WaitInTree(size, starting, never); });
  Must(starting.Wait());
  const Meter meter;
  root.Cancel();
  root.Join();
  return meter.Finish(size);
}

// The bound leaves room for caches, which the larger size overflows. A cost
// that was proportional to the size would give 10.
void AddGrowth(Suite& suite, const std::string& name, std::string title,
               int usual, const std::function<Row::Run(int size)>& at_size) {
  Table table{.name = name, .title = std::move(title), .samples = 3};
  for (const int size : {usual, 10 * usual}) {
    table.Add(absl::StrCat("baton, ", size), at_size(size));
  }
  suite.targets.push_back(
      AtMost(1.5, name + ": cost of one at 10× the size / at the usual size",
             Ratio({name, table.rows[1].name}, {name, table.rows[0].name})));
  suite.tables.push_back(std::move(table));
}

}  // namespace

Suite MemorySuite(const Settings& /*settings*/) {
  return {.tables = {QueuedMemoryTable(), WaitingMemoryTable()},
          .targets = {AtMost(256, "bytes for a queued fiber",
                             Value({"queued", "baton Spawn", "resident"})),
                      AtMost(16 * 1024, "resident bytes for a waiting fiber",
                             Value({"waiting", "baton", "resident"}))}};
}

Suite GrowthSuite(const Settings& /*settings*/) {
  Suite suite;
  AddGrowth(suite, "queued", "Queue so many fibers, then run them: one fiber",
            100'000, [](int size) {
              return Undisturbed([=] { return QueueThenRun(size); });
            });
  AddGrowth(
      suite, "asleep", "A channel ring of so many fibers: one handoff", 900,
      [](int size) { return InFiber([=] { return ChannelRing(size); }); });
  AddGrowth(
      suite, "timers", "The same ring, with a deadline on every wait", 900,
      [](int size) {
        return InFiber([=] { return ChannelRing(size, /*timers=*/true); });
      });
  AddGrowth(suite, "slots", "Skynet on so many slots, on the same CPUs", 2,
            [](int slots) {
              return InFiber([] { return FiberSkynet(1'000'000); },
                             {.slots = slots});
            });
  AddGrowth(suite, "cancel",
            "Cancel and join a tree of so many waiting fibers: one fiber", 500,
            [](int size) { return InFiber([=] { return CancelTree(size); }); });
  return suite;
}

}  // namespace baton::bench
