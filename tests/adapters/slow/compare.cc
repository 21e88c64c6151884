#include "tests/adapters/slow/compare.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/table.h"
#include "tools/bench/server/traffic.h"
#include "tools/serve/job.h"

namespace baton::bench {

void AddComparison(Suite& suite, const Comparison& comparison, const Load& load,
                   const Settings& settings) {
  // 5,000 requests a sample, as `baton bench server` has.
  const absl::Duration duration =
      absl::Seconds(settings.quick ? 500 : 5000) / comparison.per_second;
  const auto measure = [=](const ServerModel& model, uint64_t seed) {
    const auto offer = [&](Stage& stage, LoadGenerator& generator) {
      generator.Connect(comparison.connections, comparison.protocol);
      return MeasureOpenLoop(stage, generator, comparison.per_second, duration);
    };
    return Stage::Run(
        model, {.connections = comparison.connections}, load.mix, seed,
        [&](Stage& stage, LoadGenerator& usual) -> absl::StatusOr<Sample> {
          if (!comparison.client_has_threads) return offer(stage, usual);
          LoadGenerator sleeping(stage.ports(), load.mix, seed,
                                 LoadGenerator::Waiting::kSleep);
          Sample sample = offer(stage, sleeping);
          if (!sleeping.status().ok()) return sleeping.status();
          return sample;
        });
  };
  AddServerTable(suite,
                 {.name = load.name,
                  .title = absl::StrCat(
                      comparison.per_second, " requests/s on ",
                      comparison.connections, " connections; ", load.title),
                  .metrics = {{"short_p99", "short p99"},
                              {"short_p50", "p50"},
                              {"long_p99", "long p99"},
                              {"cpu", "CPU/request"},
                              {"threads", "threads", Unit::kCount},
                              {"late_p99", "sent late p99"},
                              {"stalled", "% stalled", Unit::kCount}},
                  .samples = 7},
                 comparison.models, measure);
  const std::string& ours = comparison.models[0].name;
  const std::string& theirs = comparison.models[1].name;
  const auto bound = [&](double limit, const char* what, const char* metric) {
    suite.targets.push_back(
        AtMost(limit, absl::StrCat(load.name, ": ", what, " / ", theirs),
               Ratio({load.name, ours, metric}, {load.name, theirs, metric})));
  };
  bound(0.5, "short p99", "short_p99");
  bound(1.1, "CPU", "cpu");
}

Suite Compare(const Comparison& comparison, const Settings& settings) {
  serve::CalibrateJobs();
  Suite suite;
  for (Load& load : MatrixLoads()) {
    if (load.name == "mixed-8000") {
      load.name = "mixed";
    } else if (load.name != "block-compute") {
      continue;
    }
    AddComparison(suite, comparison, load, settings);
  }
  return suite;
}

bool RunQuery(std::string_view query) {
  const std::optional<serve::Job> job = serve::ParseJob(query);
  if (job.has_value()) serve::RunJob(*job);
  return job.has_value();
}

}  // namespace baton::bench
