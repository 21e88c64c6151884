#include "tools/bench/server/scenarios.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/traffic.h"

namespace baton::bench {
namespace {

using Excess = LoadGenerator::Excess;

constexpr absl::Duration kSaturated = absl::Milliseconds(150);

bool HasWrk() {
  const char* const path = std::getenv("PATH");
  const std::vector<std::string> directories =
      absl::StrSplit(path != nullptr ? path : "", ':');
  return std::any_of(directories.begin(), directories.end(),
                     [](const std::string& directory) {
                       return access((directory + "/wrk").c_str(), X_OK) == 0;
                     });
}

// The number that starts the line of wrk's report on which `words` stand, or
// that follows them if they start it.
double WrkFigure(const std::string& report, const std::string& words) {
  const size_t at = report.find(words);
  if (at == std::string::npos) return 0;
  const size_t line = report.rfind('\n', at) + 1;
  return std::strtod(&report[line == at ? at + words.size() : line], nullptr);
}

}  // namespace

absl::StatusOr<Sample> MeasureTrivialLoad(const ServerModel& model,
                                          int connections) {
  const auto scenario = [&](Stage& stage, LoadGenerator& load) {
    load.Connect(connections);
    return MeasureSaturated(stage, load, connections, kSaturated);
  };
  return Stage::Run(model, {.connections = connections}, Mix{}, 0, scenario);
}

absl::StatusOr<Sample> MeasureWithWrk(const ServerModel& model,
                                      int connections) {
  if (!HasWrk()) return Skip("wrk is not on PATH");
  const auto scenario = [&](Stage& stage,
                            LoadGenerator& load) -> absl::StatusOr<Sample> {
    load.Connect(1);  // Waits until the server is up.
    const double cpu_before = stage.CpuNs();
    absl::StatusOr<Child> wrk = Child::Start([&] {
      return Exec(
          {"wrk", "-t1", "-d1s", absl::StrCat("-c", connections),
           absl::StrCat("http://127.0.0.1:", stage.ports().front(), "/job")});
    });
    if (!wrk.ok()) return wrk.status();
    const absl::StatusOr<std::string> report = wrk->Finish(absl::Seconds(5));
    if (!report.ok()) return report.status();
    const double requests = WrkFigure(*report, "requests in");
    if (requests == 0 || report->find("Non-2xx") != std::string::npos ||
        report->find("Socket errors") != std::string::npos) {
      return absl::InternalError("wrk reported errors");
    }
    return Sample{{"cpu", (stage.CpuNs() - cpu_before) / requests},
                  {"rate", WrkFigure(*report, "Requests/sec:")}};
  };
  return Stage::Run(model, {.connections = connections}, Mix{}, 0, scenario);
}

absl::StatusOr<Sample> MeasureTrickle(const ServerModel& model, uint64_t seed) {
  constexpr int kConnections = 64;
  const auto scenario = [&](Stage& stage, LoadGenerator& load) {
    load.Connect(kConnections);
    load.Offer(100, absl::Milliseconds(200), Excess::kQueue);
    const double cpu_before = stage.CpuNs();
    const int64_t start = NowNs();
    load.Offer(100, absl::Seconds(1), Excess::kQueue);
    load.Finish();
    return Sample{{"cpu_percent", 100 * (stage.CpuNs() - cpu_before) /
                                      static_cast<double>(NowNs() - start)}};
  };
  return Stage::Run(model, {.connections = kConnections}, {kShortJob}, seed,
                    scenario);
}

absl::StatusOr<Sample> MeasureIdleConnections(const ServerModel& model,
                                              int idle) {
  constexpr int kBusy = 64;
  const auto scenario = [&](Stage& stage, LoadGenerator& load) {
    load.Connect(kBusy);
    load.Saturate(kBusy, kWarmUp);
    load.Finish();
    const double threads = stage.Status("Threads");
    const double bytes = stage.Status("VmRSS");
    const double cpu = stage.CpuNs();
    load.Connect(idle);
    Sample sample{{"connect_cpu", (stage.CpuNs() - cpu) / idle},
                  {"bytes", (stage.Status("VmRSS") - bytes) / idle},
                  {"threads", stage.Status("Threads") - threads}};
    sample.merge(MeasureSaturated(stage, load, kBusy, kSaturated));
    return sample;
  };
  return Stage::Run(model, {.connections = kBusy + idle}, Mix{}, 0, scenario);
}

absl::StatusOr<Sample> MeasureOverload(const ServerModel& model,
                                       uint64_t seed) {
  constexpr int kConnections = 2000;
  constexpr absl::Duration kHalf = absl::Milliseconds(400);
  const auto scenario = [&](Stage& stage, LoadGenerator& load) {
    load.Connect(kConnections);
    const double capacity =
        MeasureSaturated(stage, load, 256, kSaturated)["rate"];
    load.Offer(2 * capacity, kHalf, Excess::kShed);
    const double midway_rss = stage.Status("VmHWM");
    load.TakeTally();
    load.Offer(2 * capacity, kHalf, Excess::kShed);
    const Tally tally = load.TakeTally();
    const double seconds = absl::ToDoubleSeconds(kHalf);
    Sample sample{{"rate", tally.answered() / seconds},
                  {"shed", static_cast<double>(tally.shed) / seconds},
                  {"threads", stage.Status("Threads")},
                  {"peak_rss", stage.Status("VmHWM")}};
    sample["growth"] = sample["peak_rss"] / midway_rss;
    absl::Duration recovery;
    for (absl::Duration last = kHalf;
         last == kHalf && recovery < absl::Seconds(3); recovery += last) {
      last = load.Offer(capacity / 2, kHalf, Excess::kShed);
    }
    sample["recovery"] = absl::ToDoubleNanoseconds(recovery);
    return sample;
  };
  return Stage::Run(model, {.connections = kConnections}, MixedJobs(), seed,
                    scenario);
}

}  // namespace baton::bench
