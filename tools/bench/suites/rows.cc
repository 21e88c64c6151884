#include "tools/bench/suites/rows.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/peers/threads.h"

namespace baton::bench {

int PoolSize(int threads) {
  return threads == kThreadPerCpu ? static_cast<int>(AllowedCpus().size())
                                  : threads;
}

Row::Run PoolBatch(const Batch& batch, int threads) {
  return [=] {
    PlainPool pool(PoolSize(threads));
    return PostBatch(pool, batch);
  };
}

Row::Run ThreadPerTaskBatch(const Batch& batch) {
  return [=] {
    GrowFutexHash();
    ThreadPerTask threads;
    Sample sample = PostBatch(threads, batch);
    sample.erase("threads");  // They have ended, so it is not their peak.
    return sample;
  };
}

Row::Run OnCpus(int count, Row::Run run) {
  return [count, run = std::move(run)]() -> absl::StatusOr<Sample> {
    const std::vector<int> cpus = AllowedCpus();
    if (std::ssize(cpus) < count) {
      return Skip(absl::StrCat("needs ", count, " CPUs"));
    }
    PinTo(std::span(cpus).first(count));
    return run();
  };
}

Row::Run BesideBusyProcesses(Row::Run run) {
  return [run = std::move(run)]() -> absl::StatusOr<Sample> {
    std::vector<Child> neighbours;
    for (const int cpu : AllowedCpus()) {
      absl::StatusOr<Child> neighbour = StartBusyProcess(cpu);
      if (!neighbour.ok()) return neighbour.status();
      neighbours.push_back(*std::move(neighbour));
    }
    return run();
  };
}

Sample SummarizeDelays(const std::vector<double>& delays) {
  return {{"p50", Percentile(delays, 0.5)},
          {"p99", Percentile(delays, 0.99)},
          {"max", Percentile(delays, 1)}};
}

}  // namespace baton::bench
