// Starting and stopping the runtime, and ending or forking its process.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/runtime.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

using absl::StatusCode;

void ExpectRefusal(const Options& options, const std::string& name) {
  const absl::Status status = Init(options);
  EXPECT_EQ(status.code(), StatusCode::kInvalidArgument) << name;
  EXPECT_NE(status.ToString().find(name), std::string::npos) << status;
  EXPECT_NE(status.ToString().find("must be"), std::string::npos) << status;
  EXPECT_EQ(GetStats().slots, 0);
}

ISOLATED_TEST(Startup, RefusesABadOptionByNameAndCanBeTriedAgain) {
  ExpectRefusal({.slots = -1}, "slots");
  ExpectRefusal({.slots = 1025}, "slots");
  ExpectRefusal({.time_slice = absl::Microseconds(19)}, "time_slice");
  ExpectRefusal({.time_slice = absl::InfiniteDuration()}, "time_slice");
  ExpectRefusal({.preemption = static_cast<Preemption>(9)}, "preemption");
  ExpectRefusal({.pinning = static_cast<Pinning>(9)}, "pinning");
  ExpectRefusal({.max_threads = -1}, "max_threads");
  ExpectRefusal({.stack_size = 4096}, "stack_size");
  ExpectRefusal({.stack_size = SIZE_MAX}, "stack_size");
  Start();
}

ISOLATED_TEST(Startup, RefusesABadVariableByName) {
  for (const char* name :
       {"BATON_SLOTS", "BATON_TIME_SLICE", "BATON_PREEMPTION", "BATON_PINNING",
        "BATON_MAX_THREADS", "BATON_STACK_SIZE"}) {
    setenv(name, "plenty", 1);
    ExpectRefusal({}, name);
    unsetenv(name);
  }
}

TEST(Startup, BySpawnAbortsOnABadVariable) {
  EXPECT_TRUE(Aborts(
      [] {
        setenv("BATON_SLOTS", "plenty", 1);
        InFiber([] {});
      },
      "BATON_SLOTS"));
}

ISOLATED_TEST(Startup, TakesFromVariablesOnlyWhatIsLeftAutomatic) {
  setenv("BATON_SLOTS", " 3 ", 1);
  Start({.slots = 5});
  EXPECT_EQ(GetStats().slots, 5);
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  Start();
  EXPECT_EQ(GetStats().slots, 3);
}

ISOLATED_TEST(Startup, HappensOnceWhenThreadsRace) {
  std::atomic<int> successes = 0;
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&] {
      const absl::Status status = Init();
      EXPECT_TRUE(status.ok() || absl::IsFailedPrecondition(status)) << status;
      successes += status.ok();
      EXPECT_EQ(CountLeaves(2), 4);
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(successes, 1);
  EXPECT_EQ(InFiber([] { return Init(); }).code(),
            StatusCode::kFailedPrecondition);
}

ISOLATED_TEST(Startup, IsNotCausedByCallsThatNeedNoFiber) {
  Yield();
  Checkpoint();
  { const BlockingRegion region; }
  { const NoPreempt hold; }
  EXPECT_TRUE(baton::SleepFor(absl::Microseconds(10)));
  EXPECT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_EQ(GetStats().slots, 0);
}

ISOLATED_TEST(Stopping, WaitsForDetachedFibersAndThoseTheySpawn) {
  bool done = false;
  Spawn([&] {
    baton::SleepFor(absl::Milliseconds(5));
    Spawn([&] { done = baton::SleepFor(absl::Milliseconds(5)); }).Detach();
  }).Detach();
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  EXPECT_TRUE(done);
}

ISOLATED_TEST(Stopping, ThatTimesOutLeavesTheRuntimeWorking) {
  const Fiber<bool> sleeper = Spawn([] { return baton::SleepFor(kAges); });
  EXPECT_EQ(Shutdown(absl::ZeroDuration()).code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_EQ(Shutdown(absl::Milliseconds(5)).code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_EQ(Init().code(), StatusCode::kFailedPrecondition);
  RunMixedWork(100);
}

TEST(Stopping, NamesAThreadLocalDestructorThatSpawns) {
  struct Flusher {
    ~Flusher() {
      Spawn([] {}).Join();
    }
  };
  EXPECT_TRUE(Aborts(
      [] {
        InFiber([] { thread_local Flusher flusher; });
        Shutdown().IgnoreError();
      },
      "thread_local"));
}

ISOLATED_TEST(Stopping, FromAFiberIsRefused) {
  const absl::Status status = InFiber([] { return Shutdown(); });
  EXPECT_EQ(status.code(), StatusCode::kFailedPrecondition);
  EXPECT_NE(status.ToString().find("fiber"), std::string::npos) << status;
}

ISOLATED_TEST(Stopping, LosesNoFiberThatIsSpawnedMeanwhile) {
  const Repeater stopper([] {
    EXPECT_EQ(Shutdown(), absl::OkStatus());
    usleep(100);
  });
  for (int i = 0; i < 40; ++i) {
    EXPECT_EQ(InFiber([=] { return i; }), i);
    usleep(i * 20);
  }
}

int OpenFiles() {
  int count = 0;
  for (int fd = 0; fd < 256; ++fd) {
    count += access(("/proc/self/fd/" + std::to_string(fd)).c_str(), F_OK) == 0;
  }
  return count;
}

ISOLATED_TEST(Stopping, LeavesNoThreadOrFileAndAnyOptionsMayFollow) {
  std::thread([] {}).join();  // Starts a sanitizer's own thread.
  usleep(10000);
  const size_t threads = ThreadIds().size();
  int files = 0;
  for (const int slots : {2, 1, 16, 3, 1}) {
    Start({.slots = slots,
           .preemption = slots > 2 ? Preemption::kTick : Preemption::kSignal});
    EXPECT_EQ(GetStats().slots, slots);
    RunMixedWork(100);
    ASSERT_EQ(Shutdown(), absl::OkStatus());
    EXPECT_EQ(GetStats().slots + GetStats().threads, 0);
    // A joined thread stays listed for a moment.
    Await([&] { return ThreadIds().size() <= threads; });
    if (files == 0) files = OpenFiles();
    EXPECT_EQ(OpenFiles(), files);
  }
}

// Leaves fibers running, preempted, waiting, blocked and queued.
void LeaveFibersInEveryState() {
  static std::atomic<int> started = 0;
  const auto for_ever = [](void (*step)()) {
    Spawn([step] {
      ++started;
      while (!Cancelled()) step();
    }).Detach();
  };
  Start({.slots = 2});
  for (int i = 0; i < 3; ++i) for_ever([] { Burn(kAges); });
  for_ever([] { baton::SleepFor(kAges); });
  for_ever([] { baton::SleepFor(absl::Microseconds(100)); });
  for_ever([] { pause(); });
  for_ever([] { CountLeaves(4); });
  Await([] { return started == 7; });
}

void ExpectQuietExit(int code, absl::FunctionRef<void()> end) {
  const Outcome outcome = RunChild([&] {
    SKIP_UNLESS_OK(ChooseUser());
    // Fibers go on while the process runs its exit handlers.
    std::atexit([] { usleep(20000); });
    LeaveFibersInEveryState();
    end();
  });
  EXPECT_EQ(outcome.exit_code, code) << outcome;
  EXPECT_EQ(outcome.output, "");
}

// Returning from main is a call to exit.
TEST(Exit, FromMainKeepsItsStatus) {
  ExpectQuietExit(5, [] { std::exit(5); });
}

TEST(Exit, FromAFiberKeepsItsStatus) {
  ExpectQuietExit(3, [] { InFiber([] { std::exit(3); }); });
}

// The wait status of a forked child that runs `body`.
int Forked(void (*body)()) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

// Runs `body` on this thread and in a fiber, while other fibers keep busy.
void UnderLoad(void (*body)()) {
  const Hog hog;
  const Fiber<> load = Spawn([] {
    while (baton::SleepFor(absl::Microseconds(50))) Yield();
  });
  for (int i = 0; i < 3; ++i) {
    body();
    InFiber(body);
  }
  RunMixedWork(100);
}

ISOLATED_TEST(Fork, ThenExecOrExitWorks) {
  UnderLoad([] {
    EXPECT_EQ(Forked([] { execl("/bin/sh", "sh", "-c", "exit 4", nullptr); }),
              W_EXITCODE(4, 0));
    EXPECT_EQ(Forked([] { _exit(6); }), W_EXITCODE(6, 0));
  });
}

TEST(Fork, ThenSpawnFailsAtOnceAndSaysWhy) {
  if (kSanitizer) GTEST_SKIP() << "a sanitizer's locks do not survive fork";
  const std::string output = Isolated([] {
    UnderLoad([] {
      const int status = Forked([] { InFiber([] {}); });
      EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT) << status;
    });
  });
  EXPECT_NE(output.find("fork"), std::string::npos) << output;
}

ISOLATED_TEST(Fork, AfterShutdownLetsTheChildStartItsOwnRuntime) {
  if (kSanitizer) GTEST_SKIP() << "a sanitizer's locks do not survive fork";
  RunMixedWork(100);
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  InChild([] { RunMixedWork(100); });
}

void ForkWhileTheRuntimeRestarts(int forks, int after_micros) {
  const Repeater restarts([] {
    InFiber([] {});
    EXPECT_EQ(Shutdown(), absl::OkStatus());
  });
  usleep(after_micros);
  for (int i = 0; i < forks; ++i) {
    const int status = Forked([] {
      alarm(absl::ToInt64Seconds(kHangTimeout));
      const absl::Status started = Init({.slots = 1});
      if (absl::IsFailedPrecondition(started)) return;
      InFiber([] {});
      if (!started.ok() || !Shutdown(kHangTimeout / 2).ok()) _exit(1);
    });
    ASSERT_EQ(status, 0);
  }
}

ISOLATED_TEST(Fork, AsTheRuntimeStartsLeavesTheChildAWorkingOneOrAnError) {
  if (kSanitizer) GTEST_SKIP() << "a sanitizer's locks do not survive fork";
  // A first start also sets up what lasts for the life of a process.
  for (int micros = 0; micros < 400 && !testing::Test::HasFailure();
       micros += 4) {
    InChild([&] { ForkWhileTheRuntimeRestarts(1, micros); });
  }
  ForkWhileTheRuntimeRestarts(100, 0);
}

}  // namespace
}  // namespace baton::test
