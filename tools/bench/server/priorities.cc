#include "tools/bench/server/priorities.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <new>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/fiber.h"
#include "kernel_shim/clock.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/server/loads.h"
#include "tools/bench/server/models.h"
#include "tools/bench/server/stage.h"
#include "tools/bench/server/table.h"
#include "tools/bench/server/traffic.h"

namespace baton::bench {
namespace {

constexpr int kLoopsPerCpu = 2;
constexpr int kRequestsPerSecond = 4000;

void BecomeSchedIdle() {
  constexpr sched_param kNone = {};
  sched_setscheduler(0, SCHED_IDLE, &kNone);
}

// Computes for ever, and adds the CPU time that it gets to `total`.
[[noreturn]] void ComputeForever(std::atomic<int64_t>& total, int64_t spins) {
  const pid_t self = gettid();
  for (int64_t counted = kernel::ThreadCpuTime(self);;) {
    Spin(spins);
    const int64_t used = kernel::ThreadCpuTime(self);
    total += used - std::exchange(counted, used);
  }
}

enum class Loops { kNone, kFibers, kIdleThreads };

// Gives the figures of MeasureOpenLoop, the percentage of the CPU that the
// "requests" take, and that which the "background" gets.
absl::StatusOr<Sample> MeasureBeside(Loops loops, ServerModel model,
                                     const Mix& mix, uint64_t seed,
                                     absl::Duration duration, int64_t spins) {
  void* page = mmap(nullptr, sizeof(std::atomic<int64_t>),
                    PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return absl::ErrnoToStatus(errno, "mmap");
  auto& total = *new (page) std::atomic<int64_t>(0);
  model.serve = [&, serve = model.serve](const Duties& duties) {
    for (int i = 0; i < kLoopsPerCpu && loops != Loops::kNone; ++i) {
      if (loops == Loops::kFibers) {
        Spawn({.priority = Priority::kBackground}, [&] {
          ComputeForever(total, spins);
        }).Detach();
      } else {
        std::thread([&] {
          BecomeSchedIdle();
          ComputeForever(total, spins);
        }).detach();
      }
    }
    return serve(duties);
  };
  const Setting setting;
  return Stage::Run(
      model, setting, mix, seed, [&](Stage& stage, LoadGenerator& load) {
        load.Connect(setting.connections);
        const int64_t start = NowNs();
        const int64_t before = total;
        const double cpu_before = stage.CpuNs();
        Sample sample =
            MeasureOpenLoop(stage, load, kRequestsPerSecond, duration);
        const auto background = static_cast<double>(total - before);
        const double percent = static_cast<double>(NowNs() - start) / 100;
        sample["background"] = background / percent;
        sample["requests"] =
            (stage.CpuNs() - cpu_before - background) / percent;
        sample.erase("cpu");
        return sample;
      });
}

void AddBackground(Suite& suite, const std::string& name,
                   const std::string& title, const Mix& mix,
                   absl::Duration duration) {
  const int64_t spins = SpinsFor(absl::Microseconds(200));
  const auto beside = [](ServerModel model, const char* what) {
    absl::StrAppend(&model.name, what);
    return model;
  };
  const Models models = {
      ServeModel(), beside(ServeModel(), " + background fibers"),
      FollowersModel(), beside(FollowersModel(), " + SCHED_IDLE threads")};
  AddServerTable(
      suite,
      {.name = name,
       .title = absl::StrCat(kRequestsPerSecond, " requests/s of 5 µs", title,
                             ", alone and beside two endless loops"),
       .metrics = {{"short_p99", "short p99"},
                   {"short_p50", "p50"},
                   {"short_p999", "p99.9"},
                   {"requests", "% for requests", Unit::kCount},
                   {"background", "% for the loops", Unit::kCount}},
       .samples = 7},
      models, [=](const ServerModel& model, uint64_t seed) {
        const Loops loops = model.name == models[1].name   ? Loops::kFibers
                            : model.name == models[3].name ? Loops::kIdleThreads
                                                           : Loops::kNone;
        return MeasureBeside(loops, model, mix, seed, duration, spins);
      });
  const std::string alone = models[0].name;
  const std::string with = models[1].name;
  suite.targets.push_back(
      AtMost(1.3, name + ": short p99 with background fibers / without",
             Ratio({name, with, "short_p99"}, {name, alone, "short_p99"})));
  suite.targets.push_back(
      AtLeast(0.9, name + ": their share of the time that was left",
              [=](const Medians& of) {
                return of({name, with, "background"}) /
                       (100 - of({name, alone, "requests"}));
              }));
}

// One process serves two ports: the first as `urgent`, and the second as
// `ordinary`, which is offered `flood` requests a second. Measures the first.
absl::StatusOr<Sample> MeasureUrgent(const ServerModel& urgent,
                                     const ServerModel& ordinary,
                                     const serve::Job& job, double flood,
                                     uint64_t seed, absl::Duration duration) {
  constexpr Setting kSetting = {.connections = 576};
  constexpr int kUrgentConnections = 64;
  constexpr int kUrgentPerSecond = 1000;
  const absl::StatusOr<Listener> second = ListenOnLoopback();
  if (!second.ok()) return second.status();
  ServerModel both = urgent;
  both.serve = [&](const Duties& duties) {
    std::thread([&] {
      _exit(ordinary.serve({.listener = second->fd}));
    }).detach();
    return urgent.serve(duties);
  };
  return Stage::Run(
      both, kSetting, {kShortJob}, seed,
      [&](Stage& stage, LoadGenerator&) -> absl::StatusOr<Sample> {
        // The two generators share a CPU. The flood's spins, and gives way to
        // the other's, which sleeps.
        prctl(PR_SET_TIMERSLACK, 1);
        LoadGenerator probes(stage.ports(), {kShortJob}, seed,
                             LoadGenerator::Waiting::kSleep);
        LoadGenerator others({second->port}, {job}, ~seed);
        probes.Connect(kUrgentConnections);
        others.Connect(kSetting.connections - kUrgentConnections);
        std::atomic<bool> done = false;
        std::thread flooder([&] {
          BecomeSchedIdle();
          while (!done) {
            if (flood > 0)
              others.Offer(flood, kWarmUp, LoadGenerator::Excess::kShed);
          }
        });
        const int64_t start = NowNs();
        Sample sample =
            MeasureOpenLoop(stage, probes, kUrgentPerSecond, duration);
        done = true;
        flooder.join();
        sample["rate"] = others.tally().answered() * 1e9 /
                         static_cast<double>(NowNs() - start);
        if (!others.status().ok()) return others.status();
        if (!probes.status().ok()) return probes.status();
        return sample;
      });
}

void AddUrgent(Suite& suite, uint32_t micros, absl::Duration duration) {
  const std::string name = absl::StrCat("urgent-", micros);
  const double flood = 2e6 / micros;
  Table table{.name = name,
              .title = absl::StrCat(
                  "1000 urgent requests/s of 5 µs, on a port of their own, "
                  "beside requests of ",
                  micros, " µs at twice what can be served"),
              .metrics = {{"short_p99", "urgent p99"},
                          {"short_p50", "p50"},
                          {"rate", "others served", Unit::kPerSecond}},
              .samples = 7,
              .timeout = absl::Seconds(60)};
  const auto add = [&](const char* row, const ServerModel& urgent,
                       const ServerModel& ordinary, double rate) {
    table.Add(row, [=] {
      return MeasureUrgent(urgent, ordinary, {.cpu_us = micros}, rate, getpid(),
                           duration);
    });
  };
  const ServerModel high = ServeModel(Priority::kHigh);
  add("baton kHigh, idle", high, ServeModel(), 0);
  add("baton kHigh", high, ServeModel(), flood);
  add("baton kNormal", ServeModel(), ServeModel(), flood);
  add("two followers pools", FollowersModel(), FollowersModel(), flood);
  suite.tables.push_back(std::move(table));
  suite.targets.push_back(
      AtMost(3, name + ": p99 of kHigh, overloaded / idle",
             Ratio({name, "baton kHigh", "short_p99"},
                   {name, "baton kHigh, idle", "short_p99"})));
}

}  // namespace

void AddPriorityLoads(Suite& suite, const Settings& settings) {
  const absl::Duration duration =
      absl::Milliseconds(settings.quick ? 400 : 1000);
  AddBackground(suite, "background", "", {kShortJob}, duration);
  AddBackground(suite, "background-mixed", " and the mixed load's long ones",
                MixedJobs(), duration);
  for (const uint32_t micros : {50, 1000}) AddUrgent(suite, micros, duration);
}

}  // namespace baton::bench
