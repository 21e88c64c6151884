// Each sample finds the peak rate, and then offers 70% of it, a multiple of it,
// and half of it. No stall of the machine is cut out.

#include "tools/bench/server/shedding.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "baton/executor.h"
#include "baton/runtime.h"
#include "baton/serve.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/table.h"
#include "tools/bench/server/traffic.h"
#include "tools/serve/job_server.h"

namespace baton::bench {
namespace {

constexpr serve::Job kJob = {.cpu_us = 200};
constexpr absl::Duration kTarget = absl::Milliseconds(5);
constexpr absl::Duration kCalibration = absl::Milliseconds(150);
// The burst that a queue lets pass, and the time to get rid of it.
constexpr absl::Duration kOnset = absl::Milliseconds(250);

// What ended during one spell of load.
struct Spell {
  std::vector<double> latencies;  // Of those served, from the planned time.
  double refused = 0;
  absl::Duration until_calm;  // As LoadGenerator::Offer returns.
};

using Offer = absl::FunctionRef<Spell(double per_second, absl::Duration)>;

// `refusal_ns` is what a refusal takes from the serving CPU.
Sample Overload(Offer offer, double peak, double refusal_ns, int times,
                absl::Duration length) {
  const double seconds = absl::ToDoubleSeconds(length);
  const Spell below = offer(0.7 * peak, length);
  const Spell onset = offer(times * peak, kOnset);
  const Spell steady = offer(times * peak, length);
  const Spell after = offer(peak / 2, 2 * length);
  const double rate = static_cast<double>(steady.latencies.size()) / seconds;
  const double refusals = steady.refused / seconds;
  return {{"p99", Percentile(steady.latencies, 0.99)},
          {"onset_p99", Percentile(onset.latencies, 0.99)},
          {"rate", rate},
          {"refusals", refusals},
          {"peak", peak},
          {"share", rate / (peak * (1 - refusals * refusal_ns / 1e9))},
          {"recovery", absl::ToDoubleNanoseconds(after.until_calm)},
          {"refused_below", below.refused}};
}

ServerModel SheddingModel() {
  return {"baton Serve, shedding", [](const Duties& duties) {
            absl::StatusOr<Socket> listener = Socket::Adopt(duties.listener);
            if (!listener.ok()) return EXIT_FAILURE;
            Serve(*std::move(listener), serve::NewSheddingJobHandler,
                  {.queue_target = kTarget})
                .IgnoreError();
            return EXIT_FAILURE;
          }};
}

absl::StatusOr<Sample> MeasureServer(const ServerModel& model, uint64_t seed,
                                     int times, absl::Duration length) {
  // Enough for the onset. A request that finds none free is not sent.
  constexpr int kConnections = 3000;
  constexpr int kFew = 8;
  constexpr int kMany = 256;  // So that the server does not idle.
  return Stage::Run(
      model, {.connections = kConnections + kMany}, {kJob}, seed,
      [&](Stage& stage, LoadGenerator& load) -> absl::StatusOr<Sample> {
        // A refusal is taken to cost what an empty request does.
        LoadGenerator empty(stage.ports(), {}, seed);
        empty.Connect(kMany);
        const double refusal_ns =
            MeasureSaturated(stage, empty, kMany, kCalibration)["cpu"];
        if (!empty.status().ok()) return empty.status();
        load.Connect(kConnections);
        const double peak =
            MeasureSaturated(stage, load, kFew, kCalibration)["rate"];
        const auto offer = [&](double per_second, absl::Duration duration) {
          Spell spell = {.until_calm =
                             load.Offer(per_second, duration,
                                        LoadGenerator::Excess::kShed)};
          const Tally tally = load.TakeTally();
          for (const Timing& timing : tally.shorts) {
            spell.latencies.push_back(static_cast<double>(timing.latency_ns));
          }
          spell.refused = static_cast<double>(tally.refused);
          return spell;
        };
        return Overload(offer, peak, refusal_ns, times, length);
      });
}

// Schedules jobs from the calling thread, which spins.
class Feeder {
 public:
  Feeder() : latencies_(kMostTasks), executor_({.queue_target = kTarget}) {}

  double Peak() {
    const int64_t start = NowNs();
    while (NowNs() - start < absl::ToInt64Nanoseconds(kCalibration)) {
      if (Outstanding() < kFew) Schedule(NowNs());
    }
    const size_t served = std::exchange(taken_, done_.load());
    return static_cast<double>(taken_ - served) * 1e9 /
           static_cast<double>(NowNs() - start);
  }

  Spell Offer(double per_second, absl::Duration duration) {
    std::exponential_distribution<double> gap_ns(per_second / 1e9);
    Spell spell = {.until_calm = duration};
    const int64_t start = NowNs();
    const int64_t end = start + absl::ToInt64Nanoseconds(duration);
    for (int64_t next = start; next < end;
         next += std::llround(gap_ns(random_))) {
      while (NowNs() < next) {
      }
      if (Outstanding() <= kFew) {
        spell.until_calm =
            std::min(spell.until_calm, absl::Nanoseconds(NowNs() - start));
      }
      if (!Schedule(next)) ++spell.refused;
    }
    for (const size_t done = done_; taken_ < done; ++taken_) {
      latencies_[taken_].wait(0);
      spell.latencies.push_back(latencies_[taken_]);
    }
    return spell;
  }

 private:
  static constexpr size_t kFew = 8;
  static constexpr size_t kMostTasks = 1 << 17;

  size_t Outstanding() const { return accepted_ - done_; }

  bool Schedule(int64_t planned_ns) {
    const auto task = [this, planned_ns] {
      serve::RunJob(kJob);
      std::atomic<double>& latency = latencies_.at(done_++);
      latency = static_cast<double>(NowNs() - planned_ns);
      latency.notify_one();
    };
    const bool accepted = executor_.Schedule(task).ok();
    accepted_ += accepted ? 1 : 0;
    return accepted;
  }

  std::mt19937_64 random_{std::random_device()()};
  std::vector<std::atomic<double>> latencies_;  // In order of ending.
  std::atomic<size_t> done_ = 0;
  size_t accepted_ = 0;
  size_t taken_ = 0;
  Executor executor_;
};

// The feeder has a CPU of its own, and pays for the refusals.
absl::StatusOr<Sample> MeasureExecutor(int times, absl::Duration length) {
  const std::vector<int> cpus = AllowedCpus();
  if (cpus.size() < 2) return Skip("needs 2 CPUs");
  DropPrivileges();
  PinTo(cpus.back());
  if (absl::Status status = Init(); !status.ok()) return status;
  PinTo(cpus.front());
  Feeder feeder;
  const auto offer = [&](double per_second, absl::Duration duration) {
    return feeder.Offer(per_second, duration);
  };
  return Overload(offer, feeder.Peak(), /*refusal_ns=*/0, times, length);
}

void AddTargets(Suite& suite, const std::string& table,
                const std::string& row) {
  const auto value = [&](const char* metric) {
    return Value({table, row, metric});
  };
  const std::string of = absl::StrCat(table, ", ", row, ": ");
  const auto in = [](absl::Duration unit, Formula nanos) -> Formula {
    return [unit, nanos = std::move(nanos)](const Medians& medians) {
      return nanos(medians) / absl::ToDoubleNanoseconds(unit);
    };
  };
  suite.targets.insert(
      suite.targets.end(),
      {AtMost(4, of + "p99 / queue_target", in(kTarget, value("p99"))),
       AtLeast(0.9, of + "rate / peak less refusals", value("share")),
       AtMost(200, of + "ms to recover",
              in(absl::Milliseconds(1), value("recovery"))),
       AtMost(0, of + "refused at 70%", value("refused_below"))});
}

}  // namespace

Suite SheddingSuite(const Settings& settings) {
  serve::CalibrateJobs();
  const absl::Duration length = absl::Milliseconds(settings.quick ? 400 : 1000);
  const std::string executor = "baton Executor";
  const Models models = {SheddingModel(), ServeModel()};
  Suite suite;
  for (const int times : {2, 5}) {
    const std::string name = absl::StrCat(times, "x");
    AddServerTable(
        suite,
        {.name = name,
         .title = absl::StrCat(
             "Requests of ", kJob.cpu_us, " µs at ", times,
             " times what one CPU can serve, with a queue_target of ",
             absl::FormatDuration(kTarget)),
         .metrics = {{"p99", "p99 of those served"},
                     {"onset_p99", "at the onset"},
                     {"rate", "served", Unit::kPerSecond},
                     {"peak", "peak", Unit::kPerSecond},
                     {"refusals", "refused", Unit::kPerSecond},
                     {"recovery", "recovery"}},
         .samples = 5},
        models, [=](const ServerModel& model, uint64_t seed) {
          return MeasureServer(model, seed, times, length);
        });
    suite.tables.back().Add(executor,
                            [=] { return MeasureExecutor(times, length); });
    AddTargets(suite, name, models[0].name);
    AddTargets(suite, name, executor);
  }
  return suite;
}

}  // namespace baton::bench
