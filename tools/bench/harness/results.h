// What a run measured: all that the text, JSON and HTML writers need.

#ifndef BATON_TOOLS_BENCH_HARNESS_RESULTS_H_
#define BATON_TOOLS_BENCH_HARNESS_RESULTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

struct RowResult {
  // The finite values that the samples gave for a metric.
  std::vector<double> Values(const std::string& metric) const;
  // These are NaN without enough values.
  double Median(const std::string& metric) const;
  double Spread(const std::string& metric) const;  // Half the IQR / median.

  bool is_baton() const { return name.starts_with("baton"); }
  bool skipped() const { return absl::IsUnimplemented(status); }
  bool failed() const { return !status.ok() && !skipped(); }

  std::string name;
  std::vector<Sample> samples = {};  // Empty unless `status` is OK.
  absl::Status status = absl::OkStatus();
};

struct TableResult {
  // A row's first metric over that of the row named `baseline`.
  double RatioToBaseline(const RowResult& row) const;
  const RowResult* Find(std::string_view row) const;

  std::string name;
  std::string title;
  std::vector<Metric> metrics;
  std::string baseline;  // The table's first row, selected or not.
  std::vector<RowResult> rows = {};
};

struct TargetResult {
  // "met", "missed" or "not measured".
  std::string_view Verdict() const;

  std::string what;
  double value = 0;
  double limit = 0;
  bool at_most = true;
};

struct SuiteResult {
  const TableResult* Find(std::string_view table) const;
  double Median(const Cell& cell) const;

  std::string name;
  std::string summary = {};
  std::vector<TableResult> tables = {};
  std::vector<TargetResult> targets = {};
  std::vector<Sweep> sweeps = {};
  Matrix matrix = {};
  double stolen = 0;  // The share of CPU time that a hypervisor withheld.
};

// One thing to know about the machine or the build, such as its kernel.
struct Fact {
  std::string name;
  std::string value;
};

struct RunResult {
  std::vector<Fact> facts;
  std::vector<SuiteResult> suites = {};
};

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_RESULTS_H_
