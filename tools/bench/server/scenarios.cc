#include "tools/bench/server/scenarios.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/bench/harness/child.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/load.h"
#include "tools/serve/job_server.h"

namespace baton::bench {
namespace {

using Excess = LoadGenerator::Excess;
using Scenario =
    absl::FunctionRef<absl::StatusOr<Sample>(RunningServer&, LoadGenerator&)>;

constexpr absl::Duration kServerWarmUp = absl::Milliseconds(30);

// `connections` is the most that `scenario` will open.
absl::StatusOr<Sample> AgainstServer(const ServerModel& model, int connections,
                                     Workload workload, uint64_t seed,
                                     Scenario scenario) {
  constexpr size_t kOtherFiles = 64;
  const std::vector<int> cpus = AllowedCpus();
  if (cpus.size() < 2) return Skip("the load needs a second CPU");
  if (serve::RaiseFileLimit() < connections + kOtherFiles) {
    return Skip(
        absl::StrCat("ulimit -n is too low for ", connections, " connections"));
  }
  // The two ends of the list are the least likely to share a core.
  absl::StatusOr<RunningServer> server = StartServer(model, cpus.back());
  if (!server.ok()) return server.status();
  PinTo(cpus.front());
  LoadGenerator load(server->port, workload, seed);
  absl::StatusOr<Sample> sample = scenario(*server, load);
  return load.status().ok() ? sample : load.status();
}

double CpuNsOf(const RunningServer& server) {
  return static_cast<double>(ProcessCpuNs(server.process.pid()));
}

double StatusOf(const RunningServer& server, std::string_view field) {
  return ProcessStatus(field, server.process.pid());
}

Sample MeasureSaturated(const RunningServer& server, LoadGenerator& load,
                        int connections) {
  load.Saturate(connections, kServerWarmUp);
  load.Finish();
  load.TakeTally();
  const double cpu_before = CpuNsOf(server);
  const int64_t start = NowNs();
  load.Saturate(connections, absl::Milliseconds(150));
  load.Finish();
  const double answered = load.TakeTally().answered();
  return {{"cpu", (CpuNsOf(server) - cpu_before) / answered},
          {"rate", answered * 1e9 / static_cast<double>(NowNs() - start)}};
}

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

absl::StatusOr<Sample> MeasureMixedLoad(const ServerModel& model,
                                        int per_second, absl::Duration duration,
                                        uint64_t seed) {
  constexpr int kConnections = 256;
  const auto scenario = [&](RunningServer& server, LoadGenerator& load) {
    load.Connect(kConnections);
    load.Offer(per_second, kServerWarmUp, Excess::kQueue);
    load.Finish();
    load.TakeTally();
    const double cpu_before = CpuNsOf(server);
    load.Offer(per_second, duration, Excess::kQueue);
    load.Finish();
    const Tally tally = load.TakeTally();
    return Sample{{"cpu", (CpuNsOf(server) - cpu_before) / tally.answered()},
                  {"threads", StatusOf(server, "Threads")},
                  {"late_p99", Percentile(tally.late_ns, 0.99)},
                  {"short_p50", Percentile(tally.short_ns, 0.5)},
                  {"short_p99", Percentile(tally.short_ns, 0.99)},
                  {"short_p999", Percentile(tally.short_ns, 0.999)},
                  {"long_p50", Percentile(tally.long_ns, 0.5)},
                  {"long_p99", Percentile(tally.long_ns, 0.99)},
                  {"long_p999", Percentile(tally.long_ns, 0.999)}};
  };
  return AgainstServer(model, kConnections, Workload::kMixed, seed, scenario);
}

absl::StatusOr<Sample> MeasureTrivialLoad(const ServerModel& model,
                                          int connections) {
  const auto scenario = [&](RunningServer& server, LoadGenerator& load) {
    load.Connect(connections);
    return MeasureSaturated(server, load, connections);
  };
  return AgainstServer(model, connections, Workload::kTrivial, 0, scenario);
}

absl::StatusOr<Sample> MeasureWithWrk(const ServerModel& model,
                                      int connections) {
  if (!HasWrk()) return Skip("wrk is not on PATH");
  const auto scenario = [&](RunningServer& server,
                            LoadGenerator& load) -> absl::StatusOr<Sample> {
    load.Connect(1);  // Waits until the server is up.
    const double cpu_before = CpuNsOf(server);
    absl::StatusOr<Child> wrk = Child::Start([&] {
      return Exec({"wrk", "-t1", "-d1s", absl::StrCat("-c", connections),
                   absl::StrCat("http://127.0.0.1:", server.port, "/job")});
    });
    if (!wrk.ok()) return wrk.status();
    const absl::StatusOr<std::string> report = wrk->Finish(absl::Seconds(5));
    if (!report.ok()) return report.status();
    const double requests = WrkFigure(*report, "requests in");
    if (requests == 0 || report->find("Non-2xx") != std::string::npos ||
        report->find("Socket errors") != std::string::npos) {
      return absl::InternalError("wrk reported errors");
    }
    return Sample{{"cpu", (CpuNsOf(server) - cpu_before) / requests},
                  {"rate", WrkFigure(*report, "Requests/sec:")}};
  };
  return AgainstServer(model, connections, Workload::kTrivial, 0, scenario);
}

absl::StatusOr<Sample> MeasureIdleConnections(const ServerModel& model,
                                              int idle) {
  constexpr int kBusy = 64;
  const auto scenario = [&](RunningServer& server, LoadGenerator& load) {
    load.Connect(kBusy);
    load.Saturate(kBusy, kServerWarmUp);
    load.Finish();
    const double threads = StatusOf(server, "Threads");
    const double bytes = StatusOf(server, "VmRSS");
    const double cpu = CpuNsOf(server);
    load.Connect(idle);
    Sample sample{{"connect_cpu", (CpuNsOf(server) - cpu) / idle},
                  {"bytes", (StatusOf(server, "VmRSS") - bytes) / idle},
                  {"threads", StatusOf(server, "Threads") - threads}};
    sample.merge(MeasureSaturated(server, load, kBusy));
    return sample;
  };
  return AgainstServer(model, kBusy + idle, Workload::kTrivial, 0, scenario);
}

absl::StatusOr<Sample> MeasureOverload(const ServerModel& model,
                                       uint64_t seed) {
  constexpr int kConnections = 2000;
  constexpr absl::Duration kHalf = absl::Milliseconds(400);
  const auto scenario = [&](RunningServer& server, LoadGenerator& load) {
    load.Connect(kConnections);
    const double capacity = MeasureSaturated(server, load, 256)["rate"];
    load.Offer(2 * capacity, kHalf, Excess::kShed);
    const double midway_rss = StatusOf(server, "VmHWM");
    load.TakeTally();
    load.Offer(2 * capacity, kHalf, Excess::kShed);
    const Tally tally = load.TakeTally();
    const double seconds = absl::ToDoubleSeconds(kHalf);
    Sample sample{{"rate", tally.answered() / seconds},
                  {"shed", static_cast<double>(tally.shed) / seconds},
                  {"threads", StatusOf(server, "Threads")},
                  {"peak_rss", StatusOf(server, "VmHWM")}};
    sample["growth"] = sample["peak_rss"] / midway_rss;
    absl::Duration recovery;
    for (absl::Duration last = kHalf;
         last == kHalf && recovery < absl::Seconds(3); recovery += last) {
      last = load.Offer(capacity / 2, kHalf, Excess::kShed);
    }
    sample["recovery"] = absl::ToDoubleNanoseconds(recovery);
    return sample;
  };
  return AgainstServer(model, kConnections, Workload::kMixed, seed, scenario);
}

}  // namespace baton::bench
