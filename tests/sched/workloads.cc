#include "tests/sched/workloads.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "baton/preempt.h"
#include "baton/scope.h"
#include "gtest/gtest.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {

void RunEachOnce(int count, absl::FunctionRef<void(int)> body) {
  std::vector<std::atomic<int>> runs(count);
  Scope scope;
  for (int i = 0; i < count; ++i) {
    scope.Spawn([&, i] {
      body(i);
      runs[i].fetch_add(1, std::memory_order_relaxed);
    });
  }
  EXPECT_EQ(scope.Join(), absl::OkStatus());
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), count);
}

void RunMixedWork(int count) {
  RunEachOnce(count, [](int i) {
    switch (i % 50) {
      case 0:
        return RunEachOnce(300, [](int) {});
      case 10:
        return Yield();
      case 20:
        EXPECT_TRUE(baton::SleepFor(absl::Microseconds(50)));
        return;
      case 30:
        EXPECT_EQ(CountLeaves(3), 8);
        return;
      case 40: {
        const BlockingRegion region;
        return;
      }
      case 45:
        usleep(20);
    }
  });
}

int CountLeaves(int depth, int fanout) {
  if (depth == 0) return 1;
  std::vector<Fiber<int>> children(fanout);
  for (auto& child : children) {
    child = Spawn([=] { return CountLeaves(depth - 1, fanout); });
  }
  int leaves = 0;
  for (auto& child : children) leaves += child.Join();
  return leaves;
}

absl::Status NeedTwoCpus() {
  return CpusOf().size() >= 2 ? absl::OkStatus()
                              : absl::UnavailableError("needs two CPUs");
}

void AwaitPinsOn(int first, int second) {
  std::atomic<bool> on_first = false;
  std::atomic<bool> on_second = false;
  while (!on_first || !on_second) {
    RunEachOnce(20, [&](int) {
      Burn(absl::Microseconds(100));
      if (CpusOf() == std::vector{first}) on_first = true;
      if (CpusOf() == std::vector{second}) on_second = true;
    });
  }
}

Hog::Hog()
    : fiber_(Spawn({.name = "hog"}, [this] {
        thread_ = gettid();
        while (!stop_.load(std::memory_order_relaxed)) {
        }
      })) {
  Await([this] { return thread_ != 0; });
}

Repeater::Repeater(absl::AnyInvocable<void()> step)
    : thread_([this, step = std::move(step)]() mutable {
        while (!stop_) step();
      }) {}

Repeater::~Repeater() {
  stop_ = true;
  thread_.join();
}

BusyNeighbours::BusyNeighbours() {
  for (const int cpu : CpusOf()) {
    const pid_t process = fork();
    if (process == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      SetCpus(0, {cpu});
      Burn(kHangTimeout);
      _exit(0);
    }
    EXPECT_GT(process, 0);
    if (process > 0) processes_.push_back(process);
  }
}

BusyNeighbours::~BusyNeighbours() {
  for (const pid_t process : processes_) {
    kill(process, SIGKILL);
    waitpid(process, nullptr, 0);
  }
}

void Peak::Enter() {
  const int now = ++now_;
  int peak = peak_;
  while (now > peak && !peak_.compare_exchange_weak(peak, now)) {
  }
}

}  // namespace baton::test
