// Compares Serve with a leader/followers pool on two loads of `baton bench
// server`. It is meant for a guest of one CPU whose clock counts instructions.
// The generator shares that CPU, so the loads run at half their usual rates.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/traffic.h"
#include "tools/serve/job.h"

namespace baton::bench {
namespace {

constexpr uint64_t kRounds = 3;
constexpr absl::Duration kRoundLength = absl::Seconds(1);

int Rate(const Load& load) { return load.per_second / 2; }

// The median of each figure over the rounds. Ends the process on an error.
Sample Measure(const ServerModel& model, const Load& load) {
  std::map<std::string, std::vector<double>> rounds;
  for (uint64_t seed = 1; seed <= kRounds; ++seed) {
    const absl::StatusOr<Sample> sample = Stage::Run(
        model, load.setting, load.mix, seed,
        [&](Stage& stage, LoadGenerator& generator) {
          generator.Connect(load.setting.connections);
          return MeasureOpenLoop(stage, generator, Rate(load), kRoundLength);
        });
    if (!sample.ok()) {
      std::fprintf(stderr, "%s: %s\n", model.name.c_str(),
                   sample.status().ToString().c_str());
      std::exit(EXIT_FAILURE);
    }
    for (const auto& [key, value] : *sample) rounds[key].push_back(value);
  }
  Sample medians;
  for (const auto& [key, values] : rounds) {
    medians[key] = Percentile(values, 0.5);
  }
  return medians;
}

void Compare(const Load& load) {
  const Sample serve = Measure(ServeModel(), load);
  const Sample followers = Measure(FollowersModel(), load);
  std::printf("%d requests/s; %s\n  %-12s %9s %9s %6s\n", Rate(load),
              load.title.c_str(), "us", "Serve", "followers", "ratio");
  for (const auto& [key, heading] : {std::pair{"short_p99", "short p99"},
                                     {"long_p99", "long p99"},
                                     {"cpu", "CPU/request"}}) {
    std::printf("  %-12s %9.0f %9.0f %6.2f\n", heading, serve.at(key) / 1000,
                followers.at(key) / 1000, serve.at(key) / followers.at(key));
  }
  std::fflush(stdout);  // Or the next server would inherit the buffer.
}

}  // namespace
}  // namespace baton::bench

int main() {
  baton::serve::CalibrateJobs();
  int compared = 0;
  for (const baton::bench::Load& load : baton::bench::MatrixLoads()) {
    if (load.name != "mixed-8000" && load.name != "block-compute") continue;
    baton::bench::Compare(load);
    ++compared;
  }
  if (compared == 2) return EXIT_SUCCESS;
  std::fputs("a load is no longer in the matrix under its name\n", stderr);
  return EXIT_FAILURE;
}
