#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

#include "tools/bench/peers/threads.h"
#include "tools/bench/suites/fibers.h"
#include "tools/bench/suites/suites.h"

namespace baton::bench {
namespace {

constexpr int kSleepers = 1000;

// Starts fibers that read, in a plain system call, a pipe that nobody writes.
void StartBlockedFibers(int count) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) Must(absl::ErrnoToStatus(errno, "pipe"));
  Countdown starting(count);
  for (int i = 0; i < count; ++i) {
    Spawn([&starting, fd = ends[0]] {
      starting.Arrive();
      for (char byte = 0; read(fd, &byte, 1) < 0;) {
      }
    }).Detach();
  }
  starting.Wait();
}

Row::Run IdleAfter(void (*start)(int count)) {
  return [start] {
    DropPrivileges();
    start(kSleepers);
    BlockFor(absl::Milliseconds(300));  // For the last of them to fall asleep.
    const Meter meter;
    BlockFor(absl::Seconds(1));
    Sample sample = meter.Finish(1);
    sample["cpu_percent"] = 100 * sample["cpu"] / sample["time"];
    return sample;
  };
}

}  // namespace

Suite IdleSuite(const Settings& /*settings*/) {
  Table table{.name = "asleep",
              .title = "One second in which 1,000 tasks sleep",
              .metrics = {{"cpu_percent", "% of a CPU", Unit::kCount},
                          {"switches", "kernel switches", Unit::kCount}},
              .samples = 3};
  table.Add("baton, in its own wait", IdleAfter(StartWaitingFibers));
  table.Add("baton, in the kernel", IdleAfter(StartBlockedFibers));
  Suite suite;
  for (const Row& row : table.rows) {
    suite.targets.push_back(
        AtMost(0.1, row.name + ": % of a CPU",
               Value({table.name, row.name, "cpu_percent"})));
  }
  table.Add("threads", IdleAfter(StartSleepingThreads));
  suite.tables = {table};
  return suite;
}

}  // namespace baton::bench
