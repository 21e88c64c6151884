#include "tools/bench/server/traffic.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "tools/bench/harness/measure.h"

namespace baton::bench {
namespace {

constexpr absl::Duration kWindow = absl::Milliseconds(125);
constexpr int64_t kStallNs = 2'000'000;

Window Observe(const Stage& stage, LoadGenerator& load,
               absl::FunctionRef<void()> traffic) {
  const double stolen = stage.StolenTicks();
  const double rounds = stage.CompactionRounds();
  const double cpu_ns = stage.CpuNs();
  const int64_t start = NowNs();
  traffic();
  Window window{.tally = load.TakeTally(),
                .elapsed_ns = static_cast<double>(NowNs() - start),
                .cpu_ns = stage.CpuNs() - cpu_ns,
                .compactions = stage.CompactionRounds() - rounds};
  if (stage.StolenTicks() > stolen || window.tally.pause_ns > kStallNs) {
    window.stalls = 1;
    load.Finish();  // Its backlog must not spill into the next window.
    window.tally.Add(load.TakeTally());
  }
  return window;
}

void DiscardTraffic(LoadGenerator& load) {
  load.Finish();
  load.TakeTally();
}

}  // namespace

Window SumCalmWindows(int count, int spare,
                      absl::FunctionRef<Window(bool last)> run) {
  Window sum;
  while (count > 0) {
    const Window window = run(count == 1);
    sum.stalls += window.stalls;
    if (window.stalls > 0 && spare-- > 0) continue;
    sum.tally.Add(window.tally);
    sum.elapsed_ns += window.elapsed_ns;
    sum.cpu_ns += window.cpu_ns;
    sum.compactions += window.compactions;
    --count;
  }
  return sum;
}

Sample MeasureOpenLoop(const Stage& stage, LoadGenerator& load,
                       double per_second, absl::Duration duration) {
  constexpr auto kQueue = LoadGenerator::Excess::kQueue;
  load.Offer(per_second, kWarmUp, kQueue);
  DiscardTraffic(load);
  const int count = std::max(1, static_cast<int>(duration / kWindow));
  // A backlog carries over from one window to the next.
  const Window sum = SumCalmWindows(count, count + 2, [&](bool last) {
    return Observe(stage, load, [&] {
      load.Offer(per_second, duration / count, kQueue);
      if (last) load.Finish();
    });
  });
  const Tally& tally = sum.tally;
  return {{"requests", tally.answered()},
          {"cpu", sum.cpu_ns / tally.answered()},
          {"threads", stage.Status("Threads")},
          {"compactions", sum.compactions * 1e9 / sum.elapsed_ns},
          {"stalls", sum.stalls},
          {"late_p99", Percentile(tally.late_ns, 0.99)},
          {"short_p50", Percentile(tally.short_ns, 0.5)},
          {"short_p99", Percentile(tally.short_ns, 0.99)},
          {"short_p999", Percentile(tally.short_ns, 0.999)},
          {"long_p50", Percentile(tally.long_ns, 0.5)},
          {"long_p99", Percentile(tally.long_ns, 0.99)},
          {"long_p999", Percentile(tally.long_ns, 0.999)}};
}

Sample MeasureSaturated(const Stage& stage, LoadGenerator& load,
                        int connections, absl::Duration duration) {
  load.Saturate(connections, kWarmUp);
  DiscardTraffic(load);
  const Window sum = SumCalmWindows(1, 2, [&](bool /*last*/) {
    return Observe(stage, load, [&] {
      load.Saturate(connections, duration);
      load.Finish();
    });
  });
  const double answered = sum.tally.answered();
  return {{"cpu", sum.cpu_ns / answered},
          {"rate", answered * 1e9 / sum.elapsed_ns}};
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
