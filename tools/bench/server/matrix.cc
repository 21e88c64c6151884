#include "tools/bench/server/matrix.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/table.h"
#include "tools/bench/server/traffic.h"

namespace baton::bench {
namespace {

// The swept loads compute for 35 µs a request, so no CPU can serve 29,000/s.
constexpr std::array kSweptRates = {3000,  7000,  10000, 13000,
                                    16000, 19000, 22000};
constexpr double kTailLimitNs = 1e6;

std::vector<std::string> PeerNames() {
  std::vector<std::string> names;
  for (const ServerModel& peer : PeerModels()) names.push_back(peer.name);
  return names;
}

bool HasCompaction(const Load& load) {
  return load.setting.beside == Beside::kCompactionFiber ||
         load.setting.beside == Beside::kCompactionThread;
}

// Runs `measure` once all of the load's connections are open.
template <class Measure>
MeasureModel Connected(const Load& load, Measure measure) {
  return [load, measure](const ServerModel& model, uint64_t seed) {
    return Stage::Run(model, load.setting, load.mix, seed,
                      [&](Stage& stage, LoadGenerator& generator) {
                        generator.Connect(load.setting.connections);
                        return measure(stage, generator);
                      });
  };
}

// These peers leave short requests behind long ones, and so trail the others
// many times over. One sample is enough to show that.
void SampleLaggardsOnce(Table& table) {
  for (const ServerModel& model :
       {EpollPoolModel(), EpollLoopModel(), GoServerModel()}) {
    std::ranges::find(table.rows, model.name, &Row::name)->samples = 1;
  }
}

// The best peer is the one with the least short p99; CPU time is held to that
// same peer's.
void AddLoadTargets(Suite& suite, const Load& load, const std::string& row) {
  const auto add = [&](double bound, const char* what, Formula formula) {
    suite.targets.push_back(
        AtMost(bound, absl::StrCat(load.name, ", ", row, ": ", what),
               std::move(formula)));
  };
  const auto over_best = [&](const char* metric) {
    return OverBest({load.name, row, metric}, PeerNames(), "short_p99");
  };
  add(load.tail_bound, "short p99 / best peer", over_best("short_p99"));
  // A compaction job takes whatever CPU time is left.
  if (!HasCompaction(load)) add(1.1, "CPU / best peer", over_best("cpu"));
  if (load.mix.long_jobs.empty()) return;
  add(1.5, "long p99 / followers",
      Ratio({load.name, row, "long_p99"},
            {load.name, FollowersModel().name, "long_p99"}));
}

void AddLoad(Suite& suite, const Load& load, const Settings& settings) {
  Table table{.name = load.name,
              .title = absl::StrCat(load.per_second, " requests/s of 5 µs; ",
                                    load.title),
              .metrics = {{"short_p99", "short p99"},
                          {"short_p50", "p50"},
                          {"short_p999", "p99.9"},
                          {"long_p50", "long p50"},
                          {"long_p99", "p99"},
                          {"long_p999", "p99.9"},
                          {"cpu", "CPU/request"},
                          {"late_p99", "sent late p99"},
                          {"stalled", "% stalled", Unit::kCount}},
              .samples = 7};
  if (HasCompaction(load)) {
    table.metrics.push_back({"compactions", "job's rounds", Unit::kPerSecond});
  }
  const absl::Duration duration =
      absl::Milliseconds(settings.quick ? 250 : 625);
  AddServerTable(suite, std::move(table), AllModels(),
                 Connected(load, [rate = load.per_second, duration](
                                     Stage& stage, LoadGenerator& generator) {
                   return MeasureOpenLoop(stage, generator, rate, duration);
                 }));
  if (settings.quick && load.tail_bound < 1) {
    SampleLaggardsOnce(suite.tables.back());
  }
  for (const ServerModel& model : BatonModels()) {
    AddLoadTargets(suite, load, model.name);
  }
}

std::string AtRate(const std::string& metric, int rate) {
  return absl::StrCat(metric, "_at_", rate);
}

Sample MeasureSweep(const Stage& stage, LoadGenerator& generator,
                    int connections, absl::Duration step) {
  Sample sample;
  std::vector<RateStep> steps;
  for (const int rate : kSweptRates) {
    Sample at = MeasureOpenLoop(stage, generator, rate, step);
    for (const char* metric : {"short_p99", "long_p99", "cpu"}) {
      sample[AtRate(metric, rate)] = at[metric];
    }
    steps.push_back({static_cast<double>(rate), at["short_p99"]});
  }
  sample["rate_within_1ms"] = HighestRateWithin(steps, kTailLimitNs);
  sample["rate"] =
      MeasureSaturated(stage, generator, connections, step)["rate"];
  return sample;
}

void AddSweep(Suite& suite, const Load& load, const Settings& settings) {
  Table table{
      .name = load.sweep,
      .title = absl::StrCat("Requests of 5 µs; ", load.title,
                            ": the highest rate with a short p99 under 1 ms, "
                            "the rate served with every connection busy, and "
                            "the short p99 at each rate"),
      .metrics = {{"rate_within_1ms", "under 1 ms", Unit::kPerSecond},
                  {"rate", "saturated", Unit::kPerSecond}},
      .samples = 5};
  for (const int rate : kSweptRates) {
    table.metrics.push_back(
        {AtRate("short_p99", rate), absl::StrCat(rate, "/s")});
  }
  const absl::Duration step = absl::Milliseconds(settings.quick ? 125 : 375);
  AddServerTable(suite, std::move(table), AllModels(),
                 Connected(load, [connections = load.setting.connections, step](
                                     Stage& stage, LoadGenerator& generator) {
                   return MeasureSweep(stage, generator, connections, step);
                 }));
  if (settings.quick) SampleLaggardsOnce(suite.tables.back());
  for (const std::string length : {"short", "long"}) {
    Sweep plot{
        .title = absl::StrCat("p99 of the ", length, " requests; ", load.title),
        .x_label = "requests a second",
        .y_label = length + " p99",
        .unit = Unit::kNanoseconds};
    for (const int rate : kSweptRates) {
      plot.steps.push_back({static_cast<double>(rate), load.sweep,
                            AtRate(length + "_p99", rate)});
    }
    suite.sweeps.push_back(std::move(plot));
  }
  for (const ServerModel& model : BatonModels()) {
    for (const auto& [metric, what] :
         {std::pair{"rate_within_1ms", "rate under 1 ms"},
          {"rate", "saturated rate"}}) {
      suite.targets.push_back(AtLeast(
          1,
          absl::StrCat(load.sweep, ", ", model.name, ": ", what,
                       " / best peer"),
          OverBest({load.sweep, model.name, metric}, PeerNames(), metric,
                   /*more_is_better=*/true)));
    }
  }
}

}  // namespace

void AddMatrix(Suite& suite, const Settings& settings) {
  const std::vector<Load> loads = MatrixLoads();
  suite.matrix = {"p99 of the short requests, over the best peer's",
                  "short_p99"};
  for (const Load& load : loads) {
    AddLoad(suite, load, settings);
    suite.matrix.tables.push_back(load.name);
  }
  for (const Load& load : loads) {
    if (!load.sweep.empty()) AddSweep(suite, load, settings);
  }
}

}  // namespace baton::bench
