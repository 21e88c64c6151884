// Threads and their stacks, what /proc says of them, and signals.

#include "kernel_shim/thread.h"

#include <grp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernel_shim/affinity.h"
#include "kernel_shim/permit.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/sanitizers.h"
#include "kernel_shim/signals.h"
#include "tests/support/child.h"
#include "tests/support/confine.h"

namespace baton::kernel {
namespace {

using test::InChild;
using test::RunChild;

constexpr size_t kSmallStack = size_t{64} << 10;
constexpr bool kSanitized = kThreadSanitizer || kAddressSanitizer;

// glibc takes this from every stack.
thread_local volatile char large_tls[256 << 10];

Thread tested;

int StartTested(std::function<void()> body, size_t stack_size = kSmallStack) {
  static std::function<void()> stored;
  stored = std::move(body);
  return tested.Start(
      stack_size, [](void*) { stored(); }, nullptr);
}

void RunTested(std::function<void()> body, size_t stack_size = kSmallStack) {
  ASSERT_EQ(StartTested(std::move(body), stack_size), 0);
  tested.Join();
}

// Dirties about `bytes` of stack.
[[gnu::noinline]] void UseStack(size_t bytes) {
  char frame[4000];
  std::memset(frame, 1, sizeof frame);
  if (bytes > 4096) UseStack(bytes - 4096);
  asm volatile("" : : "r"(frame) : "memory");
}

// Of the `bytes` below the page of `address`.
int ResidentPagesBelow(const void* address, size_t bytes) {
  const size_t page = getpagesize();
  const uintptr_t end = reinterpret_cast<uintptr_t>(address) & ~(page - 1);
  std::vector<unsigned char> pages(bytes / page);
  EXPECT_EQ(mincore(reinterpret_cast<void*>(end - bytes), bytes, &pages[0]), 0);
  return static_cast<int>(std::count(pages.begin(), pages.end(), 1));
}

TEST(Thread, HasItsWholeStackBesideLargeTlsAndStartsAgain) {
  int runs = 0;
  for (int i = 0; i < 2; ++i) {
    RunTested([&] {
      EXPECT_EQ(large_tls[0], 0);
      large_tls[0] = 1;
      UseStack(kSmallStack);
      ++runs;
    });
  }
  tested.Join();
  EXPECT_EQ(runs, 2);
}

TEST(Thread, StackIsUntouchedUntilUsedAndAfterATrim) {
  RunTested(
      [] {
        const char* const frame =
            static_cast<char*>(__builtin_frame_address(0));
        const auto resident = [&] {
          return ResidentPagesBelow(frame - kSmallStack, size_t{3} << 20);
        };
        volatile int kept = 42;
        EXPECT_EQ(resident(), 0);
        UseStack(size_t{1} << 20);
        EXPECT_GT(resident(), 0);
        tested.TrimStack(nullptr);
        EXPECT_GT(resident(), 0);
        tested.TrimStack(frame);
        EXPECT_EQ(resident(), 0);
        EXPECT_EQ(kept, 42);
      },
      size_t{4} << 20);
}

TEST(Thread, ReportsWhyItCannotStart) {
  EXPECT_EQ(StartTested([] {}, size_t{1} << 60), ENOMEM);
  tested.Join();
  if (kSanitized) return;  // Their own threads would be refused too.
  InChild([] {
    SKIP_UNLESS_OK(test::LimitThreads(1));
    EXPECT_EQ(StartTested([] {}), EAGAIN);
    tested.Join();
  });
}

void Say(const char* text) { (void)!write(STDERR_FILENO, text, strlen(text)); }

bool ReportFault(const void* address) {
  Say(tested.IsGuard(address) ? "guard;" : "elsewhere;");
  return tested.IsGuard(address);
}

void Overflow() {
  InstallFaultHandler(ReportFault);
  InstallFaultHandler([](const void*) {
    Say("second;");
    return false;
  });
  RunTested([] {
    tested.UseSignalStack();
    UseStack(size_t{1} << 30);
  });
}

class Fault : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "the sanitizer handles faults";
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
  }
};

TEST_F(Fault, AnOverflowHitsEitherKindOfGuard) {
  for (const bool light : {true, false}) {
    const test::Outcome outcome = RunChild([&] {
      if (!light) SKIP_UNLESS_OK(test::Refuse("madvise", EINVAL));
      Overflow();
    });
    EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
    EXPECT_EQ(outcome.output, "guard;");
  }
}

TEST_F(Fault, TheProgramsHandlerRunsNext) {
  const test::Outcome outcome = RunChild([] {
    std::signal(SIGSEGV, [](int) { _exit(7); });
    Overflow();
  });
  EXPECT_EQ(outcome.exit_code, 7) << outcome;
  EXPECT_EQ(outcome.output, "guard;");
}

TEST_F(Fault, AOneShotHandlerRunsOnce) {
  const test::Outcome outcome = RunChild([] {
    sysv_signal(SIGSEGV, [](int) { Say("program;"); });
    InstallFaultHandler(ReportFault);
    *static_cast<volatile char*>(
        mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
  });
  EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
  EXPECT_EQ(outcome.output, "elsewhere;program;");
}

TEST_F(Fault, ASentSignalIsNoFaultButStillKills) {
  const test::Outcome outcome = RunChild([] {
    InstallFaultHandler(ReportFault);
    raise(SIGSEGV);
  });
  EXPECT_EQ(outcome.signal, SIGSEGV) << outcome;
  EXPECT_EQ(outcome.output, "");
}

ThreadProbe::Sample AwaitSleep(ThreadProbe& probe, pid_t tid) {
  while (probe.Read(tid).value().runnable) usleep(100);
  return probe.Read(tid).value();
}

TEST(Proc, FollowsAThreadThroughItsLife) {
  const int cpu = CpuSet::Of(0).Nth(CpuSet::Of(0).Count() - 1);
  const std::string name = "a) R\nState:\tR";
  Permit started, go;
  pid_t tid = 0;
  StartTested([&] {
    tid = ThreadId();
    SetAffinity(0, CpuSet::Only(cpu));
    NameThisThread(name.c_str());
    for (int i = 0; i < 2; ++i) {
      started.Resume();
      go.Wait();
    }
  });
  started.Wait();
  ThreadProbe probe;
  EXPECT_TRUE(probe.Read(ThreadId()).value().runnable);
  const uint64_t switches = AwaitSleep(probe, tid).voluntary_switches;
  EXPECT_EQ(IsRunnable(ThreadId()), true);
  EXPECT_EQ(IsRunnable(tid), false);  // Whatever its name says.
  EXPECT_EQ(LastCpu(tid), cpu);
  EXPECT_EQ(ThreadName(tid), name);
  EXPECT_TRUE(SetThreadName(tid, "longer than fifteen bytes"));
  EXPECT_EQ(ThreadName(tid), "longer than fif");
  const std::vector<pid_t> threads = ListThreads();
  EXPECT_EQ(std::count(threads.begin(), threads.end(), tid), 1);
  EXPECT_GE(ThreadCount(), 2);

  go.Resume();
  started.Wait();
  EXPECT_GT(AwaitSleep(probe, tid).voluntary_switches, switches);
  go.Resume();
  tested.Join();
  while (probe.Read(tid)) usleep(100);  // A join returns just before the end.
  EXPECT_EQ(IsRunnable(tid), std::nullopt);
  EXPECT_EQ(LastCpu(tid), -1);
  EXPECT_GT(CpuBusyTimes().at(cpu), 0);
}

TEST(Proc, ReadsAStatusOfAnyLength) {
  InChild([] {
    std::vector<gid_t> groups(1500);
    std::iota(groups.begin(), groups.end(), 10'000);
    // Moves the wanted line across the end of the first and second reads.
    for (size_t count = 400; count < groups.size(); ++count) {
      if (setgroups(count, groups.data()) != 0) {
        GTEST_SKIP() << "cannot set groups";
      }
      ASSERT_TRUE(ThreadProbe().Read(ThreadId())) << count;
    }
  });
}

TEST(Proc, SaysUnknownWithoutProc) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer needs /proc";
  InChild([] {
    EXPECT_EQ(ThreadCount(), 1);
    SKIP_UNLESS_OK(test::HideProc());
    EXPECT_FALSE(ThreadProbe().Read(ThreadId()));
    EXPECT_EQ(IsRunnable(ThreadId()), std::nullopt);
    EXPECT_EQ(LastCpu(ThreadId()), -1);
    EXPECT_EQ(ThreadCount(), 0);
    EXPECT_TRUE(ListThreads().empty());
    EXPECT_EQ(ThreadName(ThreadId()), "");
    EXPECT_FALSE(SetThreadName(ThreadId(), "name"));
    EXPECT_TRUE(CpuBusyTimes().empty());
  });
}

// Each handler adds its letter.
char calls[32];
std::atomic<int> call_count;

void Note(char letter) { calls[call_count++] = letter; }

void OnPreempt() {
  Note('b');
  errno = EIO;
}

// A handler of the program's that calls the one it replaced.
template <char kLetter>
struct Chaining {
  static void Install() {
    struct sigaction action = {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
      Note(kLetter);
      if ((old.sa_flags & SA_SIGINFO) != 0) {
        old.sa_sigaction(signal, info, context);
      }
    };
    sigaction(SIGURG, &action, &old);
  }
  static inline struct sigaction old;
};

// Sends one of baton's signals and one of the program's.
std::string SendBoth() {
  call_count = 0;
  SendPreemptSignal(ThreadId());
  raise(SIGURG);
  return {calls, static_cast<size_t>(call_count)};
}

class Preempt : public testing::Test {
  void SetUp() override {
    if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer defers signals";
  }
};

TEST_F(Preempt, SignalsAreSortedAndErrnoIsKept) {
  InChild([] {
    std::signal(SIGURG, [](int) { Note('p'); });
    EXPECT_EQ(SendBoth(), "p");
    InstallPreemptHandler(OnPreempt);
    InstallPreemptHandler(OnPreempt);
    errno = EDOM;
    EXPECT_EQ(SendBoth(), "bp");
    EXPECT_EQ(errno, EDOM);
    sigqueue(getpid(), SIGURG, {.sival_int = 1});
    EXPECT_STREQ(calls, "bpp");
  });
}

TEST_F(Preempt, LaterHandlersChainAndUnchainAsWithoutBaton) {
  InChild([] {
    InstallPreemptHandler(OnPreempt);
    EXPECT_EQ(SendBoth(), "b");
    Chaining<'1'>::Install();
    EXPECT_EQ(SendBoth(), "b1");
    Chaining<'2'>::Install();
    EXPECT_EQ(SendBoth(), "b21");
    sigaction(SIGURG, &Chaining<'2'>::old, nullptr);
    EXPECT_EQ(SendBoth(), "b1");
    std::signal(SIGURG, std::signal(SIGURG, SIG_IGN));  // Drops SA_SIGINFO.
    EXPECT_EQ(SendBoth(), "b1");
    std::signal(SIGURG, SIG_IGN);
    EXPECT_EQ(SendBoth(), "b");
  });
}

TEST_F(Preempt, AHandlerInstalledOverAndOverDoesNotRecurse) {
  InChild([] {
    InstallPreemptHandler(OnPreempt);
    for (int i = 0; i < 20; ++i) {
      Chaining<'1'>::Install();
      EXPECT_EQ(SendBoth(), "b1");
    }
  });
}

TEST_F(Preempt, AHandlerMayLeaveByLongjmp) {
  InChild([] {
    static sigjmp_buf escape;
    std::signal(SIGURG, [](int) {
      Note('p');
      siglongjmp(escape, 1);
    });
    InstallPreemptHandler(OnPreempt);
    sigsetjmp(escape, 1);
    if (call_count < 3) raise(SIGURG);
    EXPECT_STREQ(calls, "ppp");
  });
}

TEST_F(Preempt, ABlockedSignalWaits) {
  InChild([] {
    InstallPreemptHandler(OnPreempt);
    {
      const BlockAllSignals blocked;
      EXPECT_EQ(sigismember(&blocked.previous(), SIGURG), 0);
      SendPreemptSignal(ThreadId());
      EXPECT_EQ(call_count, 0);
    }
    EXPECT_EQ(call_count, 1);
  });
}

TEST_F(Preempt, ATickComesOnceAndInterruptsNoSleep) {
  InChild([] {
    const auto compute = [](int64_t nanos) {
      const int64_t end = ThreadCpuTime(ThreadId()) + nanos;
      while (ThreadCpuTime(ThreadId()) < end) {
      }
    };
    InstallPreemptHandler(OnPreempt);
    TickSignal tick;
    EXPECT_FALSE(tick.Arm(getppid()));
    for (int i = 1; i <= 5; ++i) {
      ASSERT_TRUE(tick.Arm(ThreadId()));
      while (call_count < i) {
        EXPECT_EQ(usleep(50), 0);
        compute(500'000);
      }
    }
    compute(15'000'000);
    EXPECT_EQ(call_count, 5);

    ASSERT_TRUE(tick.Arm(ThreadId()));
    tick.Disarm();
    const int before = call_count;
    compute(15'000'000);
    EXPECT_EQ(call_count, before);
  });
}

}  // namespace
}  // namespace baton::kernel
