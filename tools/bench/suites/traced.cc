// The suite that checks the tracer against the clock, and prices what is always
// on.

#include <sys/sdt.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "bpf/tracer.h"
#include "runtime/base/counters.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

// Two fibers take turns, so a lap is two handoffs.
Sample TimeRally() {
  constexpr int kLaps = 10'000;
  Channel<int> there(0);
  Channel<int> back(0);
  const Fiber<> partner = Spawn([&] {
    while (there.Receive().ok() && back.Send(0).ok()) {
    }
  });
  std::vector<double> handoffs;
  handoffs.reserve(kLaps);
  const int64_t start = NowNs();
  int64_t then = start;
  for (int lap = 0; lap < kLaps; ++lap) {
    Must(there.Send(lap));
    Must(back.Receive().status());
    const int64_t now = NowNs();
    handoffs.push_back(static_cast<double>(now - then) / 2);
    then = now;
  }
  return {{"time", Percentile(handoffs, 0.5)},
          {"mean", static_cast<double>(then - start) / (2 * kLaps)}};
}

absl::StatusOr<Sample> TraceRally() {
  const absl::Status available = trace::Tracer::CheckAvailable();
  if (!available.ok()) return Skip(std::string(available.message()));
  const auto tracer = trace::Tracer::Load(getpid());
  Must(tracer.status());
  Must((*tracer)->AttachProbes({"/proc/self/exe"}));
  (*tracer)->Start();
  Spawn(TimeRally).Join();
  (*tracer)->Stop();

  const trace::Recording recording = (*tracer)->Read();
  const auto mean = [&](baton_metric metric) {
    const baton_tally total = recording.histograms[metric].Total();
    return static_cast<double>(total.total_ns) /
           static_cast<double>(total.count);
  };
  const uint64_t median = recording.histograms[BATON_HANDOFF].PercentileNs(0.5);
  return Sample{{"time", static_cast<double>(median)},
                {"mean", mean(BATON_HANDOFF)},
                {"wake", mean(BATON_HANDOFF_WAKE)},
                {"switch", mean(BATON_HANDOFF_SWITCH)},
                {"return", mean(BATON_HANDOFF_RETURN)},
                {"trap", static_cast<double>(recording.trap_ns)}};
}

// Medians are compared. Tracing makes a lap several times as long, so the mean
// takes in that many more of the interruptions that come by the clock.
Table TracedHandoffTable() {
  Table table{
      .name = "handoff",
      .title = "A handoff between two fibers; its parts add up to the mean",
      .metrics = {{"time", "median"},
                  {"mean", "mean"},
                  {"wake", "wake call"},
                  {"switch", "until switch"},
                  {"return", "return"},
                  {"trap", "one trap"}},
      .timeout = absl::Seconds(30)};
  table.Add("timed", InFiber(TimeRally));
  table.Add("traced", TraceRally);
  return table;
}

template <class Step>
Sample RepeatAlone(Step step) {
  return Repeat([&] {
    constexpr int64_t kSteps = 10'000;
    for (int64_t i = 0; i < kSteps; ++i) step(i);
    return kSteps;
  });
}

// A fiber that never waits passes these four.
Sample ProbesAlone() {
  return RepeatAlone([](int64_t fiber) {
    STAP_PROBE2(baton_bench, spawn, fiber, fiber);
    STAP_PROBE3(baton_bench, start, fiber, fiber, fiber);
    STAP_PROBE3(baton_bench, resume, fiber, fiber, 0);
    STAP_PROBE2(baton_bench, end, fiber, fiber);
  });
}

// And is counted so.
Sample CountersAlone() {
  using internal::Counter;
  static internal::Counters counters;
  return RepeatAlone([](int64_t fiber) {
    for (const Counter counter : {Counter::kSpawned, Counter::kRseqPushes,
                                  Counter::kStarted, Counter::kFinished}) {
      counters.Add(counter);
    }
    if (internal::SampleTime() != 0) counters.AddQueueWait(fiber);
  });
}

// Whole runs vary by more than the 1% that is looked for. So the
// instrumentation of the cheapest operation is timed by itself.
Table AlwaysOnTable() {
  Table table{.name = "always-on",
              .title = "An empty fiber, and its instrumentation run alone",
              .metrics = {kTime}};
  table.Add("spawn and finish",
            InFiber([] { return SpawnBatch({.tasks = 1000}); }));
  table.Add("detached probes", ProbesAlone);
  table.Add("counters", CountersAlone);
  return table;
}

Formula PercentOfFiber(const char* row) {
  return [row](const Medians& of) {
    return 100 * of({"always-on", row}) / of({"always-on", "spawn and finish"});
  };
}

}  // namespace

Suite TracedSuite(const Settings& /*settings*/) {
  const Formula disagreement = [](const Medians& of) {
    return 100 *
           std::abs(of({"handoff", "traced"}) / of({"handoff", "timed"}) - 1);
  };
  return {.tables = {TracedHandoffTable(), AlwaysOnTable()},
          .targets = {AtMost(25, "median traced handoff, % off the timed one",
                             disagreement),
                      AtMost(1, "detached probes, % of an empty fiber",
                             PercentOfFiber("detached probes")),
                      AtMost(2, "counters, % of an empty fiber",
                             PercentOfFiber("counters"))}};
}

}  // namespace baton::bench
