#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "tools/bench/peers/libraries.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

Sample ExecutorBatch(const Batch& batch) {
  Executor executor;
  return batch.Measure([&] {
    for (int i = 0; i < batch.tasks; ++i) {
      Must(executor.Schedule([&batch] { batch.RunTask(); }));
    }
    Must(executor.Drain());
  });
}

Table ScheduleTable() {
  constexpr Batch kBatch = {.tasks = 1000};
  Table table{"batch",
              "Post 1,000 empty tasks, then wait for all: one task",
              {kTime, kCpu, kSwitches}};
  table.Add("baton Executor, from a fiber",
            InFiber([=] { return ExecutorBatch(kBatch); }));
  table.Add("baton Executor, from a thread",
            OnMainThread([=] { return ExecutorBatch(kBatch); }));
  table.Add("baton Scope", InFiber([=] { return ScopeBatch(kBatch); }));
  table.Add("Asio, from the pool", [=] { return AsioBatchFromPool(kBatch); });
  table.Add("Asio, from a thread", [=] { return AsioBatch(kBatch); });
  table.Add("plain pool", PoolBatch(kBatch, kThreadPerCpu));
  table.Add("TBB", [=] { return TbbBatch(kBatch); });
  return table;
}

// A fiber for each CPU schedules tasks on the one executor.
Row::Run FedFromEach(int cpus) {
  constexpr int kEach = 2000;
  const int64_t spins = SpinsFor(absl::Microseconds(1));
  return OnCpus(cpus, InFiber([=] {
                  Executor executor;
                  const auto feed = [&] {
                    for (int i = 0; i < kEach; ++i) {
                      Must(executor.Schedule([spins] { Spin(spins); }));
                    }
                  };
                  return Repeat([&] {
                    Scope feeders;
                    for (int i = 0; i < cpus; ++i) feeders.Spawn(feed);
                    Must(feeders.Join());
                    Must(executor.Drain());
                    return cpus * kEach;
                  });
                }));
}

Table FedTable() {
  Table table{"fed",
              "One Executor, fed tasks of 1 µs from every CPU: one task",
              {kTime, kCpu, kSwitches}};
  table.Add("baton, one CPU", FedFromEach(1));
  table.Add("baton, two CPUs", FedFromEach(2));
  return table;
}

// A fiber is held to the faster of Asio's two ways.
Formula GainOverAsio(std::string row) {
  return [row = std::move(row)](const Medians& of) {
    return std::fmin(of({"batch", "Asio, from the pool"}),
                     of({"batch", "Asio, from a thread"})) /
           of({"batch", row});
  };
}

void AddLoop(Suite& suite, const std::string& name, std::string title,
             size_t iterations, int64_t spins, bool uneven) {
  const auto make_loop = [=] {
    return Loop{std::vector<size_t>(iterations), spins, uneven};
  };
  const auto parallel_for = [=] {
    Loop loop = make_loop();
    return loop.Measure([&] {
      Must(ParallelFor(0, iterations, [&loop](size_t i) { loop.Iterate(i); }));
    });
  };
  Table table{name, std::move(title), {kTime, kCpu, kSwitches}};
  table.Add("baton ParallelFor", InFiber(parallel_for));
  table.Add("baton ParallelFor, from a thread", OnMainThread(parallel_for));
  table.Add("TBB", [=] { return TbbLoop(make_loop()); });
  table.Add("one thread", [=] {
    Loop loop = make_loop();
    return loop.Measure([&] {
      for (size_t i = 0; i < iterations; ++i) loop.Iterate(i);
    });
  });
  suite.tables.push_back(std::move(table));
  suite.targets.push_back(
      AtMost(1.15, "ParallelFor / TBB, " + name,
             Ratio({name, "baton ParallelFor"}, {name, "TBB"})));
}

}  // namespace

Suite ExecutorSuite(const Settings& /*settings*/) {
  Suite suite{
      .tables = {ScheduleTable(), FedTable()},
      .targets = {AtLeast(1.5, "Asio / Scope", GainOverAsio("baton Scope")),
                  AtLeast(1.5, "Asio / Executor, from a fiber",
                          GainOverAsio("baton Executor, from a fiber")),
                  AtLeast(1.5, "Asio / Executor, from a thread",
                          Ratio({"batch", "Asio, from a thread"},
                                {"batch", "baton Executor, from a thread"})),
                  AtLeast(1.7, "one Executor's tasks on two CPUs / on one",
                          Ratio({"fed", "baton, one CPU"},
                                {"fed", "baton, two CPUs"}))}};
  AddLoop(suite, "fine", "A loop of 200,000 iterations of 10 multiplications",
          200'000, 10, /*uneven=*/false);
  AddLoop(suite, "uneven",
          "A loop of 1,000 iterations that grow from 0 to 4,000 "
          "multiplications",
          1000, 2000, /*uneven=*/true);
  return suite;
}

}  // namespace baton::bench
