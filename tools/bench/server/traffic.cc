#include "tools/bench/server/traffic.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tools/bench/harness/measure.h"
#include "tools/bench/server/heartbeat.h"
#include "tools/bench/server/stalls.h"

namespace baton::bench {
namespace {

// How long before a stall a request may have been planned and still be under
// way, on a server that is doing well.
constexpr int64_t kShortLeadNs = 1'500'000;
constexpr int64_t kLongLeadNs = 10'000'000;

// Watches the servers' CPUs and the generator from its construction on.
class StallWatch {
 public:
  StallWatch(const Stage& stage, const LoadGenerator& load) : load_(load) {
    for (const int cpu : stage.cpus()) heartbeats_.emplace_back(cpu);
  }

  std::vector<Interval> Stalls() {
    for (Heartbeat& heartbeat : heartbeats_) heartbeat.TakeStalls(of_servers_);
    std::vector<Interval> stalls = load_.tally().stalls;
    stalls.insert(stalls.end(), of_servers_.begin(), of_servers_.end());
    return stalls;
  }

 private:
  const LoadGenerator& load_;
  std::deque<Heartbeat> heartbeats_;
  std::vector<Interval> of_servers_;
};

void DiscardTraffic(LoadGenerator& load) {
  load.Finish();
  load.TakeTally();
}

void AddLatencies(Sample& sample, const std::string& kind,
                  const std::vector<double>& latencies) {
  sample[kind + "_requests"] = static_cast<double>(latencies.size());
  sample[kind + "_p50"] = Percentile(latencies, 0.5);
  sample[kind + "_p99"] = Percentile(latencies, 0.99);
  sample[kind + "_p999"] = Percentile(latencies, 0.999);
}

}  // namespace

Sample MeasureOpenLoop(const Stage& stage, LoadGenerator& load,
                       double per_second, absl::Duration duration) {
  constexpr auto kQueue = LoadGenerator::Excess::kQueue;
  StallWatch watch(stage, load);
  load.Offer(per_second, kWarmUp, kQueue);
  DiscardTraffic(load);
  const double rounds_before = stage.CompactionRounds();
  const double cpu_before = stage.CpuNs();
  const int64_t start = NowNs();
  const int64_t wanted_ns = absl::ToInt64Nanoseconds(duration);
  int64_t elapsed_ns = 0;
  int64_t spoilt_ns = 0;
  while (elapsed_ns - spoilt_ns < wanted_ns && elapsed_ns < 2 * wanted_ns &&
         load.status().ok()) {
    load.Offer(per_second, duration / 5, kQueue);
    elapsed_ns = NowNs() - start;
    spoilt_ns = SpoiltBy(watch.Stalls(), kShortLeadNs)
                    .LengthWithin({start, start + elapsed_ns});
  }
  const double rounds = stage.CompactionRounds() - rounds_before;
  load.Finish();
  const double cpu_ns = stage.CpuNs() - cpu_before;
  const std::vector<Interval> stalls = watch.Stalls();
  const Tally tally = load.TakeTally();
  const auto elapsed = static_cast<double>(elapsed_ns);
  Sample sample{{"cpu", cpu_ns / tally.answered()},
                {"threads", stage.Status("Threads")},
                {"compactions", rounds * 1e9 / elapsed},
                {"stalled", 100 * static_cast<double>(spoilt_ns) / elapsed},
                {"late_p99", Percentile(tally.late_ns, 0.99)}};
  AddLatencies(sample, "short",
               CalmLatencies(tally.shorts, SpoiltBy(stalls, kShortLeadNs)));
  AddLatencies(sample, "long",
               CalmLatencies(tally.longs, SpoiltBy(stalls, kLongLeadNs)));
  return sample;
}

Sample MeasureSaturated(const Stage& stage, LoadGenerator& load,
                        int connections, absl::Duration duration) {
  StallWatch watch(stage, load);
  load.Saturate(connections, kWarmUp);
  DiscardTraffic(load);
  const double cpu_before = stage.CpuNs();
  const int64_t start = NowNs();
  load.Saturate(connections, duration);
  load.Finish();
  const int64_t end = NowNs();
  const double cpu_ns = stage.CpuNs() - cpu_before;
  const int64_t running_ns =
      end - start - Intervals(watch.Stalls()).LengthWithin({start, end});
  const double answered = load.TakeTally().answered();
  return {{"cpu", cpu_ns / answered},
          {"rate", answered * 1e9 / static_cast<double>(running_ns)}};
}

double HighestRateWithin(std::span<const RateStep> steps, double limit) {
  for (size_t i = steps.size(); i-- > 0;) {
    const RateStep& within = steps[i];
    if (!(within.latency <= limit)) continue;
    if (i + 1 == steps.size()) return within.per_second;
    const RateStep& beyond = steps[i + 1];
    return std::lerp(within.per_second, beyond.per_second,
                     std::log(limit / within.latency) /
                         std::log(beyond.latency / within.latency));
  }
  return 0;
}

}  // namespace baton::bench
