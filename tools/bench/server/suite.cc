#include "tools/bench/server/suite.h"

#include <sys/mman.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/scenarios.h"
#include "tools/serve/job_session.h"

namespace baton::bench {
namespace {

using Models = std::vector<ServerModel>;
// The n-th sample of every row gets the seed n, and so the same arrivals.
using Measure =
    std::function<absl::StatusOr<Sample>(const ServerModel&, uint64_t seed)>;

constexpr int kHeadlineRate = 8000;
constexpr int kHeadlinePool = 8;

// Samples are taken in forked processes, so their count is in shared memory.
std::shared_ptr<uint64_t> NewSampleCount() {
  void* page = mmap(nullptr, sizeof(uint64_t), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<uint64_t*>(page),
          [](uint64_t* count) { munmap(count, sizeof(*count)); }};
}

void AddServerTable(Suite& suite, Table table, const Models& models,
                    const Measure& measure) {
  table.timeout = absl::Seconds(20);
  for (const ServerModel& model : models) {
    table.rows.push_back(
        {.name = model.name,
         .run = [model, measure,
                 count = NewSampleCount()] { return measure(model, ++*count); },
         .prepare = model.prepare});
  }
  suite.tables.push_back(std::move(table));
}

Formula ServeOver(const ServerModel& peer, const std::string& table,
                  const std::string& metric) {
  return Ratio({table, ServeModel().name, metric}, {table, peer.name, metric});
}

Formula OfServe(const std::string& table, const std::string& metric) {
  return Value({table, ServeModel().name, metric});
}

void AddMixedLoad(Suite& suite, const Settings& settings) {
  const ServerModel pool = EpollPoolModel(kHeadlinePool);
  const ServerModel threads = ThreadPerConnectionModel();
  Models models = {ServeModel(), pool, threads, GoServerModel()};
  std::vector<int> rates = {kHeadlineRate};
  if (!settings.quick) {
    models = {ServeModel(),
              FiberPerConnectionModel(),
              EpollLoopModel(),
              EpollPoolModel(2),
              pool,
              EpollPoolModel(64),
              threads,
              GoServerModel()};
    rates = {2000, 4000, kHeadlineRate, 12000, 16000};
  }
  Sweep short_tail{.title = "p99 of short requests among long ones",
                   .x_label = "requests a second",
                   .metric = "short_p99"};
  for (const int rate : rates) {
    const bool thorough = rate == kHeadlineRate && !settings.quick;
    // Many short samples, since one stall of the machine decides a sample's
    // p99.
    const absl::Duration duration = absl::Milliseconds(thorough ? 300 : 250);
    const std::string name = absl::StrCat("mixed-", rate);
    AddServerTable(
        suite,
        {.name = name,
         .title = absl::StrCat(
             rate,
             " requests/s of 5 us, of which 1% burn 3 ms and 1% block 5 ms; "
             "open loop, one CPU"),
         .metrics = {{"short_p99", "short p99"},
                     {"short_p50", "p50"},
                     {"short_p999", "p99.9"},
                     {"long_p50", "long p50"},
                     {"long_p99", "p99"},
                     {"long_p999", "p99.9"},
                     {"cpu", "CPU/request"},
                     {"late_p99", "sent late p99"}},
         .samples = thorough ? 15 : 5},
        models, [rate, duration](const ServerModel& model, uint64_t seed) {
          return MeasureMixedLoad(model, rate, duration, seed);
        });
    short_tail.steps.push_back({static_cast<double>(rate), name});
  }
  if (!settings.quick) {
    Sweep long_tail = short_tail;
    long_tail.title = "p99 of the long requests";
    long_tail.metric = "long_p99";
    suite.sweeps = {short_tail, long_tail};
  }

  const std::string table = absl::StrCat("mixed-", kHeadlineRate);
  const auto over_serve = [&](const ServerModel& peer) {
    return Ratio({table, peer.name, "short_p99"},
                 {table, ServeModel().name, "short_p99"});
  };
  suite.targets = {
      AtLeast(10, "short p99: pool of 8 / Serve", over_serve(pool)),
      AtLeast(2, "short p99: thread per connection / Serve",
              over_serve(threads)),
      AtMost(2, "long p99: Serve / pool of 8",
             ServeOver(pool, table, "long_p99"))};
}

std::vector<Metric> ThroughputMetrics() {
  return {{"cpu", "CPU/request"}, {"rate", "requests", Unit::kPerSecond}};
}

void AddTrivialLoad(Suite& suite, int connections) {
  const ServerModel fibers = FiberPerConnectionModel();
  const ServerModel loop = EpollLoopModel();
  const ServerModel pool = EpollPoolModel(kHeadlinePool);
  const ServerModel threads = ThreadPerConnectionModel();
  const ServerModel go = GoServerModel();
  const std::string table = absl::StrCat("trivial-", connections);
  AddServerTable(suite,
                 {.name = table,
                  .title = absl::StrCat("Trivial requests on ", connections,
                                        " connections; closed loop, one CPU"),
                  .metrics = ThroughputMetrics(),
                  .samples = 7},
                 {ServeModel(), fibers, loop, pool, threads, go},
                 [connections](const ServerModel& model, uint64_t) {
                   return MeasureTrivialLoad(model, connections);
                 });
  const std::string what = absl::StrCat("CPU, ", connections, " connections: ");
  suite.targets.insert(
      suite.targets.end(),
      {AtMost(1.2, what + "Serve / epoll loop", ServeOver(loop, table, "cpu")),
       AtMost(1, what + "Serve / Go", ServeOver(go, table, "cpu")),
       AtMost(2.0 / 3, what + "Serve / pool of 8",
              ServeOver(pool, table, "cpu")),
       AtMost(
           1.2, what + "fiber / thread per connection",
           Ratio({table, fibers.name, "cpu"}, {table, threads.name, "cpu"}))});
}

void AddWrkLoad(Suite& suite) {
  AddServerTable(suite,
                 {.name = "wrk",
                  .title = "Trivial requests on 64 connections, from wrk",
                  .metrics = ThroughputMetrics(),
                  .samples = 1},
                 {ServeModel(), EpollLoopModel(), EpollPoolModel(kHeadlinePool),
                  GoServerModel()},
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
      {ServeModel(), EpollPoolModel(kHeadlinePool), GoServerModel()},
      MeasureOverload);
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
  AddMixedLoad(suite, settings);
  AddTrivialLoad(suite, 64);
  if (settings.quick) return suite;
  AddTrivialLoad(suite, 2000);
  AddWrkLoad(suite);
  AddIdleConnections(suite);
  AddOverload(suite);
  return suite;
}

}  // namespace baton::bench
