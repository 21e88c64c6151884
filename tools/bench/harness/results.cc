#include "tools/bench/harness/results.h"

#include <cmath>

#include "tools/bench/harness/measure.h"

namespace baton::bench {

std::vector<double> RowResult::Values(const std::string& metric) const {
  std::vector<double> values;
  for (const Sample& sample : samples) {
    const auto found = sample.find(metric);
    if (found != sample.end() && std::isfinite(found->second)) {
      values.push_back(found->second);
    }
  }
  return values;
}

double RowResult::Median(const std::string& metric) const {
  return Percentile(Values(metric), 0.5);
}

double RowResult::Spread(const std::string& metric) const {
  const std::vector<double> values = Values(metric);
  if (values.size() < 2) return NAN;
  return (Percentile(values, 0.75) - Percentile(values, 0.25)) / 2 /
         std::abs(Percentile(values, 0.5));
}

const RowResult* TableResult::Find(std::string_view row) const {
  for (const RowResult& candidate : rows) {
    if (candidate.name == row) return &candidate;
  }
  return nullptr;
}

double TableResult::RatioToBaseline(const RowResult& row) const {
  const RowResult* base = Find(baseline);
  if (base == nullptr) return NAN;
  const std::string& metric = metrics.front().key;
  return row.Median(metric) / base->Median(metric);
}

std::string_view TargetResult::Verdict() const {
  if (std::isnan(value)) return "not measured";
  return (at_most ? value <= limit : value >= limit) ? "met" : "missed";
}

const TableResult* SuiteResult::Find(std::string_view table) const {
  for (const TableResult& candidate : tables) {
    if (candidate.name == table) return &candidate;
  }
  return nullptr;
}

double SuiteResult::Median(const Cell& cell) const {
  const TableResult* table = Find(cell.table);
  const RowResult* row = table != nullptr ? table->Find(cell.row) : nullptr;
  return row != nullptr ? row->Median(cell.metric) : NAN;
}

}  // namespace baton::bench
