// What a fiber takes from its options, its group and its spawner.

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "baton/baton.h"
#include "gmock/gmock.h"
#include "runtime/observe/dump.h"
#include "runtime/task/held.h"
#include "runtime/task/task.h"
#include "tests/support/runtime.h"

namespace baton::test {
namespace {

using internal::CurrentPriority;
using testing::HasSubstr;
using testing::Not;
using enum Priority;

std::string OwnName() {
  const char* name = internal::CurrentTask()->name;
  return name != nullptr ? name : "(none)";
}

Priority ClassInScope(const ScopeOptions& scope_options,
                      const FiberOptions& options = {}) {
  Priority priority = kInherit;
  Scope scope(scope_options);
  scope.Spawn(options, [&] { priority = CurrentPriority(); });
  EXPECT_TRUE(scope.Join().ok());
  return priority;
}

ISOLATED_TEST(Classes, ChildrenInheritAndRootsAreNormal) {
  EXPECT_EQ(InFiber(CurrentPriority), kNormal);
  EXPECT_EQ(ClassInScope({}), kNormal);
  Spawn({.priority = kBackground}, [] {
    EXPECT_EQ(InFiber([] { return InFiber(CurrentPriority); }), kBackground);
    EXPECT_EQ(Spawn({.priority = kHigh}, CurrentPriority).Join(), kHigh);
    EXPECT_EQ(ClassInScope({}), kBackground);
    EXPECT_EQ(ClassInScope({.priority = kHigh}), kHigh);
    EXPECT_EQ(ClassInScope({.priority = kHigh}, {.priority = kNormal}),
              kNormal);
    EXPECT_EQ(Executor().Submit(CurrentPriority).get(), kNormal);
    EXPECT_EQ(Executor({.priority = kHigh}).Submit(CurrentPriority).get(),
              kHigh);
    const NoCancel no_cancel;
    EXPECT_EQ(InFiber(CurrentPriority), kBackground);
  }).Join();
}

TEST(Options, BadValuesAreNamed) {
  constexpr auto kBad = static_cast<Priority>(9);
  EXPECT_TRUE(Aborts([] { Spawn({.priority = kBad}, [] {}).Join(); },
                     "FiberOptions::priority"));
  EXPECT_TRUE(Aborts([] { const Scope scope({.priority = kBad}); },
                     "ScopeOptions::priority"));
  EXPECT_TRUE(Aborts([] { const Scope scope({.max_concurrency = -1}); },
                     "ScopeOptions::max_concurrency"));
  EXPECT_TRUE(Aborts([] { const Executor executor({.priority = kBad}); },
                     "ExecutorOptions::priority"));
  EXPECT_TRUE(Aborts([] { const Executor executor({.queue_target = -kAges}); },
                     "ExecutorOptions::queue_target"));
}

// No test in this program calls QueueWait or the like.
TEST(Timing, IsOffInAProgramThatCannotAsk) {
  EXPECT_EQ(internal::questions.load(), 0);
}

ISOLATED_TEST(LimitedScope, NoMoreThanTheLimitAreUnderWay) {
  constexpr int kLimit = 3;
  std::atomic<int> started = 0;
  Notification go;
  Scope scope({.max_concurrency = kLimit});
  for (int i = 0; i < 50; ++i) {
    scope.Spawn([&] {
      ++started;
      return go.Wait();
    });
  }
  Await([] { return GetStats().waiting == kLimit; });
  EXPECT_EQ(GetStats().unstarted, 0);
  EXPECT_EQ(started, kLimit);
  go.Notify();
  EXPECT_TRUE(scope.Join().ok());
  EXPECT_EQ(started, 50);
}

ISOLATED_TEST(LimitedScope, ThoseStillQueuedFindThatItHasFailed) {
  int cancelled = 0;
  Scope scope({.deadline = kAges, .max_concurrency = 1});
  scope.Spawn([] { return absl::NotFoundError(""); });
  for (int i = 0; i < 5; ++i)
    scope.Spawn([&] { cancelled += Cancelled() ? 1 : 0; });
  EXPECT_TRUE(absl::IsNotFound(scope.Join()));
  EXPECT_EQ(cancelled, 5);
}

ISOLATED_TEST(LimitedScope, HigherClassesGoFirstAndNoneStarves) {
  constexpr int kShare = internal::kLeastShare;
  std::string order;
  Notification go;
  Scope scope({.max_concurrency = 1});
  scope.Spawn([&] { return go.Wait(); });
  const auto add = [&](Priority priority, const std::string& marks) {
    for (const char mark : marks) {
      scope.Spawn({.priority = priority}, [&order, mark] { order += mark; });
    }
  };
  add(kBackground, "xyz");
  add(kNormal, "123");
  add(kHigh, std::string(kShare + 2, '.'));
  go.Notify();
  EXPECT_TRUE(scope.Join().ok());
  EXPECT_EQ(order, std::string(kShare, '.') + "x1..23yz");
}

// A join that walked up to the root would stop at the lock that is held here.
ISOLATED_TEST(NestedScopes, AJoinLooksNoHigherThanTheScopesCreator) {
  InFiber([] {
    std::atomic<bool> locked = false;
    std::atomic<bool> joined = false;
    Fiber<> child = Spawn([&] {
      Await([&] { return locked.load(); });
      Scope scope;
      scope.Spawn([] { baton::SleepFor(absl::Milliseconds(5)); });
      joined = scope.Join().ok();
    });
    const internal::Locked root(internal::CurrentNode()->lock);
    locked = true;
    Await([&] { return joined.load(); });
  });
}

ISOLATED_TEST(Names, TasksShareTheirExecutorsName) {
  const auto address = [] { return internal::CurrentTask()->name; };
  Executor executor({.name = std::string(300, 'n')});
  EXPECT_EQ(executor.Submit(OwnName).get(), std::string(255, 'n'));
  EXPECT_EQ(executor.Submit(address).get(), executor.Submit(address).get());
}

ISOLATED_TEST(Names, SetFiberNameLastsUntilTheFiberEnds) {
  StartInOrder();
  SetFiberName("nobody");
  Executor executor({.max_concurrency = 1, .name = "pool"});
  executor
      .Submit([] {
        SetFiberName(std::string_view("GET /index.html", 10));
        EXPECT_THAT(internal::DumpFibers(), HasSubstr("\"GET /index\""));
        SetFiberName(std::string(1000, 'n'));
        EXPECT_EQ(OwnName(), std::string(255, 'n'));
        SetFiberName("");
        EXPECT_EQ(OwnName(), "(none)");
        SetFiberName("last");
        EXPECT_EQ(InFiber(OwnName), "(none)");
      })
      .get();
  EXPECT_EQ(executor.Submit(OwnName).get(), "pool");
  Spawn({.name = "first"}, [] {
    SetFiberName("second");
    EXPECT_THAT(internal::DumpFibers(), Not(HasSubstr("first")));
  }).Join();
}

InheritedLocal<std::string> request("none");
InheritedLocal<std::shared_ptr<int>> span;

std::string Request() { return *request; }

ISOLATED_TEST(Inheritance, AChildStartsWithItsSpawnersValueAtTheSpawn) {
  StartInOrder();
  EXPECT_EQ(InFiber(Request), "none");
  *request = "main";
  InFiber([] {
    std::string& mine = *request;
    EXPECT_EQ(mine, "main");
    mine = "before";
    Fiber<std::string> child = Spawn([] {
      *request += "+child";
      return InFiber(Request);
    });
    mine = "after";
    EXPECT_EQ(child.Join(), "before+child");
    EXPECT_EQ(*request, "after");
    EXPECT_TRUE(
        ParallelFor(0, 100, [](size_t) { EXPECT_EQ(*request, "after"); }).ok());
  });
  Executor executor;
  Scope scope;
  EXPECT_EQ(executor.Submit(Request).get(), "main");
  std::thread([&] {
    EXPECT_EQ(executor.Submit(Request).get(), "none");
    *request = "thread";
    scope.Spawn([] { EXPECT_EQ(*request, "thread"); });
  }).join();
  EXPECT_TRUE(scope.Join().ok());
}

ISOLATED_TEST(Inheritance, ValuesEndWithTheirFiberOrThread) {
  const auto counted = std::make_shared<int>();
  std::thread([&] {
    *span = counted;
    InFiber([&] {
      EXPECT_EQ(counted.use_count(), 3);
      Fiber<> parent =
          Spawn({.deadline = kAges}, [] { const OnCancel never_run([] {}); });
      parent.Join();
      EXPECT_EQ(counted.use_count(), 3);
    });
    EXPECT_EQ(counted.use_count(), 2);
  }).join();
  EXPECT_EQ(counted.use_count(), 1);
}

ISOLATED_TEST(Inheritance, DestructorsMayUseLocals) {
  static std::vector<std::string> log;
  struct Span;
  static InheritedLocal<Span>* self;
  struct Span {
    ~Span() { log.push_back(*request + (&**self == this ? " own" : " other")); }
  };
  struct Logger {
    ~Logger() { log.push_back(*request); }
  };
  InheritedLocal<Span> inherited;
  self = &inherited;
  FiberLocal<Logger> logger;
  InFiber([&] {
    logger.Get();
    *request = "7";
    inherited.Get();
  });
  EXPECT_THAT(log, testing::ElementsAre("7", "7 own"));
}

ISOLATED_TEST(Inheritance, ACopyThatThrowsSpawnsNothing) {
  struct Fragile {
    Fragile() = default;
    Fragile(const Fragile& /*other*/) { throw std::length_error("no copy"); }
  };
  InheritedLocal<Fragile> fragile;
  const auto counted = std::make_shared<int>();
  InFiber([&] {
    fragile.Get();
    *span = counted;
    EXPECT_THROW(Spawn([] { ADD_FAILURE(); }).Join(), std::length_error);
    EXPECT_EQ(counted.use_count(), 2);
  });
}

}  // namespace
}  // namespace baton::test
