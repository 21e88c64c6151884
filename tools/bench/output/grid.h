// Results as rows of formatted cells, which the text and HTML writers lay out.

#ifndef BATON_TOOLS_BENCH_OUTPUT_GRID_H_
#define BATON_TOOLS_BENCH_OUTPUT_GRID_H_

#include <string>
#include <vector>

#include "tools/bench/harness/results.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// Three significant digits, but every digit before the point: "0.0123", "1.20",
// "12,346". NaN is "-".
std::string FormatNumber(double value);

// The same in a fitting multiple of the unit: "2.60 µs", "16.0 KiB", "3.10
// M/s".
std::string FormatValue(double value, Unit unit);

struct Grid {
  // The first row holds the headings; the first column, names.
  std::vector<std::vector<std::string>> cells;
  std::vector<std::string> notes = {};  // Such as why a row is absent.
};

Grid TableGrid(const TableResult& table);
// Notes it if a hypervisor disturbed the suite.
Grid TargetGrid(const SuiteResult& suite);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_OUTPUT_GRID_H_
