// Pinning, and that it harms nobody.

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "baton/fiber.h"
#include "baton/preempt.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/cgroup.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

using Cpus = std::vector<int>;

Cpus CpusOfAFiber() {
  return InFiber([] { return CpusOf(); });
}

ISOLATED_TEST(Pins, HoldFibersToTheirSlotsCpusButNeverMain) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const Cpus cpus = {CpusOf()[0], CpusOf()[1]};
  SetCpus(0, cpus);
  Start({.slots = 2, .pinning = Pinning::kOn});
  AwaitPinsOn(cpus[0], cpus[1]);
  RunMixedWork(200);
  EXPECT_EQ(CpusOf(), cpus);
}

ISOLATED_TEST(Pins, AreAbsentWhenOff) {
  const Cpus cpus = CpusOf();
  Start({.pinning = Pinning::kOff});
  RunEachOnce(50, [&](int) {
    Yield();
    EXPECT_EQ(CpusOf(), cpus);
  });
}

ISOLATED_TEST(Pins, AreDroppedBesideBusyProcessesIfAutomatic) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const Cpus cpus = CpusOf();
  const BusyNeighbours neighbours;
  Start({.slots = 1, .pinning = Pinning::kAuto});
  // Several in a row, each just given the slot, so that a retake cannot explain
  // it.
  InFiber([&] {
    for (int unpinned = 0; unpinned < 5;) {
      Burn(absl::Milliseconds(1));
      unpinned = CpusOfAFiber() == cpus ? unpinned + 1 : 0;
    }
  });
}

ISOLATED_TEST(Taskset, GivesOneSlotAndNothingRunsElsewhere) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const int cpu = CpusOf().back();
  const std::vector<pid_t> earlier = ThreadIds();  // A sanitizer's too.
  for (const pid_t thread : earlier) SetCpus(thread, {cpu});
  Start();
  EXPECT_EQ(GetStats().slots, 1);
  const Hog hog;
  RunEachOnce(20, [&](int) {
    EXPECT_EQ(sched_getcpu(), cpu);
    usleep(1000);
    EXPECT_EQ(CpusOf(), Cpus{cpu});
    const BlockingRegion region;
    EXPECT_EQ(CpusOf(), Cpus{cpu});
  });
  for (const pid_t thread : ThreadIds()) EXPECT_EQ(CpusOf(thread), Cpus{cpu});
}

// Shrinks and grows the allowed CPUs under load, by way of `allow`.
void ChangeCpusUnderLoad(absl::FunctionRef<void(const Cpus&)> allow) {
  const Cpus both = {CpusOf()[0], CpusOf()[1]};
  allow(both);
  Start({.slots = 2, .pinning = Pinning::kOn});
  {
    const Repeater load([] { RunMixedWork(100); });
    for (int i = 0; i < 6; ++i) {
      allow({both[i % 2]});
      RunMixedWork(100);
      if (i % 3 == 2) allow(both);
    }
  }
  AwaitPinsOn(both[0], both[1]);
}

ISOLATED_TEST(Taskset, MayChangeUnderLoad) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  ChangeCpusUnderLoad([](const Cpus& cpus) {
    for (const pid_t thread : ThreadIds()) SetCpus(thread, cpus);
  });
}

TEST(Cpuset, MayChangeUnderLoad) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const Cgroup cgroup("cpuset");
  const auto allow = [&](const Cpus& cpus) {
    return cgroup.Write("cpuset.cpus", std::to_string(cpus.front()) + "," +
                                           std::to_string(cpus.back()));
  };
  SKIP_UNLESS_OK(cgroup.Write("cpuset.mems", "0"));
  SKIP_UNLESS_OK(allow({CpusOf()[0], CpusOf()[1]}));
  InChild([&] {
    SKIP_UNLESS_OK(cgroup.Enter());
    ChangeCpusUnderLoad(
        [&](const Cpus& cpus) { EXPECT_EQ(allow(cpus), absl::OkStatus()); });
  });
}

// What a thread passes on to those that it starts.
struct Heritage {
  bool operator==(const Heritage&) const = default;

  Cpus cpus = CpusOf();
  int policy = sched_getscheduler(0);
  int timer_slack = prctl(PR_GET_TIMERSLACK);
};

// The same as a program sees it.
constexpr char kPrintHeritage[] =
    "grep Cpus_allowed: /proc/self/status; cut -d' ' -f41 /proc/self/stat; "
    "cat /proc/self/timerslack_ns";

std::string OutputOf(const char* command) {
  std::string output(4096, '\0');
  FILE* pipe = popen(command, "r");  // By posix_spawn.
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  EXPECT_EQ(pclose(pipe), 0);
  return output;
}

// Runs `body` in a pinned fiber.
void InPinnedFiber(absl::FunctionRef<void(const Heritage&)> body) {
  const Heritage process;
  Start({.pinning = Pinning::kOn});
  RunMixedWork(100);
  InFiber([&] { body(process); });
  EXPECT_TRUE(Heritage() == process);
}

constexpr int kUnusualSlack = 70000;

ISOLATED_TEST(Offspring, AThreadEndsUpLikeTheProcess) {
  prctl(PR_SET_TIMERSLACK, kUnusualSlack);
  InPinnedFiber([](const Heritage& process) {
    std::thread([&] {
      EXPECT_EQ(Heritage().policy, process.policy);
      EXPECT_EQ(Heritage().timer_slack, process.timer_slack);
      Await([&] { return CpusOf() == process.cpus; });
    }).join();
  });
}

ISOLATED_TEST(Offspring, AThreadThatOutlivesAllWorkIsFreedToo) {
  const Cpus cpus = CpusOf();
  Start({.pinning = Pinning::kOn});
  InFiber([&] {
    return std::thread([&] { Await([&] { return CpusOf() == cpus; }); });
  }).join();
}

ISOLATED_TEST(Offspring, AForkedProcessIsLikeItsParent) {
  prctl(PR_SET_TIMERSLACK, kUnusualSlack);
  InPinnedFiber([](const Heritage& process) {
    const pid_t child = fork();
    if (child == 0) {
      cpu_set_t set;  // Heritage allocates, which a sanitizer may not survive.
      sched_getaffinity(0, sizeof(set), &set);
      _exit((CPU_COUNT(&set) != std::ssize(process.cpus)) +
            2 * (sched_getscheduler(0) != process.policy) +
            4 * (prctl(PR_GET_TIMERSLACK) != process.timer_slack));
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  });
}

ISOLATED_TEST(Offspring, AProgramStartedInABlockingRegionIsLikeItsParent) {
  prctl(PR_SET_TIMERSLACK, kUnusualSlack);
  const std::string expected = OutputOf(kPrintHeritage);
  setenv("EXPECTED", expected.substr(0, expected.size() - 1).c_str(), 1);
  InPinnedFiber([&](const Heritage&) {
    const BlockingRegion region;
    EXPECT_EQ(OutputOf(kPrintHeritage), expected);
    const std::string compare =
        std::string("test \"$(") + kPrintHeritage + ")\" = \"$EXPECTED\"";
    EXPECT_EQ(std::system(compare.c_str()), 0);
  });
}

}  // namespace
}  // namespace baton::test
