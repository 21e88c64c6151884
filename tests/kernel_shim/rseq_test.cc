// The rseq push, and CPU masks. What needs no rseq also runs with it turned
// off.

#include "kernel_shim/rseq.h"

#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "gtest/gtest.h"
#include "kernel_shim/affinity.h"
#include "kernel_shim/clock.h"
#include "tests/support/child.h"
#include "tests/support/confine.h"

namespace baton::kernel {
namespace {

template <uint32_t kCapacity>
struct Ring {
  PushResult Push(uintptr_t value) {
    return RseqPush(&cpu, &head, &tail, items, kCapacity,
                    reinterpret_cast<void*>(value));
  }
  uintptr_t Pop() {
    const auto value = reinterpret_cast<uintptr_t>(+items[head % kCapacity]);
    ++head;
    return value;
  }

  std::atomic<int32_t> cpu = CurrentCpu();
  std::atomic<uint32_t> head = 0;
  std::atomic<uint32_t> tail = 0;
  std::atomic<void*> items[kCapacity] = {};
};

// Tests run on one CPU.
class Rseq : public testing::Test {
 protected:
  void SetUp() override {
    if (!RseqAvailable()) GTEST_SKIP() << "no rseq";
    ASSERT_TRUE(SetAffinity(0, CpuSet::Only(CurrentCpu())));
  }
  void TearDown() override { SetAffinity(0, allowed_); }

  const CpuSet allowed_ = CpuSet::Of(0);
};

TEST_F(Rseq, PushesInOrderUntilFullAcrossTheWrap) {
  Ring<4> ring;
  ring.head = ring.tail = UINT32_MAX - 1;
  for (int i = 1; i <= 4; ++i) EXPECT_EQ(ring.Push(i), PushResult::kDone);
  EXPECT_EQ(ring.Push(99), PushResult::kFull);
  EXPECT_EQ(ring.tail, 2);
  EXPECT_EQ(ring.Pop(), 1);
  EXPECT_EQ(ring.Push(5), PushResult::kDone);
  for (int i = 2; i <= 5; ++i) EXPECT_EQ(ring.Pop(), i);
}

TEST_F(Rseq, GivesUpUnderASingleSteppingDebugger) {
  const pid_t child = fork();
  if (child == 0) {
    Ring<4> ring;
    if (ptrace(PTRACE_TRACEME, 0, 0, 0) != 0) _exit(77);
    raise(SIGSTOP);
    const bool refused = ring.Push(1) == PushResult::kRefused && ring.tail == 0;
    syscall(SYS_exit_group, refused ? 0 : 1);
  }
  int status = 0;
  for (int steps = 0; waitpid(child, &status, 0) > 0 && WIFSTOPPED(status);) {
    ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    if (++steps == 100'000) kill(child, SIGKILL);
  }
  ASSERT_TRUE(WIFEXITED(status)) << "the push was retried without end";
  if (WEXITSTATUS(status) == 77) GTEST_SKIP() << "ptrace is not allowed";
  EXPECT_EQ(WEXITSTATUS(status), 0);
}

// What is pushed and what is popped are summed, so a push that is lost,
// repeated or overwritten shows.
struct Storm {
  void Push() {
    const uintptr_t value = next_value.fetch_add(1);
    if (ring.Push(value) == PushResult::kDone) balance += value;
  }
  void Drain() {
    while (ring.head != ring.tail) balance -= ring.Pop();
  }

  Ring<1 << 16> ring;
  std::atomic<uintptr_t> next_value = 1;
  std::atomic<uintptr_t> balance = 0;
  std::atomic<int> signals = 0;
  std::mutex consumer;
};

TEST_F(Rseq, PushesExactlyOnceUnderSignalsAndMigrations) {
  static Storm& storm = *new Storm;
  std::signal(SIGALRM, [](int) {
    storm.Push();
    ++storm.signals;
  });
  const auto produce = [&] {
    // A timer's interrupt can land on any instruction.
    sigevent event = {.sigev_signo = SIGALRM, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    timer_t timer;
    ASSERT_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    const itimerspec period = {ToTimespec(50'000), ToTimespec(50'000)};
    timer_settime(timer, 0, &period, nullptr);
    for (int round = 0; storm.signals < 3000; ++round) {
      const int cpu = round % 4 == 3
                          ? allowed_.Nth(round / 4 % allowed_.Count())
                          : +storm.ring.cpu;
      SetAffinity(0, CpuSet::Only(cpu));
      uintptr_t sum = 0;
      for (uintptr_t i = 1; i <= 8000; ++i) {
        if (storm.ring.Push(i) == PushResult::kDone) sum += i;
      }
      storm.balance += sum;
      if (const std::unique_lock lock(storm.consumer, std::try_to_lock); lock) {
        storm.Drain();
      }
    }
    timer_delete(timer);
  };
  { const std::jthread first(produce), second(produce), third(produce); }
  storm.Drain();
  EXPECT_GT(storm.ring.tail, 0);
  EXPECT_EQ(storm.balance, 0);
}

TEST_F(Rseq, NothingCommitsAfterTheRingIsClosedAndFenced) {
  if (!RseqFence()) GTEST_SKIP() << "membarrier is refused";
  Ring<4> ring;
  const int cpu = ring.cpu;
  const std::jthread producer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ring.Push(1);
      ring.head = +ring.tail;
    }
  });
  SetAffinity(0, allowed_);
  for (int i = 0; i < 20; ++i) {
    ring.cpu = cpu;
    for (const uint32_t tail = ring.tail; ring.tail == tail;) usleep(10);
    ring.cpu = -100;
    ASSERT_TRUE(RseqFence());
    const uint32_t tail = ring.tail;
    usleep(50);
    EXPECT_EQ(ring.tail, tail);
  }
}

TEST(RseqRefusal, OfEveryCpuButTheCallers) {
  const CpuSet allowed = CpuSet::Of(0);
  ASSERT_TRUE(SetAffinity(0, CpuSet::Only(CurrentCpu())));
  Ring<4> ring;
  // -1 and -2 are what the id of a thread without rseq reads as.
  for (const int cpu : {-100, -2, -1, CurrentCpu() + 1, 4095}) {
    ring.cpu = cpu;
    EXPECT_EQ(ring.Push(1), PushResult::kRefused) << cpu;
  }
  EXPECT_EQ(ring.tail, 0);
  ring.cpu = CurrentCpu();
  EXPECT_EQ(ring.Push(1),
            RseqAvailable() ? PushResult::kDone : PushResult::kRefused);
  if (std::getenv("GLIBC_TUNABLES") != nullptr) {
    EXPECT_FALSE(RseqAvailable());
  }
  SetAffinity(0, allowed);
}

TEST(RseqRefusal, OfTheFenceBySeccomp) {
  test::InChild([] {
    SKIP_UNLESS_OK(test::Refuse("membarrier"));
    EXPECT_FALSE(RseqFence());
  });
}

TEST(CpuSet, CountsAndIndexes) {
  for (const int cpu : {0, 63, 64, 4095}) {
    const CpuSet set = CpuSet::Only(cpu);
    EXPECT_TRUE(set.Has(cpu));
    EXPECT_FALSE(set.Has(cpu - 1) || set.Has(cpu + 1));
    EXPECT_EQ(set.Count(), 1);
    EXPECT_EQ(set.Nth(0), cpu);
    EXPECT_EQ(set.Nth(1), -1);
  }
  EXPECT_EQ(CpuSet::Only(-1), CpuSet());
  EXPECT_EQ(CpuSet::Only(4096), CpuSet());
}

TEST(CpuSet, MovesTheCallerToEachAllowedCpu) {
  const CpuSet allowed = CpuSet::Of(0);
  for (int i = 0; i < allowed.Count(); ++i) {
    const CpuSet one = CpuSet::Only(allowed.Nth(i));
    ASSERT_TRUE(SetAffinity(0, one));
    EXPECT_EQ(CpuSet::Of(gettid()), one);
    EXPECT_EQ(CurrentCpu(), allowed.Nth(i));
    EXPECT_EQ(CurrentCpu(), sched_getcpu());
  }
  EXPECT_FALSE(SetAffinity(0, CpuSet()));
  EXPECT_TRUE(SetAffinity(0, allowed));
}

TEST(CpuSet, CopesWithRefusedCalls) {
  test::InChild([] {
    SKIP_UNLESS_OK(test::Refuse("sched_getaffinity"));
    SKIP_UNLESS_OK(test::Refuse("sched_setaffinity"));
    const int online = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
    errno = EDOM;
    EXPECT_EQ(CpuSet::Of(0).Count(), online);
    EXPECT_FALSE(SetAffinity(0, CpuSet::Of(0)));
    EXPECT_EQ(errno, EDOM);
  });
}

}  // namespace
}  // namespace baton::kernel
