// Chooses a suite's rows and takes their samples.

#ifndef BATON_TOOLS_BENCH_HARNESS_RUNNER_H_
#define BATON_TOOLS_BENCH_HARNESS_RUNNER_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/bench/harness/results.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// "SUITE/TABLE/ROW".
std::string RowId(const std::string& suite, const Table& table, const Row& row);

using RowFilter = std::function<bool(const std::string& id)>;

// A filter for the ids that contain a match of a POSIX extended regular
// expression, in either letter case. The empty pattern matches all.
absl::StatusOr<RowFilter> CompileFilter(const std::string& pattern);

struct RunOptions {
  RowFilter filter = [](const std::string&) { return true; };
  // How many samples to take, given how many the table asks for.
  std::function<int(int)> samples = [](int asked) { return asked; };
  // Told before each step what it is, and how much of the suite is done.
  std::function<void(const std::string& step, double done)> progress =
      [](const std::string&, double) {};
};

// Runs the rows that pass the filter, in rounds of one sample each. A row that
// skips or fails keeps no samples and is not run again. Targets are left out if
// they need a row that was not run. The caller must have only one thread.
SuiteResult RunSuite(const std::string& name, const Suite& suite,
                     const RunOptions& options);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_RUNNER_H_
