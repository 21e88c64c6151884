// Each of baton's locks against its standard twin, on every combination of a
// section and a kind of contender.

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <semaphore>
#include <shared_mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/rows.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

constexpr int kTeam = 16;

// One *turn* computes outside the lock, and then holds it.
struct Section {
  const char* name;
  const char* title;
  int turns;
  int64_t outside;  // Spins.
  int64_t inside;
  absl::Duration asleep = absl::ZeroDuration();  // Inside.

  void Hold() const {
    Spin(inside);
    if (asleep != absl::ZeroDuration()) BlockFor(asleep);
  }
};

// Each of these has Turn(number, section), which holds the lock once.

template <class Lock>
struct Exclusive {
  void Turn(int, const Section& section) {
    const std::lock_guard held(lock);
    section.Hold();
  }
  Lock lock;
};

template <class Lock, int kWritePercent>
struct ReadOrWrite {
  void Turn(int number, const Section& section) {
    if (number % (100 / kWritePercent) == 0) {
      const std::lock_guard held(lock);
      section.Hold();
    } else {
      const std::shared_lock held(lock);
      section.Hold();
    }
  }
  Lock lock;
};

template <int kPermits>
struct FiberPermits {
  void Turn(int, const Section& section) {
    Must(semaphore.Acquire());
    section.Hold();
    semaphore.Release();
  }
  Semaphore semaphore{kPermits};
};

template <int kPermits>
struct ThreadPermits {
  void Turn(int, const Section& section) {
    semaphore.acquire();
    section.Hold();
    semaphore.release();
  }
  std::counting_semaphore<> semaphore{kPermits};
};

struct FiberToken {
  void Turn(int, const Section& section) {
    mutex.lock();
    while (taken) Must(returned.Wait(mutex));
    taken = true;
    mutex.unlock();
    section.Hold();
    mutex.lock();
    taken = false;
    mutex.unlock();
    returned.Signal();
  }
  Mutex mutex;
  CondVar returned;
  bool taken = false;
};

struct ThreadToken {
  void Turn(int, const Section& section) {
    std::unique_lock lock(mutex);
    while (taken) returned.wait(lock);
    taken = true;
    lock.unlock();
    section.Hold();
    lock.lock();
    taken = false;
    lock.unlock();
    returned.notify_one();
  }
  std::mutex mutex;
  std::condition_variable returned;
  bool taken = false;
};

// Has all of a section's turns taken, and times that.
using Turn = absl::FunctionRef<void(int)>;
using Driver = Sample (*)(int turns, Turn turn);

template <auto kMeasureTeam>
Sample TakeInTeam(int turns, Turn turn) {
  const int each = turns / kTeam;
  Sample sample = kMeasureTeam(kTeam, turns, [&](int member) {
    for (int i = 0; i < each; ++i) turn(member * each + i);
  });
  sample.erase("threads");  // Some may have ended.
  return sample;
}

Sample TakeInScope(int turns, Turn turn) {
  const Meter meter;
  Scope scope;
  for (int i = 0; i < turns; ++i) scope.Spawn([&turn, i] { turn(i); });
  Must(scope.Join());
  return meter.Finish(turns);
}

template <int kSize>
Sample TakeInPool(int turns, Turn turn) {
  PlainPool pool(PoolSize(kSize));
  Countdown left(turns);
  const auto task = [&](int i) {
    turn(i);
    left.Arrive();
  };
  const Meter meter;
  for (int i = 0; i < turns; ++i) pool.Post([&task, i] { task(i); });
  left.Wait();
  return meter.Finish(turns);
}

template <class Lock>
Sample Contend(Driver driver, const Section& section) {
  Lock lock;
  return driver(section.turns, [&](int number) {
    Spin(section.outside);
    lock.Turn(number, section);
  });
}

struct Twins {
  const char* name;
  const char* title;
  Sample (*ours)(Driver, const Section&);
  Sample (*standard)(Driver, const Section&);
};

template <int kWritePercent>
constexpr Twins SharedTwins(const char* name, const char* title) {
  return {name, title, Contend<ReadOrWrite<SharedMutex, kWritePercent>>,
          Contend<ReadOrWrite<std::shared_mutex, kWritePercent>>};
}

constexpr Twins kTwins[] = {
    {"mutex", "Mutex", Contend<Exclusive<Mutex>>,
     Contend<Exclusive<std::mutex>>},
    SharedTwins<1>("write1", "SharedMutex, 1% writes"),
    SharedTwins<10>("write10", "SharedMutex, 10% writes"),
    SharedTwins<50>("write50", "SharedMutex, 50% writes"),
    {"permit1", "Semaphore(1)", Contend<FiberPermits<1>>,
     Contend<ThreadPermits<1>>},
    {"permit4", "Semaphore(4)", Contend<FiberPermits<4>>,
     Contend<ThreadPermits<4>>},
    {"condvar", "A token under a Mutex and a CondVar", Contend<FiberToken>,
     Contend<ThreadToken>},
};

Row::Run Bind(Sample (*contend)(Driver, const Section&), Driver driver,
              const Section& section) {
  return [=] { return contend(driver, section); };
}

// The first row is baton's, and the others are its peers.
void AddTable(Suite& suite, const Twins& twins, const Section& section,
              bool flood) {
  Table table{
      .name = absl::StrCat(twins.name, "-", section.name,
                           flood ? "-flood" : "-team"),
      .title = absl::StrCat(
          twins.title, ", ", section.title, ": one turn, ",
          flood ? "each a task of its own" : "of 16 long-lived contenders"),
      .metrics = {kTime, kCpu, kSwitches},
      .samples = 5};
  if (flood) {
    table.metrics.push_back(kThreads);
    table.Add("baton", OnMainThread(Bind(twins.ours, TakeInScope, section)));
    table.Add("standard, on fibers",
              OnMainThread(Bind(twins.standard, TakeInScope, section)));
    table.Add("standard, pool",
              Bind(twins.standard, TakeInPool<kThreadPerCpu>, section));
    table.Add("standard, pool of 16",
              Bind(twins.standard, TakeInPool<kTeam>, section));
  } else {
    table.Add("baton",
              InFiber(Bind(twins.ours, TakeInTeam<MeasureFiberTeam>, section)));
    table.Add("standard",
              Bind(twins.standard, TakeInTeam<MeasureThreadTeam>, section));
  }
  std::vector<std::string> peers;
  for (const Row& row : table.rows) {
    if (row.name != "baton") peers.push_back(row.name);
  }
  suite.targets.push_back(
      AtMost(1.2, absl::StrCat(table.name, ": baton / standard"),
             OverBest({table.name, "baton"}, peers, "time")));
  suite.tables.push_back(table);
}

}  // namespace

Suite LocksSuite(const Settings& settings) {
  const auto spins = [](double micros) {
    return SpinsFor(absl::Microseconds(micros));
  };
  std::vector<Section> sections = {
      {"2us", "held for 2 us in 10", 8'000, spins(8), spins(2)}};
  if (!settings.quick) {
    sections.insert(sections.begin(), {"100ns", "held for 100 ns in 200",
                                       160'000, spins(0.1), spins(0.1)});
    sections.push_back(
        {"50us", "held for 50 us in 60", 800, spins(10), spins(50)});
    sections.push_back({"sleep", "held over a sleep of 100 us", 320, spins(10),
                        0, absl::Microseconds(100)});
  }
  Suite suite;
  for (const Twins& twins : kTwins) {
    for (const Section& section : sections) {
      for (const bool flood : {false, true}) {
        AddTable(suite, twins, section, flood);
      }
    }
  }
  return suite;
}

}  // namespace baton::bench
