#include "tools/bench/output/grid.h"

#include <cmath>
#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace baton::bench {
namespace {

std::string Scaled(double value, double step,
                   std::initializer_list<const char*> suffixes) {
  const auto* suffix = suffixes.begin();
  while (std::abs(value) >= step - 0.5 && suffix + 1 != suffixes.end()) {
    value /= step;
    ++suffix;
  }
  return FormatNumber(value) + *suffix;
}

std::string Grouped(double value) {
  std::string digits = absl::StrFormat("%.0f", std::abs(value));
  for (size_t end = digits.size(); end > 3; end -= 3) {
    digits.insert(end - 3, 1, ',');
  }
  return value < 0 ? absl::StrCat("-", digits) : digits;
}

// Whole counts and limits need no zeros after the point.
std::string FormatCount(double value) {
  return std::isfinite(value) && value == std::round(value)
             ? Grouped(value)
             : FormatNumber(value);
}

std::vector<std::string> RowCells(const TableResult& table,
                                  const RowResult& row) {
  std::vector<std::string> cells = {row.name};
  for (const Metric& metric : table.metrics) {
    cells.push_back(FormatValue(row.Median(metric.key), metric.unit));
  }
  const double spread = row.Spread(table.metrics.front().key);
  const double ratio = table.RatioToBaseline(row);
  cells.insert(
      cells.begin() + 2,
      {std::isfinite(spread) ? absl::StrFormat("±%.0f%%", spread * 100) : "-",
       std::isfinite(ratio) ? FormatNumber(ratio) + "×" : "-"});
  return cells;
}

}  // namespace

std::string FormatNumber(double value) {
  if (!std::isfinite(value)) return "-";
  const double size = std::abs(value);
  if (size >= 99.95) return Grouped(value);
  if (size < 0.00005) return "0";
  int decimals = 1;
  for (double bound = 9.995; size < bound && decimals < 4; bound /= 10) {
    ++decimals;
  }
  return absl::StrFormat("%.*f", decimals, value);
}

std::string FormatValue(double value, Unit unit) {
  if (!std::isfinite(value)) return "-";
  switch (unit) {
    case Unit::kNanoseconds:
      return Scaled(value, 1000, {" ns", " µs", " ms", " s"});
    case Unit::kBytes:
      return Scaled(value, 1024, {" B", " KiB", " MiB", " GiB"});
    case Unit::kPerSecond:
      return Scaled(value, 1000, {" /s", " k/s", " M/s", " G/s"});
    case Unit::kCount:
      break;
  }
  return FormatCount(value);
}

Grid TableGrid(const TableResult& table) {
  std::vector<std::string> headings = {table.name};
  for (const Metric& metric : table.metrics) headings.push_back(metric.heading);
  headings.insert(headings.begin() + 2, {"spread", "ratio"});
  Grid grid{.cells = {headings}};
  for (const RowResult& row : table.rows) {
    if (row.status.ok()) {
      grid.cells.push_back(RowCells(table, row));
    } else {
      grid.notes.push_back(absl::StrCat(
          row.name,
          row.skipped() ? " skipped: " : " FAILED: ", row.status.message()));
    }
  }
  return grid;
}

Grid TargetGrid(const SuiteResult& suite) {
  Grid grid{.cells = {{"target", "measured", "bound", "verdict"}}};
  for (const TargetResult& target : suite.targets) {
    grid.cells.push_back(
        {target.what, FormatCount(target.value),
         absl::StrCat(target.at_most ? "≤ " : "≥ ", target.limit),
         std::string(target.Verdict())});
  }
  if (suite.stolen > 0.05) {
    grid.notes.push_back(
        absl::StrFormat("The hypervisor withheld %.0f%% of the CPUs' time, so "
                        "these figures are unreliable.",
                        suite.stolen * 100));
  }
  return grid;
}

}  // namespace baton::bench
