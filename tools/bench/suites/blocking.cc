#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

constexpr int kTakeovers = 200;
constexpr int64_t kTakeoverBlockNs = 500'000;

void BlockUnannounced() { BlockFor(absl::Nanoseconds(kTakeoverBlockNs)); }

void BlockAnnounced() {
  const BlockingRegion region;
  BlockUnannounced();
}

// `round` starts a task that reads the clock, blocks, and returns that reading.
Sample MeasureTakeovers(absl::FunctionRef<int64_t()> round) {
  std::vector<double> delays;
  for (int i = 0; i < kTakeovers; ++i) {
    const int64_t start = NowNs();
    delays.push_back(static_cast<double>(round() - start));
  }
  return SummarizeDelays(delays);
}

Row::Run FiberTakeovers(void (*block)()) {
  return InFiber([block] {
    return MeasureTakeovers([block] {
      Fiber<int64_t> next = Spawn(NowNs);
      block();
      return next.Join();
    });
  });
}

template <class Pool>
Sample PoolTakeovers(Pool&& pool) {
  return MeasureTakeovers([&] {
    int64_t started = 0;
    Countdown left(1);
    pool.Post([&] {
      started = NowNs();
      left.Arrive();
    });
    BlockUnannounced();
    left.Wait();
    return started;
  });
}

Table TakeoverTable() {
  Table table{.name = "takeover",
              .title =
                  "On one CPU, a task starts another and then blocks for "
                  "500 µs: until the other runs",
              .metrics = {kP50, kP99},
              .samples = 3};
  table.Add("baton", FiberTakeovers(BlockUnannounced));
  table.Add("baton, BlockingRegion", FiberTakeovers(BlockAnnounced));
  table.Add("pool with an idle thread",
            [] { return PoolTakeovers(PlainPool(1)); });
  table.Add("thread per task", [] { return PoolTakeovers(ThreadPerTask{}); });
  table.rows.push_back(GoRow({"takeover", std::to_string(kTakeovers),
                              std::to_string(kTakeoverBlockNs)}));
  for (Row& row : table.rows) row.run = OnCpus(1, std::move(row.run));
  return table;
}

Table SleepersTable(const char* name, const char* title) {
  constexpr Batch kBatch = {
      .tasks = 5000, .kind = Batch::kBlock, .amount = 1'000'000};
  Table table{name, title, {kTime, kCpu, kSwitches, kThreads}};
  table.Add("baton", InFiber([=] { return ScopeBatch(kBatch); }));
  table.Add("pool of 64", PoolBatch(kBatch, 64));
  // It would take seconds over the whole batch, at the same cost for each task.
  Batch part = kBatch;
  part.tasks = 100 * PoolSize(kThreadPerCpu);
  table.Add("pool, thread per CPU", PoolBatch(part, kThreadPerCpu));
  table.Add("thread per task", ThreadPerTaskBatch(kBatch));
  table.rows.push_back(GoRow(kBatch.GoArguments()));
  return table;
}

}  // namespace

Suite BlockingSuite(const Settings& /*settings*/) {
  const Table idle = SleepersTable(
      "idle", "5,000 tasks that each block for 1 ms in nanosleep: one task");
  Table busy =
      SleepersTable("busy", "The same beside a busy process on every CPU");
  busy.samples = 3;
  for (Row& row : busy.rows) row.run = BesideBusyProcesses(std::move(row.run));
  return {
      .tables = {TakeoverTable(), idle, busy},
      .targets = {AtMost(1.2, "baton / pool of 64",
                         Ratio({"idle", "baton"}, {"idle", "pool of 64"})),
                  AtMost(2, "baton / pool of 64, beside busy processes",
                         Ratio({"busy", "baton"}, {"busy", "pool of 64"}))}};
}

}  // namespace baton::bench
