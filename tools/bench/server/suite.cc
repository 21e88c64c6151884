#include "tools/bench/server/suite.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/bench/server/matrix.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/priorities.h"
#include "tools/bench/server/scenarios.h"
#include "tools/bench/server/table.h"
#include "tools/serve/job.h"

namespace baton::bench {
namespace {

Formula OfServe(const std::string& table, const std::string& metric) {
  return Value({table, ServeModel().name, metric});
}

std::vector<Metric> ThroughputMetrics() {
  return {{"cpu", "CPU/request"}, {"rate", "requests", Unit::kPerSecond}};
}

void AddTrivialLoad(Suite& suite, int connections) {
  const std::string table = absl::StrCat("trivial-", connections);
  AddServerTable(suite,
                 {.name = table,
                  .title = absl::StrCat("Trivial requests on ", connections,
                                        " connections; closed loop, one CPU"),
                  .metrics = ThroughputMetrics(),
                  .samples = 7},
                 AllModels(),
                 [connections](const ServerModel& model, uint64_t) {
                   return MeasureTrivialLoad(model, connections);
                 });
  const auto at_par = [&](const ServerModel& ours, const ServerModel& peer) {
    suite.targets.push_back(
        AtMost(1.1, absl::StrCat(table, ", ", ours.name, ": CPU / ", peer.name),
               Ratio({table, ours.name, "cpu"}, {table, peer.name, "cpu"})));
  };
  at_par(ServeModel(), EpollLoopModel());
  at_par(FiberPerConnectionModel(), ThreadPerConnectionModel());
}

void AddTrickle(Suite& suite) {
  Models models = BatonModels();
  models.push_back(FollowersModel());
  AddServerTable(suite,
                 {.name = "trickle",
                  .title = "100 requests/s of 5 µs",
                  .metrics = {{"cpu_percent", "% of a CPU", Unit::kCount}},
                  .samples = 1},
                 models, MeasureTrickle);
  for (const ServerModel& model : BatonModels()) {
    suite.targets.push_back(
        AtMost(2, absl::StrCat("trickle, ", model.name, ": % of a CPU"),
               Value({"trickle", model.name, "cpu_percent"})));
  }
}

void AddWrkLoad(Suite& suite) {
  AddServerTable(
      suite,
      {.name = "wrk",
       .title = "Trivial requests on 64 connections, from wrk",
       .metrics = ThroughputMetrics(),
       .samples = 1},
      {ServeModel(), EpollLoopModel(), EpollPoolModel(), GoServerModel()},
      [](const ServerModel& model, uint64_t) {
        return MeasureWithWrk(model, 64);
      });
}

void AddIdleConnections(Suite& suite) {
  for (const int idle : {900, 9000}) {
    AddServerTable(
        suite,
        {.name = absl::StrCat("idle-", idle),
         .title = absl::StrCat(idle, " idle connections beside 64 busy ones"),
         .metrics = {{"bytes", "resident each", Unit::kBytes},
                     {"threads", "threads added", Unit::kCount},
                     {"connect_cpu", "CPU/connection"},
                     {"cpu", "CPU/request"}},
         .samples = 1},
        {ServeModel(), EpollLoopModel(), GoServerModel()},
        [idle](const ServerModel& model, uint64_t) {
          return MeasureIdleConnections(model, idle);
        });
  }
  const auto growth = [](const std::string& metric) {
    return Ratio({"idle-9000", ServeModel().name, metric},
                 {"idle-900", ServeModel().name, metric});
  };
  suite.targets.insert(
      suite.targets.end(),
      {AtMost(2048, "bytes for each of 9,000 idle connections",
              OfServe("idle-9000", "bytes")),
       // A burst of connections may add a spare thread or two, however many.
       AtMost(8, "threads added by 9,000 idle connections",
              OfServe("idle-9000", "threads")),
       AtMost(1.5, "CPU/connection at ten times the connections",
              growth("connect_cpu")),
       AtMost(1.5, "CPU/request at ten times the connections", growth("cpu"))});
}

void AddOverload(Suite& suite) {
  AddServerTable(
      suite,
      {.name = "overload",
       .title = "The mixed requests at twice the rate served, then at half; "
                "shed while all 2000 connections are busy",
       .metrics = {{"recovery", "backlog gone in"},
                   {"rate", "served", Unit::kPerSecond},
                   {"shed", "shed", Unit::kPerSecond},
                   {"threads", "threads", Unit::kCount},
                   {"peak_rss", "peak resident", Unit::kBytes}},
       .samples = 1},
      {ServeModel(), EpollPoolModel(), GoServerModel()}, MeasureOverload);
  suite.targets.insert(
      suite.targets.end(),
      {AtMost(1e9, "overload: nanoseconds to recover",
              OfServe("overload", "recovery")),
       AtMost(1100, "overload: threads, with 1,024 handlers allowed",
              OfServe("overload", "threads")),
       AtMost(1.2, "overload: peak memory at its end / midway",
              OfServe("overload", "growth"))});
}

}  // namespace

Suite ServerSuite(const Settings& settings) {
  serve::CalibrateJobs();
  Suite suite;
  AddMatrix(suite, settings);
  AddPriorityLoads(suite, settings);
  AddTrivialLoad(suite, 64);
  AddTrivialLoad(suite, 2000);
  AddTrickle(suite);
  if (settings.quick) return suite;
  AddWrkLoad(suite);
  AddIdleConnections(suite);
  AddOverload(suite);
  return suite;
}

}  // namespace baton::bench
