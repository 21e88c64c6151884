// The suites that start short tasks: spawn, forkjoin and scaling.

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/libraries.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

void AddPoolsAndGo(Table& table, const Batch& batch) {
  table.Add("plain pool", PoolBatch(batch, kThreadPerCpu));
  table.Add("Asio", [=] { return AsioBatch(batch); });
  table.Add("TBB", [=] { return TbbBatch(batch); });
  table.rows.push_back(GoRow(batch.GoArguments()));
}

Table SpawnTable(std::string name, std::string title, const Batch& batch) {
  Table table{std::move(name), std::move(title), {kTime, kCpu, kSwitches}};
  table.Add("baton Spawn", InFiber([=] { return SpawnBatch(batch); }));
  table.Add("baton Scope", InFiber([=] { return ScopeBatch(batch); }));
  table.Add("baton Spawn, from a thread",
            OnMainThread([=] { return SpawnBatch(batch); }));
  AddPoolsAndGo(table, batch);
  table.Add("Boost.Fiber", [=] { return BoostFiberBatch(batch); });
  table.Add("thread per task", ThreadPerTaskBatch(batch));
  return table;
}

// Counting slows system calls down, so it has a table of its own.
Table SystemCallTable(const Table& timed) {
  Table table{.name = "syscalls",
              .title = "System calls for each task of those batches",
              .metrics = {{"syscalls", "system calls", Unit::kCount}},
              .samples = 3};
  for (const Row& row : timed.rows) {
    if (row.prepare != nullptr) continue;  // Another program's are not counted.
    table.Add(row.name, [run = row.run]() -> absl::StatusOr<Sample> {
      const absl::Status counting = CountSystemCalls();
      return counting.ok() ? run() : counting;
    });
  }
  return table;
}

std::string CpuTableName(int cpus) { return absl::StrCat("cpus-", cpus); }

Table ScalingTable(int cpus, const Batch& batch) {
  Table table{.name = CpuTableName(cpus),
              .title = absl::StrCat(
                  "A task of 400 rounds of malloc, computing and free, on ",
                  cpus, cpus == 1 ? " CPU" : " CPUs"),
              .metrics = {kTime, kCpu, kSwitches}};
  table.Add("baton", InFiber([=] { return ScopeBatch(batch); }));
  AddPoolsAndGo(table, batch);
  for (Row& row : table.rows) row.run = OnCpus(cpus, std::move(row.run));
  return table;
}

}  // namespace

Suite SpawnSuite(const Settings& settings) {
  const Table batch = SpawnTable(
      "batch", "Start 1,000 empty tasks, then wait for all: one task",
      {.tasks = 1000});
  const Table one =
      SpawnTable("one", "Start one empty task and wait for it", {.tasks = 1});
  Suite suite{
      .tables = {batch, one},
      .targets = {AtMost(1, "Spawn / Go, in batches",
                         Ratio({"batch", "baton Spawn"}, {"batch", "Go"})),
                  AtMost(0.01, "system calls for each fiber, in batches",
                         Value({"syscalls", "baton Spawn", "syscalls"}))}};
  if (settings.quick) return suite;
  suite.tables.insert(suite.tables.begin() + 1, SystemCallTable(batch));
  return suite;
}

Suite ForkJoinSuite(const Settings& /*settings*/) {
  constexpr int64_t kLeaves = 1'000'000;
  Table table{.name = "skynet",
              .title = "A tree of 1,000,000 leaves in which each task joins 10",
              .metrics = {kTime,
                          kCpu,
                          kSwitches,
                          kThreads,
                          {"peak_rss", "peak memory", Unit::kBytes}}};
  table.Add("baton", InFiber([] { return FiberSkynet(kLeaves); }));
  table.Add("TBB", [] { return TbbSkynet(kLeaves); });
  table.Add("Boost.Fiber", [] { return BoostFiberSkynet(kLeaves); });
  table.rows.push_back(GoRow({"skynet", std::to_string(kLeaves)}));
  return {.tables = {table},
          .targets = {
              AtMost(1.5, "baton / Go",
                     Ratio({"skynet", "baton"}, {"skynet", "Go"})),
              AtMost(200, "threads", Value({"skynet", "baton", "threads"}))}};
}

Suite ScalingSuite(const Settings& /*settings*/) {
  std::vector<int> counts = {1, 2};
  const int allowed = PoolSize(kThreadPerCpu);
  for (int cpus = 8; cpus < allowed; cpus *= 4) counts.push_back(cpus);
  if (allowed > 2) counts.push_back(allowed);
  Suite suite{.targets = {AtLeast(1.9, "baton's speed-up on two CPUs",
                                  Ratio({CpuTableName(1), "baton"},
                                        {CpuTableName(2), "baton"}))}};
  for (const int cpus : counts) {
    suite.tables.push_back(ScalingTable(
        cpus, {.tasks = 2000 * cpus, .kind = Batch::kAllocate, .amount = 400}));
  }
  return suite;
}

}  // namespace baton::bench
