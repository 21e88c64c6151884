// Fibers that compute for too long. Each test has one slot unless it says so.

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "baton/cancel.h"
#include "baton/fiber.h"
#include "baton/preempt.h"
#include "baton/scope.h"
#include "baton/stats.h"
#include "gtest/gtest.h"
#include "tests/sched/workloads.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

namespace baton::test {
namespace {

constexpr Preemption kModes[] = {Preemption::kAuto, Preemption::kSignal,
                                 Preemption::kTick, Preemption::kCooperative};

// Runs `body` on a fresh runtime in each mode.
void InEveryMode(void (*body)(Preemption)) {
  for (const Preemption mode : kModes) {
    SCOPED_TRACE(static_cast<int>(mode));
    Isolated([&] {
      Start({.slots = 1, .preemption = mode});
      body(mode);
    });
  }
}

// The kernel alone would let both run. Preemption stops one meanwhile.
void ExpectHogToBeStopped() {
  std::atomic<uint64_t> laps = 0;
  std::atomic<bool> stop = false;
  const Fiber<> hog = Spawn([&] {
    while (!stop.load(std::memory_order_relaxed)) ++laps;
  });
  Await([&] { return laps > 0; });
  InFiber([&] {
    const NoPreempt hold;
    const Stats before = GetStats();
    const uint64_t laps_before = laps;
    Burn(absl::Milliseconds(10));
    // Unless a slot was taken from one of the two, which left it running.
    if (GetStats().retakes == 0) {
      EXPECT_EQ(laps, laps_before);
      EXPECT_GT(before.preemptions, 0);
    }
    EXPECT_GT(before.signals, 0);
  });
  stop = true;
}

ISOLATED_TEST(EndlessLoop, ByDefaultLosesItsSlotAndItsPinButRunsOn) {
  const std::vector<int> cpus = CpusOf();
  Start({.slots = 1, .pinning = Pinning::kOn});
  std::atomic<pid_t> thread = 0;
  std::atomic<uint64_t> laps = 0;
  std::atomic<bool> stop = false;
  const Fiber<> hog = Spawn([&] {
    for (thread = gettid(); !stop.load(std::memory_order_relaxed);) ++laps;
  });
  Await([&] { return laps > 0; });
  InFiber([&] {
    const NoPreempt hold;
    EXPECT_GT(GetStats().retakes, 0);
    for (const uint64_t before = laps; laps == before;) {
    }
  });
  Await([&] { return CpusOf(thread) == cpus && GetStats().idle_slots == 1; });
  stop = true;
}

ISOLATED_TEST(EndlessLoop, IsStoppedByASignal) {
  Start({.slots = 1, .preemption = Preemption::kSignal});
  ExpectHogToBeStopped();
}

ISOLATED_TEST(EndlessLoop, IsStoppedAtATick) {
  Start({.slots = 1, .preemption = Preemption::kTick});
  ExpectHogToBeStopped();
}

ISOLATED_TEST(EndlessLoop, IsStoppedAtACheckpointOrBatonCallWithNoSignal) {
  Start({.slots = 1, .preemption = Preemption::kCooperative});
  for (void (*call)() : {+[] { Checkpoint(); }, +[] { Cancelled(); },
                         +[] { const NoPreempt hold; }}) {
    std::atomic<int> stage = 0;
    const Fiber<> loop = Spawn([&] {
      for (stage = 1; stage == 1;) call();
    });
    Await([&] { return stage == 1; });
    InFiber([&] { stage = 2; });
  }
  EXPECT_GT(GetStats().preemptions, 0);
  EXPECT_EQ(GetStats().signals, 0);
}

TEST(EndlessLoop, IsLeftAloneWhileNothingWaits) {
  InEveryMode([](Preemption) {
    const Fiber<bool> sleeper = Spawn([] { return baton::SleepFor(kAges); });
    Await([] { return GetStats().waiting == 1; });
    InFiber([] {
      const Stats before = GetStats();
      Burn(absl::Milliseconds(20));
      EXPECT_EQ(GetStats().signals, before.signals);
      EXPECT_EQ(GetStats().preemptions, before.preemptions);
    });
  });
}

TEST(EndlessLoop, GivesWayToTimersAndToOtherLoops) {
  InEveryMode([](Preemption mode) {
    std::atomic<int> turn = 0;
    RunEachOnce(3, [&](int i) {
      for (int mine = i; mine < 9; mine += 3) {
        while (turn != mine) {
          if (i == 0) baton::SleepFor(absl::Microseconds(300));
          if (mode == Preemption::kCooperative) Checkpoint();
        }
        ++turn;
      }
    });
  });
}

ISOLATED_TEST(EndlessLoop, GoesOnDespiteAStreamOfNewWork) {
  Start({.slots = 1, .preemption = Preemption::kSignal});
  const Fiber<> stream = Spawn([] {
    while (!Cancelled()) {
      const NoCancel whole_batch;
      RunEachOnce(100, [](int) {});
    }
  });
  Await([] { return GetStats().finished > 0; });
  InFiber([] {
    // The stream may have been preempted already, and that does not count.
    const Stats before = GetStats();
    while (GetStats().finished == before.finished ||
           GetStats().preemptions == before.preemptions) {
      Burn(absl::Milliseconds(1));
    }
    Burn(absl::Milliseconds(10));
  });
  EXPECT_GT(GetStats().preemptions, 0);
}

TEST(HeldOff, PreemptionComesWhenTheOutermostGuardEnds) {
  InEveryMode([](Preemption) {
    std::atomic<bool> other_ran = false;
    InFiber([&] {
      Fiber<> other;
      {
        const NoPreempt outer;
        const Stats before = GetStats();
        const int64_t sleeps = SleepsOfThisThread();
        other = Spawn([&] { other_ran = true; });
        {
          const NoPreempt inner;
          Burn(absl::Milliseconds(10));
          Checkpoint();
        }
        Burn(absl::Milliseconds(10));
        const bool held =
            !other_ran && GetStats().preemptions == before.preemptions;
        // Even a page fault can sleep, and that does cost the slot.
        EXPECT_TRUE(held || SleepsOfThisThread() != sleeps ||
                    GetStats().sentinel_retakes != 0);
      }
      while (!other_ran) Checkpoint();
    });
  });
}

ISOLATED_TEST(HeldOff, AFiberStillGivesWayWhenItWaitsYieldsOrBlocks) {
  Start({.slots = 1});
  for (void (*call)() : {+[] { baton::SleepFor(absl::Microseconds(100)); },
                         +[] { Yield(); }, +[] { usleep(5000); }}) {
    InFiber([&] {
      const NoPreempt hold;
      std::atomic<bool> ran = false;
      const Fiber<> other = Spawn([&] { ran = true; });
      while (!ran) call();
    });
  }
}

ISOLATED_TEST(Locks, InLibcAreSafeToHoldWhenPreemptedWithNoSpareThread) {
  Start({.slots = 2,
         .time_slice = absl::Microseconds(20),
         .preemption = Preemption::kSignal});
  FILE* sink = std::fopen("/dev/null", "w");
  ASSERT_NE(sink, nullptr);
  RunEachOnce(120, [&](int fiber) {
    for (int i = 0; i < 20; ++i) {
      const std::string text(size_t{50} << (i % 13), 'x');
      std::fprintf(sink, "%d %f %.100s\n", i, i / 3.0, text.c_str());
      EXPECT_THROW(throw std::runtime_error("x"), std::runtime_error);
      // ThreadSanitizer cannot see the loader's lock, and would report a race.
      if (fiber % 4 == 0 && i % 5 == 0 && !kThreadSanitizer) {
        void* library = dlopen("libBrokenLocale.so.1", RTLD_NOW);
        ASSERT_NE(library, nullptr) << dlerror();
        dlclose(library);
      }
    }
    // Keeps its thread, so that the next fiber needs a new one.
    baton::SleepFor(absl::Milliseconds(20));
  });
  std::fclose(sink);
  EXPECT_GT(GetStats().signals, 0);
}

ISOLATED_TEST(Locks, ThatSpinDoNotLivelockOrPileUpThreads) {
  if (kThreadSanitizer) GTEST_SKIP() << "the sanitizer's atomics sleep";
  Start({.slots = 2});
  std::atomic<bool> locked = false;
  Peak unfinished;
  const absl::Time start = absl::Now();
  RunEachOnce(20000, [&](int i) {
    unfinished.Enter();
    while (locked.exchange(true, std::memory_order_acquire)) {
    }
    if (i % 100 == 0) Burn(absl::Microseconds(500));
    locked.store(false, std::memory_order_release);
    unfinished.Leave();
  });
  // Fibers that spin prove long too, so a slot pauses long before 50 are open.
  // But for all it knows they wait for a withheld job, so it goes on opening 16
  // a second. That counts when other processes take most of the CPU time.
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
  EXPECT_LE(unfinished.value(), 2 * (50 + 16 * seconds));
}

ISOLATED_TEST(LongTasks, DoNotPileUpThreads) {
  Start({.slots = 2});
  RunEachOnce(600, [](int) { Burn(absl::Milliseconds(1)); });
  EXPECT_GT(GetStats().preemptions, 0);
  EXPECT_LE(GetStats().threads_created, 50);
}

ISOLATED_TEST(LongTasks, NorDoThoseThatAreNeverPreempted) {
  Start({.slots = 1, .preemption = Preemption::kCooperative});
  RunEachOnce(200, [](int) { Burn(absl::Microseconds(600)); });
  EXPECT_LE(GetStats().threads_created, 16);
}

ISOLATED_TEST(LongTasks, NorDoThoseThatAreTreesOfShortOnes) {
  Start({.slots = 1, .preemption = Preemption::kCooperative});
  Peak unfinished;
  RunEachOnce(300, [&](int) {
    unfinished.Enter();
    RunEachOnce(10, [](int) { Burn(absl::Microseconds(100)); });
    unfinished.Leave();
  });
  EXPECT_LE(unfinished.value(), 50);
}

// A call that is busy in the kernel returns early if a signal is pending.
ISOLATED_TEST(LongCalls, AreNeverCutShortByDefault) {
  constexpr ssize_t kSize = 4 << 20;
  std::vector<char> buffer(kSize);
  const int random = open("/dev/urandom", O_RDONLY);
  const int from = memfd_create("from", 0);
  const int to = memfd_create("to", 0);
  ASSERT_EQ(write(from, buffer.data(), kSize), kSize);
  Start({.slots = 1});
  const Hog hog;
  const Repeater rivals([] { InFiber([] {}); });
  for (int i = 0; i < 2; ++i) {
    off_t in = 0;
    off_t out = 0;
    EXPECT_EQ(InFiber([&] { return getrandom(buffer.data(), kSize, 0); }),
              kSize);
    EXPECT_EQ(InFiber([&] { return read(random, buffer.data(), kSize); }),
              kSize);
    EXPECT_EQ(InFiber([&] { return sendfile(to, from, &in, kSize); }), kSize);
    in = 0;
    EXPECT_EQ(
        InFiber([&] { return copy_file_range(from, &in, to, &out, kSize, 0); }),
        kSize);
  }
}

// One of three calls that fail with EINTR despite SA_RESTART.
bool SleepWasInterrupted(unsigned kind, sem_t& never) {
  timespec time = {.tv_nsec = 30000};
  if (kind == 0) return poll(nullptr, 0, 1) != 0;
  if (kind % 2 == 0) return nanosleep(&time, nullptr) != 0;
  time = absl::ToTimespec(absl::Now() + absl::Microseconds(30));
  return sem_timedwait(&never, &time) != 0 && errno == EINTR;
}

// Fibers alternate about a slice of computing with raw sleeps, beside a long
// runner. Prints the rate, and returns the number of interrupted calls.
uint64_t CountInterruptions(absl::Duration length) {
  std::atomic<uint64_t> calls = 0;
  std::atomic<uint64_t> interrupted = 0;
  const Deadline end = length;
  RunEachOnce(4, [&](int fiber) {
    std::minstd_rand random(fiber + 1);
    sem_t never;
    sem_init(&never, 0, 0);
    while (end.Remaining() > absl::ZeroDuration()) {
      Checkpoint();  // Takes a slot again.
      const Deadline computed = absl::Microseconds(random() % 600);
      while (computed.Remaining() > absl::ZeroDuration()) {
      }
      if (fiber == 0) continue;
      interrupted += SleepWasInterrupted(random() % 16, never);
      if (++calls % 8 == 0) {
        EXPECT_TRUE(baton::SleepFor(absl::Microseconds(30)));
      }
    }
  });
  const Stats stats = GetStats();
  std::printf("EINTR in %" PRIu64 " of %" PRIu64 " raw sleeps, over %" PRIu64
              " signals and %" PRIu64 " preemptions\n",
              interrupted.load(), calls.load(), stats.signals,
              stats.preemptions);
  return interrupted;
}

// For a precise rate, set BATON_TEST_EINTR_SECONDS to a minute or more.
absl::Duration EintrLength() {
  const char* seconds = std::getenv("BATON_TEST_EINTR_SECONDS");
  return absl::Seconds(seconds != nullptr ? std::atof(seconds) : 0.4);
}

TEST(Eintr, IsRareWithSignals) {
  if (Emulated()) GTEST_SKIP() << "the rate depends on a system call's speed";
  Isolated(
      [] {
        if (kThreadSanitizer) GTEST_SKIP() << "the sanitizer defers signals";
        Start({.slots = 1, .preemption = Preemption::kSignal});
        const uint64_t interrupted = CountInterruptions(EintrLength());
        EXPECT_GT(GetStats().signals, 0);
        // Two more than the rate allows, which a short run may meet by chance.
        EXPECT_LE(interrupted, GetStats().preemptions / 20000 + 2);
      },
      EintrLength() + kHangTimeout);
}

TEST(Eintr, NeverHappensInAnyOtherMode) {
  for (const Preemption mode :
       {Preemption::kAuto, Preemption::kTick, Preemption::kCooperative}) {
    Isolated(
        [&] {
          Start({.slots = 1, .preemption = mode});
          EXPECT_EQ(CountInterruptions(EintrLength()), 0);
        },
        EintrLength() + kHangTimeout);
  }
}

}  // namespace
}  // namespace baton::test
