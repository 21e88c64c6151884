#include "tools/inspect/format.h"

#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "runtime/metrics/figures.h"

namespace baton::inspect {
namespace {

using internal::Figure;
using internal::kFibers;
using internal::kGauges;
using internal::kSpinMeaning;
using internal::kTotals;

constexpr size_t kLastBucket = QueueWaitHistogram::kBuckets - 1;

// A percentile is given once this many samples lie beyond it.
constexpr double kLeastBeyond = 10 - 1e-6;

uint64_t BoundNs(size_t bucket) { return uint64_t{1} << bucket; }

uint64_t TimedWaits(const QueueWaitHistogram& waits) {
  return std::accumulate(waits.counts.begin(), waits.counts.end(), uint64_t{0});
}

// The bucket that holds a percentile, as a bound with two digits or so.
std::string PercentileBound(const QueueWaitHistogram& waits, double fraction) {
  const auto timed = static_cast<double>(TimedWaits(waits));
  const double rank = fraction * timed;
  if (rank == 0 || (fraction < 1 && timed - rank < kLeastBeyond)) return "-";
  size_t bucket = 0;
  for (uint64_t seen = waits.counts[0];
       static_cast<double>(seen) < rank && bucket < kLastBucket;) {
    seen += waits.counts[++bucket];
  }
  if (bucket == kLastBucket) return ">17s";
  const auto bound = static_cast<int64_t>(BoundNs(bucket));
  int64_t unit = 1;
  while (bound >= unit * 100) unit *= 10;
  return "<" + absl::FormatDuration(absl::Ceil(absl::Nanoseconds(bound),
                                               absl::Nanoseconds(unit)));
}

std::string OneLine(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) +
         "\n";
}

constexpr char kRatesRow[] =
    "%7s %6s %7s %7s %7s %9s %9s %8s %9s %8s %5s %8s %9s\n";

}  // namespace

std::string StatsText(const Stats& stats) {
  constexpr char kRow[] = "  %-20s %12s  %s\n";
  std::string out;
  const auto append = [&](std::span<const Figure> figures) {
    for (const Figure& figure : figures) {
      absl::StrAppendFormat(&out, kRow, figure.name,
                            absl::StrCat(stats.*figure.value), figure.meaning);
    }
  };
  out += stats.slots != 0 ? "Now\n" : "Now (the runtime is not running)\n";
  append(kGauges);
  append(kFibers);
  out += "Since the process began\n";
  append(kTotals);
  absl::StrAppendFormat(
      &out, kRow, "spin_time",
      absl::FormatDuration(absl::Trunc(stats.spin_time, absl::Milliseconds(1))),
      kSpinMeaning);
  const QueueWaitHistogram& waits = stats.queue_wait;
  absl::StrAppendFormat(
      &out, "Run-queue wait, of %d timed\n  p50 %s  p90 %s  p99 %s  max %s\n",
      TimedWaits(waits), PercentileBound(waits, 0.5),
      PercentileBound(waits, 0.9), PercentileBound(waits, 0.99),
      PercentileBound(waits, 1));
  return out;
}

std::string StatsJson(const Stats& stats) {
  nlohmann::ordered_json json = {{"version", 1}};
  for (const auto figures :
       {std::span<const Figure>(kGauges), {kFibers}, {kTotals}}) {
    for (const Figure& figure : figures)
      json[figure.name] = stats.*figure.value;
  }
  json["spin_ns"] = absl::ToInt64Nanoseconds(stats.spin_time);
  json["queue_wait"] = {
      {"counts", stats.queue_wait.counts},
      {"sum_ns", absl::ToInt64Nanoseconds(stats.queue_wait.sum)}};
  return OneLine(json);
}

std::string RatesHeading() {
  return absl::StrFormat(kRatesRow, "running", "queued", "waiting", "blocked",
                         "threads", "spawn/s", "handoff/s", "steal/s",
                         "preempt/s", "retake/s", "spin%", "wait p99",
                         "computing");
}

std::string RatesRow(const Stats& before, const Stats& after,
                     absl::Duration elapsed) {
  const auto rate = [&](uint64_t Stats::*total) {
    return absl::StrFormat("%.0f",
                           static_cast<double>(after.*total - before.*total) /
                               absl::ToDoubleSeconds(elapsed));
  };
  QueueWaitHistogram waits = after.queue_wait;
  for (size_t i = 0; i <= kLastBucket; ++i) {
    waits.counts[i] -= before.queue_wait.counts[i];
  }
  const double spinning =
      absl::FDivDuration(after.spin_time - before.spin_time, elapsed);
  return absl::StrFormat(
      kRatesRow, absl::StrCat(after.running),
      absl::StrCat(after.unstarted + after.runnable),
      absl::StrCat(after.waiting), absl::StrCat(after.blocked),
      absl::StrCat(after.threads), rate(&Stats::spawned),
      rate(&Stats::handoffs), rate(&Stats::steals), rate(&Stats::preemptions),
      rate(&Stats::retakes), absl::StrFormat("%.1f", 100 * spinning),
      PercentileBound(waits, 0.99), absl::StrCat(after.computing));
}

std::string DumpJson(const internal::Dump& dump) {
  auto fibers = nlohmann::ordered_json::array();
  for (const internal::DumpEntry& entry : dump.entries) {
    nlohmann::ordered_json fiber = {{"depth", entry.depth},
                                    {"id", entry.id},
                                    {"name", entry.name},
                                    {"state", entry.state},
                                    {"cancelled", entry.cancelled}};
    if (!entry.reason.empty()) fiber["reason"] = entry.reason;
    if (!entry.detail.empty()) fiber["detail"] = entry.detail;
    fiber["priority"] = entry.priority;
    if (entry.connections) {
      fiber["connections"] = *entry.connections;
      fiber["idle_connections"] = entry.idle_connections;
    }
    if (entry.lock != 0) {
      fiber["lock"] = absl::StrCat("0x", absl::Hex(entry.lock));
      fiber["holder"] = {{"id", entry.holder.id},
                         {"name", entry.holder.name},
                         {"tid", entry.holder.tid},
                         {"readers", entry.holder.readers}};
    }
    if (entry.tid != 0) {
      fiber["tid"] = entry.tid;
      fiber["for_ns"] = absl::ToInt64Nanoseconds(entry.time_in_state);
    }
    fibers.push_back(std::move(fiber));
  }
  return OneLine({{"version", 1},
                  {"fibers", std::move(fibers)},
                  {"unlisted", dump.unlisted}});
}

}  // namespace baton::inspect
