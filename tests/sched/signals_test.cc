// baton beside a program's own signal handling, and stack overflow.

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <string>

#include "baton/fiber.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

constexpr Options kSignalled = {.slots = 1, .preemption = Preemption::kSignal};

sigset_t Block(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

bool IsBlocked(int signal) {
  sigset_t set;
  pthread_sigmask(SIG_BLOCK, nullptr, &set);
  return sigismember(&set, signal) == 1;
}

// Needs one slot. Returns only if a signal can stop a fiber.
void PreemptByASignal() {
  const uint64_t before = GetStats().preemptions;
  // A preemption alone is no proof: a fiber also stops at a baton call.
  while (GetStats().preemptions == before || GetStats().signals == 0) {
    const Hog hog;
    InFiber([] {});
  }
}

std::atomic<int> urgent_signals = 0;

ISOLATED_TEST(Sigurg, IsNeitherHandledNorSentByDefault) {
  const auto exercise = [] {
    Start({.slots = 1});
    const Hog first;
    const Hog second;
    RunMixedWork(200);
    Await([] { return GetStats().preemptions > 0; });
    EXPECT_EQ(GetStats().signals, 0);
  };
  exercise();
  struct sigaction action = {};
  sigaction(SIGURG, nullptr, &action);
  EXPECT_EQ(action.sa_handler, SIG_DFL);

  ASSERT_EQ(Shutdown(), absl::OkStatus());
  std::signal(SIGURG, [](int) { ++urgent_signals; });
  exercise();
  EXPECT_EQ(urgent_signals, 0);
}

TEST(Sigurg, ReachesTheProgramsHandlerOnlyWhenItIsTheProgramsOwn) {
  for (const Preemption mode : {Preemption::kSignal, Preemption::kTick}) {
    Isolated([&] {
      std::signal(SIGURG, [](int) { ++urgent_signals; });
      Start({.slots = 1, .preemption = mode});
      for (int i = 0; i < 3; ++i) PreemptByASignal();
      EXPECT_EQ(urgent_signals, 0);

      raise(SIGURG);
      Await([] { return urgent_signals == 1; });
      kill(getpid(), SIGURG);
      Await([] { return urgent_signals == 2; });
      {
        const Hog hog;
        tgkill(getpid(), hog.thread(), SIGURG);
        Await([] { return urgent_signals == 3; });
      }
      ASSERT_EQ(Shutdown(), absl::OkStatus());
      raise(SIGURG);
      Await([] { return urgent_signals == 4; });
    });
  }
}

ISOLATED_TEST(Sigurg, KeepsItsInformationForTheProgramsHandler) {
  struct sigaction action = {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    urgent_signals = info->si_value.sival_int;
  };
  sigaction(SIGURG, &action, nullptr);
  Start(kSignalled);
  ASSERT_EQ(Shutdown(), absl::OkStatus());
  Start(kSignalled);  // Must not chain to its own earlier handler.
  PreemptByASignal();
  sigqueue(getpid(), SIGURG, {.sival_int = 42});
  Await([] { return urgent_signals == 42; });
}

ISOLATED_TEST(Sigurg, PreemptsThoughItWasBlockedAtTheStart) {
  Block(SIGURG);
  Start(kSignalled);
  PreemptByASignal();
  EXPECT_TRUE(IsBlocked(SIGURG));
}

ISOLATED_TEST(Sigurg, BlockedByAFiberCostsItTheSlot) {
  Start(kSignalled);
  InFiber([] {
    Block(SIGURG);
    std::atomic<bool> ran = false;
    const Fiber<> other = Spawn([&] { ran = true; });
    while (!ran) {
    }
  });
}

ISOLATED_TEST(SignalMask, LetsMainWaitForASignal) {
  const sigset_t set = Block(SIGTERM);
  RunMixedWork(100);
  const Hog hog;
  kill(getpid(), SIGTERM);
  usleep(10000);  // Time for any thread that would take it to do so.
  int signal = 0;
  EXPECT_EQ(sigwait(&set, &signal), 0);
  EXPECT_EQ(signal, SIGTERM);
}

ISOLATED_TEST(SignalMask, OfFibersIsTheStartersLessSigurg) {
  Block(SIGUSR1);
  Block(SIGURG);
  Start({.slots = 2});
  Block(SIGUSR2);
  RunEachOnce(20, [](int) {
    baton::SleepFor(absl::Milliseconds(1));
    EXPECT_TRUE(IsBlocked(SIGUSR1));
    EXPECT_FALSE(IsBlocked(SIGUSR2));
    EXPECT_FALSE(IsBlocked(SIGURG));
  });
}

ISOLATED_TEST(SignalMask, OfHelperThreadsBlocksEverything) {
  Start({.slots = 2});
  RunMixedWork(100);
  // Every thread but main and those that carry fibers, once all have set it.
  Await([] {
    uint64_t open = 0;
    for (const pid_t thread : ThreadIds()) {
      const uint64_t blocked =
          std::stoull("0" + ThreadStatus(thread, "SigBlk"), nullptr, 16);
      open += !(blocked >> (SIGTERM - 1) & blocked >> (SIGINT - 1) &
                blocked >> (SIGCHLD - 1) & 1);
    }
    return open == GetStats().threads + 1;
  });
}

// Uses a little over `kibibytes` of stack.
int Recurse(int64_t kibibytes) {
  volatile char frame[1024];
  frame[0] = 1;
  return kibibytes == 0 ? 0 : Recurse(kibibytes - 1) + frame[0];
}

ISOLATED_TEST(Stack, IsAsLargeAsWasAskedFor) {
  Start({.stack_size = size_t{32} << 20});
  EXPECT_EQ(InFiber([] { return Recurse(20000); }), 20000);
}

Outcome Overflow(void (*prepare)()) {
  return RunChild([&] {
    SKIP_UNLESS_OK(ChooseUser());
    prepare();
    Start({.stack_size = size_t{2} << 20});
    Spawn({.name = "bottomless"}, [] { return Recurse(INT64_MAX); }).Join();
  });
}

TEST(Stack, OverflowFaultsWithTheFibersName) {
  const Outcome outcome = Overflow([] { std::signal(SIGSEGV, SIG_DFL); });
  EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
  EXPECT_NE(outcome.output.find("bottomless"), std::string::npos) << outcome;
  EXPECT_NE(outcome.output.find("overflow"), std::string::npos) << outcome;
}

TEST(Stack, OverflowStillRunsTheProgramsHandler) {
  const Outcome outcome =
      Overflow([] { std::signal(SIGSEGV, [](int) { _exit(42); }); });
  EXPECT_EQ(outcome.exit_code, 42) << outcome;
  EXPECT_NE(outcome.output.find("bottomless"), std::string::npos) << outcome;
}

TEST(Stack, IsNotBlamedForAnotherFault) {
  const Outcome outcome = RunChild([] {
    std::signal(SIGSEGV, SIG_DFL);
    InFiber([] {
      void* page =
          mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      *static_cast<volatile char*>(page) = 1;
    });
  });
  EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
  EXPECT_EQ(outcome.output.find("overflow"), std::string::npos) << outcome;
}

}  // namespace
}  // namespace baton::test
