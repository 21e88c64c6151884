#include <algorithm>
#include <atomic>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/config.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

constexpr int kMostLoops = 4;  // Endless ones, for each slot.
constexpr int64_t kTimerSleepNs = 500'000;
constexpr int64_t kTimerRunNs = 300'000'000;

struct FiberPerTask {
  static void Post(std::function<void()> task) {
    Spawn(std::move(task)).Detach();
  }
};

// Keeps `count` tasks in a loop that makes no call, while this object lives.
class EndlessLoops {
 public:
  template <class Pool>
  EndlessLoops(Pool& pool, int count) : running_(count) {
    Countdown starting(count);
    for (int i = 0; i < count; ++i) {
      pool.Post([this, &starting] {
        starting.Arrive();
        while (!stop_.load(std::memory_order_relaxed)) Spin(100);
        running_.Arrive();
      });
    }
    starting.Wait();
  }

  ~EndlessLoops() {
    stop_ = true;
    running_.Wait();
  }

 private:
  std::atomic<bool> stop_ = false;
  Countdown running_;
};

// Posts without waiting for the last task, so a stall delays many of them. The
// loops end after the last post, which bounds the delay in a pool they fill.
template <class Pool>
Sample MeasureStartDelays(Pool&& pool, int loops) {
  constexpr int kProbes = 400;
  std::vector<double> delays(kProbes);
  Countdown left(kProbes);
  {
    const EndlessLoops endless(pool, loops);
    std::minstd_rand random;
    for (double& delay : delays) {
      BlockFor(absl::Microseconds(100 + random() % 800));
      pool.Post([&delay, &left, posted = NowNs()] {
        delay = static_cast<double>(NowNs() - posted);
        left.Arrive();
      });
    }
  }
  left.Wait();
  return SummarizeDelays(delays);
}

// From posting a task that computes for `spins` to its end, beside one loop.
template <class Pool>
Sample MeasureTaskTimes(Pool&& pool, int64_t spins) {
  constexpr int kTasks = 100;
  std::vector<double> times(kTasks);
  const EndlessLoops endless(pool, 1);
  std::minstd_rand random;
  for (double& time : times) {
    BlockFor(absl::Microseconds(1000 + random() % 2000));
    Countdown left(1);
    pool.Post([&time, &left, spins, posted = NowNs()] {
      Spin(spins);
      time = static_cast<double>(NowNs() - posted);
      left.Arrive();
    });
    left.Wait();
  }
  return SummarizeDelays(times);
}

// How late `sleep` returns, again and again.
Sample MeasureLateness(void (*sleep)(absl::Duration)) {
  std::vector<double> delays;
  for (const int64_t begin = NowNs(); NowNs() - begin < kTimerRunNs;) {
    const int64_t due = NowNs() + kTimerSleepNs;
    sleep(absl::Nanoseconds(kTimerSleepNs));
    delays.push_back(static_cast<double>(NowNs() - due));
  }
  return SummarizeDelays(delays);
}

Sample MeasureFiberLateness() {
  return MeasureLateness(
      [](absl::Duration duration) { baton::SleepFor(duration); });
}

// Runs `measure` on the main thread, telling it the number of slots, and adds
// the time slice to its sample.
Row::Run WithRuntime(const std::function<Sample(int slots)>& measure,
                     const Options& options = {}) {
  return [=] {
    const internal::Config config = internal::ResolveConfig(options).value();
    Must(Init(options));
    Sample sample = measure(config.slots);
    sample["slice"] = static_cast<double>(config.slice);
    return sample;
  };
}

// Names baton's row with so many endless loops for each slot.
std::string LoopsRow(int loops) {
  return loops == 1 ? "baton" : absl::StrCat("baton, ", loops, " loops a slot");
}

Table StartTable() {
  Table table{.name = "start",
              .title =
                  "With an endless loop for each CPU: from a thread "
                  "posting a task to its start",
              .metrics = {kP99, kP50, kMax},
              .samples = 5};
  const auto on_fibers = [](int loops, const Options& options = {}) {
    return WithRuntime(
        [loops](int slots) {
          return MeasureStartDelays(FiberPerTask{}, loops * slots);
        },
        options);
  };
  for (int loops = 1; loops <= kMostLoops; ++loops) {
    table.Add(LoopsRow(loops), on_fibers(loops));
  }
  table.Add("baton, kTick", on_fibers(1, {.preemption = Preemption::kTick}));
  table.Add("baton, kSignal",
            on_fibers(1, {.preemption = Preemption::kSignal}));
  const int cpus = PoolSize(kThreadPerCpu);
  table.Add("pool, thread per CPU",
            [=] { return MeasureStartDelays(PlainPool(cpus), cpus); });
  table.Add("pool of 64", [=] {
    return MeasureStartDelays(PlainPool(64), std::min(cpus, 64));
  });
  table.Add("thread per task",
            [=] { return MeasureStartDelays(ThreadPerTask{}, cpus); });
  return table;
}

Table TimerTable() {
  Table table{.name = "timer",
              .title =
                  "With an endless loop for each CPU: how late a sleep of "
                  "500 µs ends",
              .metrics = {kP99, kP50, kMax},
              .samples = 5};
  for (int loops = 1; loops <= kMostLoops; ++loops) {
    table.Add(LoopsRow(loops), WithRuntime([loops](int slots) {
                FiberPerTask fibers;
                const EndlessLoops endless(fibers, loops * slots);
                return Spawn(MeasureFiberLateness).Join();
              }));
  }
  table.Add("thread per task", [] {
    ThreadPerTask threads;
    const EndlessLoops endless(threads, PoolSize(kThreadPerCpu));
    return MeasureLateness(BlockFor);
  });
  table.rows.push_back(GoRow(
      {"timer", std::to_string(kTimerSleepNs), std::to_string(kTimerRunNs)}));
  return table;
}

void AddTaskBesideLoop(Suite& suite, int micros) {
  const int64_t spins = SpinsFor(absl::Microseconds(micros));
  Table table{.name = absl::StrCat("task-", micros),
              .title = absl::StrCat(
                  "On one CPU with an endless loop: from posting a task of ",
                  micros, " µs to its end"),
              .metrics = {kP50, kP99},
              .samples = 5};
  table.Add("baton", OnMainThread([=] {
              return MeasureTaskTimes(FiberPerTask{}, spins);
            }));
  table.Add("pool of 64",
            [=] { return MeasureTaskTimes(PlainPool(64), spins); });
  table.Add("thread per task",
            [=] { return MeasureTaskTimes(ThreadPerTask{}, spins); });
  for (Row& row : table.rows) row.run = OnCpus(1, std::move(row.run));
  suite.targets.push_back(AtMost(
      1.3,
      absl::StrCat("median task of ", micros, " µs: baton / best of threads"),
      OverBest({table.name, "baton", "p50"}, {"pool of 64", "thread per task"},
               "p50")));
  suite.tables.push_back(std::move(table));
}

Table ComputeTable() {
  const Batch batch = {.tasks = 2000,
                       .kind = Batch::kSpin,
                       .amount = SpinsFor(absl::Milliseconds(1))};
  Table table{.name = "compute",
              .title = "2,000 tasks that each compute for 1 ms: one task",
              .metrics = {kTime, kSwitches, kThreads},
              .samples = 5};
  table.Add("baton", InFiber([=] { return ScopeBatch(batch); }));
  table.Add("pool, thread per CPU", PoolBatch(batch, kThreadPerCpu));
  // No target needs the other rows, and the whole batch takes a second.
  Batch half = batch;
  half.tasks /= 2;
  table.Add("pool of 64", PoolBatch(half, 64));
  table.Add("thread per task", ThreadPerTaskBatch(half));
  table.rows.push_back(GoRow(half.GoArguments()));
  return table;
}

}  // namespace

Suite PreemptSuite(const Settings& /*settings*/) {
  Suite suite{
      .tables = {StartTable(), TimerTable(), ComputeTable()},
      .targets = {AtMost(1.08, "1 ms tasks: baton / pool with a thread per CPU",
                         Ratio({"compute", "baton"},
                               {"compute", "pool, thread per CPU"})),
                  AtMost(50, "1 ms tasks: threads",
                         Value({"compute", "baton", "threads"}))}};
  for (const auto& [table, what] : {std::pair{"start", "a new fiber's wait"},
                                    {"timer", "a timer's lateness"}}) {
    for (int loops = 1; loops <= kMostLoops; ++loops) {
      const std::string row = LoopsRow(loops);
      suite.targets.push_back(
          AtMost(2.5,
                 absl::StrCat("p99 of ", what, ", in slices, beside ", loops,
                              " a slot"),
                 Ratio({table, row, "p99"}, {table, row, "slice"})));
    }
  }
  for (const int micros : {250, 500, 1000}) AddTaskBesideLoop(suite, micros);
  for (Table& table : suite.tables) {
    for (Row& row : table.rows) {
      row.run = [run = std::move(row.run)] {
        DropPrivileges();
        return run();
      };
    }
  }
  return suite;
}

}  // namespace baton::bench
