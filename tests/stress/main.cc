// The stress program. It works in rounds. Each starts a runtime with other
// options and other faults, runs random scenarios from several fibers and plain
// threads, shuts the runtime down, and measures what is left.
//
// The seed fixes every choice that the program makes, but not the kernel's: the
// same seed and round make a failure likely to recur, not certain.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "baton/fiber.h"
#include "baton/runtime.h"
#include "baton/stats.h"
#include "tests/stress/chaos.h"
#include "tests/stress/check.h"
#include "tests/stress/resources.h"
#include "tests/stress/scenarios.h"

ABSL_FLAG(absl::Duration, duration, absl::Seconds(60), "How long to run.");
ABSL_FLAG(uint64_t, seed, 0, "Fixes the random choices. Zero picks a seed.");
ABSL_FLAG(int, rounds, 48, "Into how many rounds to divide the duration.");
ABSL_FLAG(int, round, 0, "Repeat this round alone. Zero runs each in turn.");
ABSL_FLAG(std::string, scenario, "", "Run this scenario alone.");
ABSL_FLAG(absl::Duration, patience, absl::Seconds(60),
          "How long a round may overrun before that counts as a hang.");

namespace baton::stress {
namespace {

constexpr int kFiberDrivers = 4;
constexpr int kThreadDrivers = 2;
// With zero, the number follows the CPU mask.
constexpr std::array kSlotCounts = {1, 0, 2, 64, 0, 16};

// What the idle process may gain over the second half of a run.
constexpr int64_t kHeapSlackKib = 4096;

struct Round {
  int number;
  Options options;
  ChaosOptions chaos;
  bool mixes_classes;
  Random random;
};

template <class T, size_t N>
T Pick(Random& random, const T (&choices)[N]) {
  return choices[random.Below(N)];
}

Round PlanRound(uint64_t seed, int number) {
  Random random(Random(seed).Next() + number);
  const Options options = {
      .slots = kSlotCounts[(number - 1) % kSlotCounts.size()],
      .time_slice = absl::Microseconds(Pick(random, {50, 200, 200, 1000})),
      .preemption = Pick(random, {Preemption::kAuto, Preemption::kAuto,
                                  Preemption::kAuto, Preemption::kSignal,
                                  Preemption::kTick, Preemption::kCooperative}),
      .pinning = Pick(random, {Pinning::kAuto, Pinning::kOn, Pinning::kOff}),
      .max_threads = Pick(random, {64, 500, 500, 500}),
      .stack_size = Pick(random, {size_t{0}, size_t{1} << 20}),
  };
  const ChaosOptions chaos = {
      .delay_one_in = Pick(random, {0, 10, 100, 1000}),
      .signals = !random.OneIn(3),
      .migration = !random.OneIn(3),
      .failing_threads = random.OneIn(2),
      .resizing = options.slots == 0 || random.OneIn(4),
  };
  const bool mixes_classes = !random.OneIn(3);
  return {number, options, chaos, mixes_classes, random};
}

std::string Describe(const Round& round) {
  constexpr std::array kPreemptions = {"auto", "signal", "tick", "cooperative"};
  constexpr std::array kPinnings = {"auto", "on", "off"};
  const Options& options = round.options;
  const ChaosOptions& chaos = round.chaos;
  return absl::StrCat(
      "slots=", options.slots,
      " slice=", absl::FormatDuration(options.time_slice),
      " preemption=", kPreemptions[static_cast<int>(options.preemption)],
      " pinning=", kPinnings[static_cast<int>(options.pinning)],
      " max_threads=", options.max_threads,
      round.mixes_classes ? " priorities" : "",
      chaos.delay_one_in > 0 ? absl::StrCat(" delays=1/", chaos.delay_one_in)
                             : "",
      chaos.signals ? " signals" : "", chaos.migration ? " migration" : "",
      chaos.failing_threads ? " failing-threads" : "",
      chaos.resizing ? " resizing" : "");
}

// Runs scenarios one after another.
struct Driver {
  void Run(const std::vector<Scenario>& scenarios, Deadline end,
           Random random) {
    do {
      const Scenario& scenario = scenarios[random.Next() % scenarios.size()];
      current.store(scenario.name, std::memory_order_relaxed);
      Random own = random.Fork();
      scenario.run(own);
      ++completed;
      // Lets slots fall idle, so that they have to be woken.
      if (random.OneIn(8)) baton::SleepFor(random.Micros(3000));
    } while (end.Remaining() > absl::ZeroDuration());
    current.store("(done)", std::memory_order_relaxed);
  }

  std::atomic<const char*> current{"(not started)"};
  int64_t completed = 0;
};

using Drivers = std::array<Driver, kFiberDrivers + kThreadDrivers>;

// Fails the run unless it is destroyed by `limit`. It does not rely on baton.
class HangDetector {
 public:
  HangDetector(Deadline limit, const Drivers& drivers)
      : thread_([limit, &drivers](const std::stop_token& stop) {
          while (!stop.stop_requested()) {
            if (limit.Remaining() == absl::ZeroDuration()) Report(drivers);
            Block(absl::Milliseconds(20));
          }
        }) {}

 private:
  static void Report(const Drivers& drivers) {
    std::string what = "hang; the drivers are in:";
    for (const Driver& driver : drivers) {
      absl::StrAppend(&what, " ", driver.current.load());
    }
    Fail(what);
  }

  std::jthread thread_;
};

struct Outcome {
  int64_t scenarios = 0;
  Resources busy;  // Just before Shutdown.
  Resources idle;  // After it.
};

void Drive(Round& round, const std::vector<Scenario>& scenarios, Deadline end,
           Drivers& drivers) {
  std::vector<Fiber<>> fibers;
  std::vector<std::jthread> threads;
  // In a quiet round, nothing else comes along to hide a lost wake-up.
  const int stride = round.random.OneIn(4) ? kFiberDrivers : 1;
  for (int i = 0; i < std::ssize(drivers); i += stride) {
    auto run = [&, i, random = round.random.Fork()] {
      drivers[i].Run(scenarios, end, random);
    };
    if (i < kFiberDrivers) {
      fibers.push_back(Spawn({.name = absl::StrCat("driver ", i),
                              .priority = round.random.AnyPriority()},
                             run));
    } else {
      threads.emplace_back(run);
    }
  }
  for (Fiber<>& fiber : fibers) fiber.Join();
}

Outcome RunRound(Round round, const std::vector<Scenario>& scenarios,
                 absl::Duration length) {
  Outcome outcome;
  Drivers drivers;
  mixes_classes = round.mixes_classes;
  stops_fibers = round.options.preemption != Preemption::kAuto;
  {
    const HangDetector detector(length + absl::GetFlag(FLAGS_patience),
                                drivers);
    STRESS_CHECK_OK(Init(round.options));
    STRESS_CHECK(absl::IsFailedPrecondition(Init(round.options)));
    const Chaos chaos(round.chaos, round.random.Fork());
    Drive(round, scenarios, length, drivers);
    outcome.busy = MeasureResources();
    STRESS_CHECK_OK(Shutdown());
  }
  for (const Driver& driver : drivers) outcome.scenarios += driver.completed;
  Block(absl::Milliseconds(10));  // A joined thread lingers in /proc.
  outcome.idle = MeasureResources();
  // A slot's two are opened with its first socket, and outlive Shutdown.
  const int most_slots = std::max<int>(std::ranges::max(kSlotCounts),
                                       std::thread::hardware_concurrency());
  STRESS_CHECK(outcome.idle.poller_fds <= 2 * most_slots);
  return outcome;
}

// Compares the least that the idle process held in the last quarter of the run
// with the most in the first half. A leak raises the floor; noise does not.
void CheckFlat(const std::vector<Resources>& idle) {
  if (idle.size() < 4) return;
  const auto check = [&](const char* name, auto member, int64_t slack) {
    const auto less = [&](const Resources& a, const Resources& b) {
      return a.*member < b.*member;
    };
    const int64_t early =
        *std::max_element(idle.begin(), idle.begin() + idle.size() / 2, less).*
        member;
    const int64_t late =
        *std::min_element(idle.end() - idle.size() / 4, idle.end(), less).*
        member;
    if (late > early + slack) {
      Fail(absl::StrCat(name, " grew from ", early, " to ", late));
    }
  };
  check("threads", &Resources::threads, 0);
  check("fds", &Resources::fds, 0);
  check("the heap (KiB)", &Resources::heap_kib, kHeapSlackKib);
}

std::vector<Scenario> ChooseScenarios(const std::string& only) {
  std::vector<Scenario> chosen;
  std::string names;
  for (const auto& group : {TaskScenarios(), SyncScenarios(), SocketScenarios(),
                            PriorityScenarios()}) {
    for (const Scenario& scenario : group) {
      absl::StrAppend(&names, " ", scenario.name);
      if (only.empty() || only == scenario.name) chosen.push_back(scenario);
    }
  }
  if (chosen.empty()) {
    absl::FPrintF(stderr, "--scenario must be one of:%s\n", names);
  }
  return chosen;
}

int Run() {
  const absl::Duration duration = absl::GetFlag(FLAGS_duration);
  const int rounds = absl::GetFlag(FLAGS_rounds);
  const int only_round = absl::GetFlag(FLAGS_round);
  if (duration <= absl::ZeroDuration() || rounds < 1 || only_round < 0) {
    std::fputs("--duration, --rounds and --round must be positive\n", stderr);
    return 2;
  }
  const auto scenarios = ChooseScenarios(absl::GetFlag(FLAGS_scenario));
  if (scenarios.empty()) return 2;
  uint64_t seed = absl::GetFlag(FLAGS_seed);
  if (seed == 0) seed = Random(absl::GetCurrentTimeNanos()).Next() >> 32;

  InstallSignalHandlers();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  absl::PrintF(
      "seed %d; resources are given before/after Shutdown\n"
      "round  time scenarios  resident KiB    heap KiB  mappings   fds "
      "threads\n",
      seed);
  const Deadline end = duration;
  std::vector<Resources> history;
  int64_t total = 0;
  for (int done = 0; done < rounds; ++done) {
    const Round round = PlanRound(seed, only_round > 0 ? only_round : done + 1);
    SetRunDescription(absl::StrCat("--seed=", seed, " --round=", round.number,
                                   " (", Describe(round), ")"));
    const absl::Time start = absl::Now();
    const auto [count, busy, idle] =
        RunRound(round, scenarios, end.Remaining() / (rounds - done));
    absl::PrintF(
        "%5d %4.1fs %9d %6d/%-6d %5d/%-5d %4d/%-4d %2d/%-2d %4d/%-2d %s\n",
        round.number, absl::ToDoubleSeconds(absl::Now() - start), count,
        busy.resident_kib, idle.resident_kib, busy.heap_kib, idle.heap_kib,
        busy.mappings, idle.mappings, busy.fds, idle.fds, busy.threads,
        idle.threads, Describe(round));
    history.push_back(idle);
    total += count;
  }
  CheckFlat(history);
  const ChaosCounts chaos = CountChaos();
  absl::PrintF(
      "PASSED: %d scenarios, with %d delays, %d signals, %d migrations, %d "
      "CPU masks and %d refused threads\n",
      total, chaos.delays, chaos.signals, chaos.migrations, chaos.masks,
      chaos.refused_threads);
  return 0;
}

}  // namespace
}  // namespace baton::stress

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "runs every baton operation under injected faults");
  if (absl::ParseCommandLine(argc, argv).size() > 1) {
    std::fputs("only flags are accepted; see --helpfull\n", stderr);
    return 2;
  }
  return baton::stress::Run();
}
