// The tracer's reasoning, on made-up steps whose answers are exact.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "baton/internal/wait.h"
#include "gmock/gmock.h"
#include "tools/trace/causes.h"
#include "tools/trace/frames.h"
#include "tools/trace/history.h"

namespace baton::trace {
namespace {

using internal::WaitReason;
using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;
using Kind = Cause::Kind;

constexpr uint64_t kMs = 1'000'000;
constexpr uint64_t kLock = 0x1000;
constexpr uint32_t kSpawner = 99;

// Times are in milliseconds. Fiber N runs on thread N, slot N and CPU N, unless
// a step says otherwise.
class Analysis : public testing::Test {
 protected:
  void At(uint64_t ms, baton_step step, std::string_view name = "",
          uint32_t stack = 0) {
    step.ns = (1000 + ms) * kMs;
    name.copy(step.name, sizeof(step.name));
    history_.Add(step, stack);
  }
  void Step(uint64_t ms, baton_step_kind kind, uint32_t tid, uint64_t value = 0,
            uint32_t stack = 0) {
    At(ms, {.fiber = tid, .value = value, .kind = kind, .tid = tid, .cpu = tid},
       "", stack);
  }
  void Spawn(uint64_t ms, uint64_t fiber) {
    At(ms, {.fiber = fiber, .kind = BATON_STEP_SPAWN, .tid = kSpawner});
  }
  void Ready(uint64_t ms, uint64_t fiber, uint32_t by) {
    At(ms, {.fiber = fiber, .kind = BATON_STEP_READY, .tid = by});
  }
  void Run(uint64_t ms, uint32_t id, std::string_view name) {
    Step(ms, BATON_STEP_ON_CPU, id);
    At(ms,
       {.fiber = id,
        .kind = BATON_STEP_RUN,
        .tid = id,
        .cpu = id,
        .slot = static_cast<int>(id)},
       name);
  }
  void Start(uint64_t ms, uint32_t id, std::string_view name) {
    Spawn(ms, id);
    Run(ms, id, name);
  }
  void AwaitLock(uint64_t ms, uint32_t id, uint64_t lock = kLock) {
    Step(ms, BATON_STEP_LOCK, id, lock);
    Step(ms, BATON_STEP_WAIT, id, static_cast<uint64_t>(WaitReason::kMutex));
  }
  void Neighbour(uint64_t ms, uint32_t cpu) {
    At(ms, {.value = 7, .kind = BATON_STEP_ON_CPU, .cpu = cpu}, "neighbour");
  }

  // The milliseconds of a fiber's slowest span, by the kind and name of the
  // cause.
  std::vector<std::pair<std::pair<Kind, std::string>, uint64_t>> Causes(
      uint64_t fiber) {
    std::map<std::pair<Kind, std::string>, uint64_t> sums;
    for (const SlowFiber& one : slow_.Slowest()) {
      if (one.span.fiber != fiber) continue;
      for (const auto& [part, ns] : one.parts)
        sums[{part.cause.kind, part.cause.name}] += ns / kMs;
      break;
    }
    return {sums.begin(), sums.end()};
  }

  std::vector<RankedCause> Ranked() {
    static const Place kNowhere;
    return Rank(slow_.harms(),
                [](uint32_t) -> const Place& { return kNowhere; });
  }

  SlowFibers slow_{kMs};
  History history_{[this](const Span& span) { slow_.Add(history_, span); }};
};

TEST_F(Analysis, DividesAFibersTimeExactly) {
  At(0, {.fiber = 1, .value = 4, .kind = BATON_STEP_HOLD, .tid = kSpawner},
     "pool");
  Spawn(1, 1);
  Run(3, 1, "one");
  Step(7, BATON_STEP_PREEMPTED, 1);
  Neighbour(7, 1);
  At(15, {.value = 1, .kind = BATON_STEP_THROTTLE, .cpu = 1});
  At(31, {.kind = BATON_STEP_THROTTLE, .cpu = 1});
  Step(31, BATON_STEP_ON_CPU, 1);
  Step(31, BATON_STEP_SLEEP, 1);
  Step(63, BATON_STEP_WAKE, 1);
  Step(63, BATON_STEP_ON_CPU, 1);
  Step(63, BATON_STEP_WAIT, 1);
  Ready(127, 1, kSpawner);
  Run(127, 1, "one");
  Step(127, BATON_STEP_END, 1);

  EXPECT_THAT(slow_.time(),
              ElementsAre(3 * kMs, 4 * kMs, 24 * kMs, 32 * kMs, 64 * kMs));
  EXPECT_THAT(Causes(1),
              UnorderedElementsAre(Pair(Pair(Kind::kMaxConcurrency, "pool"), 1),
                                   Pair(Pair(Kind::kIdle, ""), 2),
                                   Pair(Pair(Kind::kComputing, "one"), 4),
                                   Pair(Pair(Kind::kProcess, "neighbour"), 8),
                                   Pair(Pair(Kind::kQuota, ""), 16),
                                   Pair(Pair(Kind::kBlocked, "one"), 32),
                                   Pair(Pair(Kind::kWaiting, "one"), 64)));
}

TEST_F(Analysis, BlamesALocksHolderAndWhatHeldThatUpButNotTheWaiterAhead) {
  Start(0, 1, "holder");
  Step(0, BATON_STEP_SLEEP, 1);
  Start(0, 2, "ahead");
  AwaitLock(0, 2);
  Start(0, 3, "behind");
  AwaitLock(0, 3);
  Neighbour(0, 1);
  Step(10, BATON_STEP_WAKE, 1);
  Step(14, BATON_STEP_ON_CPU, 1);
  Ready(14, 2, 1);
  Run(14, 2, "ahead");
  Step(14, BATON_STEP_LOCK, 2);
  Ready(15, 3, 2);
  Run(15, 3, "behind");
  Step(15, BATON_STEP_END, 3);

  EXPECT_THAT(Causes(3),
              UnorderedElementsAre(Pair(Pair(Kind::kBlocked, "holder"), 10),
                                   Pair(Pair(Kind::kProcess, "neighbour"), 4),
                                   Pair(Pair(Kind::kComputing, "ahead"), 1)));
  EXPECT_TRUE(Ranked()[0].cause.holds_lock);
  EXPECT_EQ(Ranked()[0].cause.name, "holder");
}

TEST_F(Analysis, ADeadlockHasNoKnownHolder) {
  Start(0, 1, "one");
  Start(0, 2, "two");
  AwaitLock(0, 1);
  AwaitLock(0, 2, kLock + 8);
  Neighbour(50, 0);
  history_.Finish();
  EXPECT_THAT(Causes(1), ElementsAre(Pair(Pair(Kind::kUnknown, ""), 50)));
}

TEST_F(Analysis, ARequestArrivesWhenThePollerIsWoken) {
  At(0, {.kind = BATON_STEP_ON_CPU, .tid = 1, .cpu = 1}, "baton-fiber");
  Step(0, BATON_STEP_SLEEP, 1);
  Neighbour(0, 1);
  Step(10, BATON_STEP_WAKE, 1);
  Step(13, BATON_STEP_ON_CPU, 1);
  Step(13, BATON_STEP_SPAWN, 1);
  Run(13, 1, "request");
  Step(13, BATON_STEP_END, 1);
  EXPECT_THAT(Causes(1),
              ElementsAre(Pair(Pair(Kind::kProcess, "neighbour"), 3)));
}

TEST_F(Analysis, ALoopIsJudgedBetweenItsWaits) {
  Run(0, 1, "loop");  // It is older than the trace.
  for (uint64_t ms = 0; ms < 3000; ms += 100) {
    Step(ms + 2, BATON_STEP_WAIT, 1);
    Ready(ms + 100, 1, kSpawner);
    Run(ms + 100, 1, "loop");
  }
  EXPECT_EQ(slow_.count(), 30);
  EXPECT_THAT(slow_.time(), ElementsAre(0, 60 * kMs, 0, 0, 0));
}

TEST_F(Analysis, ShortWorkIsNotBlamedForDelayingALongRunner) {
  Start(0, 1, "long");
  Step(50, BATON_STEP_STACK, 1, 0, /*stack=*/5);
  Step(50, BATON_STEP_PREEMPTED, 1);
  Start(50, 2, "short");
  At(50, {.kind = BATON_STEP_ON_CPU, .tid = 2, .cpu = 1});
  Step(100, BATON_STEP_ON_CPU, 1);
  Step(100, BATON_STEP_END, 1);
  EXPECT_THAT(Causes(1),
              UnorderedElementsAre(Pair(Pair(Kind::kComputing, "long"), 50),
                                   Pair(Pair(Kind::kComputing, "short"), 50)));
  const std::vector<RankedCause> ranked = Ranked();
  ASSERT_EQ(ranked.size(), 1);
  EXPECT_EQ(ranked[0].cause.stack, 5);
  EXPECT_EQ(ranked[0].harm.delay_ns, 0);
}

TEST(Locate, SkipsLibrariesAndBaton) {
  Place place = Locate({{"libzstd.so.1+0x10", true},
                        {"ZSTD_compress", true},
                        {"app::Pack()"},
                        {"baton::internal::RunTask(baton::internal::Job*)"},
                        {"clone", true}});
  EXPECT_EQ(place.function, "app::Pack()");
  EXPECT_EQ(place.call, "ZSTD_compress");
  EXPECT_THAT(place.stack,
              ElementsAre("libzstd.so.1+0x10", "ZSTD_compress", "app::Pack()"));

  place = Locate({{"syscall", true},
                  {"baton::internal::(anonymous namespace)::GiveWay(bool)"},
                  {"void std::sort<int*>(int*, int*)"},
                  {"app::Sort()"}});
  EXPECT_THAT(place.stack,
              ElementsAre("void std::sort<int*>(int*, int*)", "app::Sort()"));
}

TEST(Locate, FindsALambdaInTheTemplateThatCallsIt) {
  EXPECT_EQ(Locate({{"baton::internal::TaskLayout<app::Go(int, "
                     "char)::{lambda()#2}>::Run(void*)"}})
                .function,
            "app::Go(int, char)::{lambda()#2}");
  EXPECT_EQ(Locate({{"std::_Function_handler<void (), "
                     "main::{lambda()#1}>::_M_invoke(int)"}})
                .function,
            "main::{lambda()#1}");
  EXPECT_EQ(Locate({{"baton::internal::TaskLayout<baton::internal::Go()::{"
                     "lambda()#1}>::Run(void*)"}})
                .function,
            "");
  EXPECT_EQ(ShortName("app::Go(int)::{lambda()#2}"),
            "app::Go(int)::{lambda()#2}");
  EXPECT_EQ(ShortName("app::Go(void (*)(int)) const"), "app::Go");
}

}  // namespace
}  // namespace baton::trace
