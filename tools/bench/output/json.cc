#include "tools/bench/output/json.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

namespace baton::bench {
namespace {

// Writes NaN, a figure that was not measured, as null.
using Json = nlohmann::ordered_json;

const char* UnitName(Unit unit) {
  switch (unit) {
    case Unit::kNanoseconds:
      return "ns";
    case Unit::kBytes:
      return "bytes";
    case Unit::kPerSecond:
      return "per_second";
    case Unit::kCount:
      break;
  }
  return "count";
}

Json RowToJson(const TableResult& table, const RowResult& row) {
  Json json = {{"name", row.name}};
  if (!row.status.ok()) {
    json["status"] = row.skipped() ? "skipped" : "failed";
    json["reason"] = std::string(row.status.message());
    return json;
  }
  json["status"] = "ok";
  json["ratio"] = table.RatioToBaseline(row);
  std::set<std::string> keys;
  for (const Sample& sample : row.samples) {
    for (const auto& [key, value] : sample) {
      if (std::isfinite(value)) keys.insert(key);
    }
  }
  for (const std::string& key : keys) {
    json["metrics"][key] = {{"median", row.Median(key)},
                            {"spread", row.Spread(key)},
                            {"samples", row.Values(key)}};
  }
  return json;
}

Json TableToJson(const TableResult& table) {
  Json json = {{"name", table.name},
               {"title", table.title},
               {"baseline", table.baseline}};
  for (const Metric& metric : table.metrics) {
    json["columns"].push_back({{"metric", metric.key},
                               {"heading", metric.heading},
                               {"unit", UnitName(metric.unit)}});
  }
  for (const RowResult& row : table.rows) {
    json["rows"].push_back(RowToJson(table, row));
  }
  return json;
}

Json SuiteToJson(const SuiteResult& suite) {
  Json json = {{"name", suite.name},
               {"summary", suite.summary},
               {"stolen", suite.stolen},
               {"tables", Json::array()},
               {"targets", Json::array()}};
  for (const TableResult& table : suite.tables) {
    json["tables"].push_back(TableToJson(table));
  }
  for (const TargetResult& target : suite.targets) {
    json["targets"].push_back(
        {{"what", target.what},
         {"value", target.value},
         {target.at_most ? "at_most" : "at_least", target.limit},
         {"verdict", target.Verdict()}});
  }
  return json;
}

}  // namespace

std::string RunToJson(const RunResult& run) {
  Json json = {{"format", "baton-bench"},
               {"version", kJsonVersion},
               {"facts", Json::object()},
               {"suites", Json::array()}};
  for (const Fact& fact : run.facts) json["facts"][fact.name] = fact.value;
  for (const SuiteResult& suite : run.suites) {
    json["suites"].push_back(SuiteToJson(suite));
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace baton::bench
