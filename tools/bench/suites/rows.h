// Rows and columns that several suites share.

#ifndef BATON_TOOLS_BENCH_SUITES_ROWS_H_
#define BATON_TOOLS_BENCH_SUITES_ROWS_H_

#include <vector>

#include "tools/bench/harness/suite.h"
#include "tools/bench/peers/workload.h"

namespace baton::bench {

// A PlainPool's size that stands for a thread for each allowed CPU.
inline constexpr int kThreadPerCpu = 0;

int PoolSize(int threads);

Row::Run PoolBatch(const Batch& batch, int threads);
Row::Run ThreadPerTaskBatch(const Batch& batch);

// Runs a row on the first `count` allowed CPUs.
Row::Run OnCpus(int count, Row::Run run);

// Runs a row beside a busy process on each allowed CPU.
Row::Run BesideBusyProcesses(Row::Run run);

// A distribution of delays in nanoseconds, and the columns that show it.
Sample SummarizeDelays(const std::vector<double>& delays);
inline const Metric kP50 = {"p50", "p50"};
inline const Metric kP99 = {"p99", "p99"};
inline const Metric kMax = {"max", "max"};

// Columns for what a Meter gives.
inline const Metric kTime = {"time", "time"};
inline const Metric kCpu = {"cpu", "CPU time"};
inline const Metric kSwitches = {"switches", "kernel switches", Unit::kCount};
inline const Metric kThreads = {"threads", "threads", Unit::kCount};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SUITES_ROWS_H_
