#include <atomic>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/switchto.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/kernel_ring.h"
#include "tools/bench/peers/libraries.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

struct SwitchToGate {
  void Wait() { switchto::Wait(); }
  void PassTo(const SwitchToGate& next) { switchto::Switch(next.thread); }

  switchto::Thread thread = switchto::Self();
};

// Counts only the yields after which another fiber ran.
Sample YieldAround(int size) {
  std::atomic<int> last = 0;
  std::atomic<int64_t> switches = 0;
  const auto yield = [&](int self) {
    Yield();
    if (last.exchange(self) != self) ++switches;
  };
  Scope others;
  for (int i = 1; i < size; ++i) {
    others.Spawn([&, i] {
      while (!Cancelled()) yield(i);
    });
  }
  return Repeat([&] {
    for (int i = 0; i < 10; ++i) yield(0);
    return switches.exchange(0);
  });
}

Table RingTable(int size, const Settings& settings) {
  Table table{.name = absl::StrCat("ring-", size),
              .title = absl::StrCat(
                  size, " threads in a ring: one wakes the next and sleeps"),
              .samples = size == 2 ? 15 : 5};
  table.Add("baton channel", InFiber([=] { return ChannelRing(size); }));
  table.Add("baton Yield, one CPU",
            OnCpus(1, InFiber([=] { return YieldAround(size); })));
  using Ring = absl::StatusOr<Sample> (*)(RingShape);
  for (const auto& [mechanism, ring] :
       {std::pair<const char*, Ring>{"baton switchto",
                                     MeasureRing<SwitchToGate>},
        {"sched_yield", YieldRing},
        {"futex", FutexRing},
        {"pipe", PipeRing},
        {"eventfd", EventfdRing},
        {"condition variable", CondVarRing}}) {
    for (const auto& [where, placement] :
         {std::pair{"one CPU", Placement::kOneCpu},
          {"two CPUs", Placement::kTwoCpus},
          {"unpinned", Placement::kUnpinned}}) {
      if (settings.quick && placement == Placement::kTwoCpus) continue;
      table.Add(absl::StrCat(mechanism, ", ", where),
                [ring = ring, shape = RingShape{size, placement}] {
                  return ring(shape);
                });
    }
  }
  table.Add("Boost.Fiber channel", [=] { return BoostFiberRing(size); });
  const std::string members = std::to_string(size);
  table.rows.push_back(GoRow({"ring", members, "0"}, "Go channel"));
  table.rows.push_back(
      GoRow({"locked-ring", members}, "Go channel, locked threads"));
  if (size == 2) table.Add("empty system call, no switch", EmptySystemCall);
  return table;
}

Table AsleepTable() {
  constexpr int kSleepers = 9000;
  Table table{.name = "asleep",
              .title = "A ring of 2 while 9,000 others sleep",
              .samples = 3};
  table.Add("baton channel", InFiber([] {
              StartWaitingFibers(kSleepers);
              return ChannelRing(2);
            }));
  table.Add("futex, one CPU", [] {
    GrowFutexHash();
    StartSleepingThreads(kSleepers);
    return FutexRing({});
  });
  table.Add("futex, one CPU, default hash", [] {
    StartSleepingThreads(kSleepers);
    return FutexRing({});
  });
  table.rows.push_back(
      GoRow({"ring", "2", std::to_string(kSleepers)}, "Go channel"));
  return table;
}

}  // namespace

Suite SwitchSuite(const Settings& settings) {
  const Cell channel = {"ring-2", "baton channel"};
  Suite suite{
      .tables = {RingTable(2, settings)},
      .targets = {
          AtMost(1.2, "channel / futex on one CPU",
                 Ratio(channel, {"ring-2", "futex, one CPU"})),
          // One, but for a rare switch to a helper or to another process.
          AtMost(1.05, "kernel switches a handoff, in a ring of 16",
                 Value({"ring-16", "baton channel", "switches"})),
          AtMost(1.3, "channel with 9,000 asleep / with none",
                 Ratio({"asleep", "baton channel"}, channel))}};
  if (settings.quick) return suite;
  suite.tables.push_back(RingTable(16, settings));
  suite.tables.push_back(AsleepTable());
  return suite;
}

}  // namespace baton::bench
