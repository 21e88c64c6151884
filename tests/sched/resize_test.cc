// The number of slots changes while the program runs, and nothing is stranded.

#include <atomic>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "baton/fiber.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/io/sockets.h"
#include "tests/sched/workloads.h"
#include "tests/support/cgroup.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

// Enough connections that each of a few slots has some.
class Connections {
 public:
  Connections() {
    for (int i = 0; i < 4; ++i) pairs_.push_back(UnixPair());
  }

  // Has a fiber wait at each end while `meanwhile` runs, and then wakes them.
  void ExpectToBeHeardAfter(absl::FunctionRef<void()> meanwhile) {
    Scope readers;
    for (SocketPair& pair : pairs_) {
      readers.Spawn([&] { EXPECT_EQ(Receive(pair.near, 1), "a"); });
      readers.Spawn([&] { EXPECT_EQ(Receive(pair.far, 1), "a"); });
    }
    Await([&] { return GetStats().waiting >= 2 * pairs_.size(); });
    meanwhile();
    for (SocketPair& pair : pairs_) {
      Send(pair.near, "a");
      Send(pair.far, "a");
    }
    EXPECT_EQ(readers.Join(), absl::OkStatus());
  }

 private:
  std::vector<SocketPair> pairs_;
};

// Goes from two slots to one and back by way of `allow`, which is given the
// number of CPUs, while each slot has sockets, timers and queued work.
void ShrinkAndGrow(absl::FunctionRef<void(int)> allow) {
  const std::vector<int> cpus = CpusOf();
  if (cpus.size() > 2) SetCpus(0, {cpus[0], cpus[1]});
  allow(2);
  Start({.pinning = Pinning::kOn});
  if (GetStats().slots != 2) GTEST_SKIP() << "a quota allows only one CPU";
  Connections connections;
  for (const int slots : {1, 2}) {
    connections.ExpectToBeHeardAfter([&] {
      std::atomic<bool> resized = false;
      Scope sleepers;
      std::atomic<int> asleep = 0;
      for (int i = 0; i < 8; ++i) {
        sleepers.Spawn([&] {
          Burn(absl::Microseconds(100));  // So that the next goes elsewhere.
          for (++asleep; !resized;) baton::SleepFor(absl::Milliseconds(50));
        });
      }
      Await([&] { return asleep == 8; });
      {
        const Repeater load([] { RunMixedWork(100); });
        allow(slots);
        Await([&] { return std::cmp_equal(GetStats().slots, slots); });
      }
      resized = true;
      EXPECT_EQ(sleepers.Join(), absl::OkStatus());
    });
    connections.ExpectToBeHeardAfter([] {});
  }
  AwaitPinsOn(cpus[0], cpus[1]);
}

ISOLATED_TEST(SlotCount, FollowsTaskset) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const std::vector<int> cpus = CpusOf();
  ShrinkAndGrow([&](int count) {
    for (const pid_t thread : ThreadIds()) {
      SetCpus(thread, {cpus[1], cpus[2 - count]});
    }
  });
}

// The same in `cgroup`, by writing `setting(cpus)` to its `file`.
void ShrinkAndGrowIn(const Cgroup& cgroup, const std::string& file,
                     absl::FunctionRef<std::string(int)> setting) {
  SKIP_UNLESS_OK(cgroup.Write(file, setting(2)));
  InChild([&] {
    SKIP_UNLESS_OK(cgroup.Enter());
    std::ofstream control = cgroup.Open(file);
    SKIP_UNLESS_OK(ChooseUser());
    ShrinkAndGrow([&](int count) {
      ASSERT_TRUE(control << setting(count) << std::flush);
    });
    EXPECT_EQ(Shutdown(), absl::OkStatus());
  });
}

TEST(SlotCount, FollowsACpuset) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const std::vector<int> cpus = CpusOf();
  const Cgroup cgroup("cpuset");
  SKIP_UNLESS_OK(cgroup.Write("cpuset.mems", "0"));
  ShrinkAndGrowIn(cgroup, "cpuset.cpus", [&](int count) {
    return std::to_string(cpus[1]) + "," + std::to_string(cpus[2 - count]);
  });
}

TEST(SlotCount, FollowsAQuota) {
  SKIP_UNLESS_OK(NeedTwoCpus());
  const Cgroup cgroup("cpu");
  // The default period is 100 ms.
  ShrinkAndGrowIn(cgroup, cgroup.v2() ? "cpu.max" : "cpu.cfs_quota_us",
                  [](int count) { return std::to_string(count * 100000); });
}

ISOLATED_TEST(SlotCount, MayDifferAfterShutdownWithSocketsOpen) {
  Start({.slots = 4});
  Connections connections;
  connections.ExpectToBeHeardAfter([] {});
  for (const int slots : {1, 3, 2}) {
    ASSERT_EQ(Shutdown(), absl::OkStatus());
    Start({.slots = slots});
    connections.ExpectToBeHeardAfter([] {});
  }
}

}  // namespace
}  // namespace baton::test
