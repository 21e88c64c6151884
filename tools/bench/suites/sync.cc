#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "tools/bench/peers/go.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

using Team = Sample (*)(int, double, absl::FunctionRef<void(int)>);

// Each member locks, spins, unlocks and spins again, `rounds` times.
struct Contention {
  int size;
  int rounds;
  int spins;
};

// The lock is taken on a second thread even when there is no contention: glibc
// leaves out the atomic instructions in a process that has only one.
template <class Lock>
absl::StatusOr<Sample> Contend(Team team, const Contention& work) {
  Lock lock;
  int64_t count = 0;
  const int64_t total = int64_t{work.size} * work.rounds;
  Sample sample = team(work.size, static_cast<double>(total), [&, work](int) {
    for (int i = 0; i < work.rounds; ++i) {
      {
        const std::lock_guard held(lock);
        ++count;
        Spin(work.spins);
      }
      Spin(work.spins);
    }
  });
  if (count != total) return absl::InternalError("the lock did not exclude");
  return sample;
}

Table MutexTable(const char* name, const char* title, const Contention& work) {
  Table table{name, title, {kTime, kCpu, kSwitches}};
  table.Add("baton Mutex",
            InFiber([=] { return Contend<Mutex>(MeasureFiberTeam, work); }));
  table.Add("std::mutex",
            [=] { return Contend<std::mutex>(MeasureThreadTeam, work); });
  table.rows.push_back(
      GoRow({"mutex", std::to_string(work.size), std::to_string(work.rounds),
             std::to_string(work.spins)}));
  return table;
}

struct AbslMonitor {
  void Wait() { changed.Wait(&mutex); }

  absl::Mutex mutex;
  absl::CondVar changed;
};

struct BatonMonitor {
  void Wait() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    Must(changed.Wait(mutex));
  }

  Mutex mutex;
  CondVar changed;
};

// Abseil has deprecated the only spellings that its older releases have.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
template <class Monitor>
Sample PingPong(Team team) {
  constexpr int kRounds = 5'000;
  Monitor monitor;
  int turn = 0;
  return team(2, 2 * kRounds, [&](int self) {
    for (int i = 0; i < kRounds; ++i) {
      monitor.mutex.Lock();
      while (turn != self) monitor.Wait();
      turn = 1 - self;
      monitor.mutex.Unlock();
      monitor.changed.Signal();
    }
  });
}
#pragma GCC diagnostic pop

// This program is linked with the hooks of docs/abseil.md.
Table PingPongTable() {
  Table table{
      "ping-pong",
      "Two take turns, under a mutex and a condition variable: one turn",
      {kTime, kCpu, kSwitches}};
  table.Add("baton Mutex",
            InFiber([] { return PingPong<BatonMonitor>(MeasureFiberTeam); }));
  table.Add("absl::Mutex, fibers",
            InFiber([] { return PingPong<AbslMonitor>(MeasureFiberTeam); }));
  table.Add("absl::Mutex, threads",
            [] { return PingPong<AbslMonitor>(MeasureThreadTeam); });
  return table;
}

Table QueueTable() {
  constexpr int kPairs = 4;
  constexpr int kValues = 50'000;
  constexpr int kCapacity = 128;
  Table table{"channel",
              "4 producers and 4 consumers share a queue of 128: one value",
              {kTime, kCpu, kSwitches}};
  table.Add("baton Channel", InFiber([] {
              Channel<int> channel(kCapacity);
              return MeasureFiberTeam(
                  2 * kPairs, kPairs * kValues, [&](int member) {
                    for (int i = 0; i < kValues; ++i) {
                      Must(member % 2 == 0 ? channel.Send(i)
                                           : channel.Receive().status());
                    }
                  });
            }));
  table.Add("mutex and condition variables", [] {
    BlockingQueue<int> queue(kCapacity);
    return MeasureThreadTeam(2 * kPairs, kPairs * kValues, [&](int member) {
      for (int i = 0; i < kValues; ++i) {
        if (member % 2 == 0) {
          queue.Push(i);
        } else {
          queue.Pop();
        }
      }
    });
  });
  table.rows.push_back(
      GoRow({"queue", std::to_string(kPairs), std::to_string(kValues),
             std::to_string(kCapacity)}));
  return table;
}

}  // namespace

Suite SyncSuite(const Settings& /*settings*/) {
  const auto against_std = [](const char* table) {
    return Ratio({table, "baton Mutex"}, {table, "std::mutex"});
  };
  return {
      .tables = {MutexTable("uncontended", "Lock and unlock a free mutex",
                            {.size = 1, .rounds = 5'000'000, .spins = 0}),
                 MutexTable("contended",
                            "64 contenders, with 50 multiplications inside the "
                            "lock and 50 outside: one turn",
                            {.size = 64, .rounds = 10'000, .spins = 50}),
                 PingPongTable(), QueueTable()},
      .targets = {AtMost(1.2, "Mutex / std::mutex, uncontended",
                         against_std("uncontended")),
                  AtMost(1, "Mutex / std::mutex, 64 contenders",
                         against_std("contended")),
                  AtMost(1.3, "absl::Mutex on fibers / Mutex, ping-pong",
                         Ratio({"ping-pong", "absl::Mutex, fibers"},
                               {"ping-pong", "baton Mutex"})),
                  AtLeast(2, "mutex and condition variables / Channel",
                          Ratio({"channel", "mutex and condition variables"},
                                {"channel", "baton Channel"}))}};
}

}  // namespace baton::bench
