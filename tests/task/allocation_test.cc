// Fails each allocation that a call makes, in turn.

#include <array>
#include <atomic>
#include <cstdlib>
#include <future>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "baton/baton.h"
#include "gtest/gtest.h"
#include "runtime/base/block_pool.h"
#include "runtime/wait/node.h"
#include "tests/support/runtime.h"

namespace {

// The calling thread's allocations that succeed before one fails.
thread_local int allowance = -1;

void* Allocate(size_t size, size_t alignment) {
  void* memory = nullptr;
  if ((allowance >= 0 && allowance-- == 0) ||
      posix_memalign(&memory, alignment, size) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

void* operator new(size_t size) { return Allocate(size, alignof(max_align_t)); }
void* operator new[](size_t size) { return operator new(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  return Allocate(size,
                  std::max(static_cast<size_t>(alignment), sizeof(void*)));
}
void* operator new[](size_t size, std::align_val_t alignment) {
  return operator new(size, alignment);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t /*size*/,
                     std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}
void operator delete[](void* memory, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
void operator delete[](void* memory, size_t /*size*/,
                       std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

namespace baton::test {
namespace {

class Fault {
 public:
  // Returns false if `call` threw bad_alloc.
  bool Try(absl::FunctionRef<void()> call) {
    allowance = nth_;
    bool succeeded = true;
    try {
      call();
    } catch (const std::bad_alloc&) {
      succeeded = false;
    }
    struck_ = std::exchange(allowance, -1) < 0;
    return succeeded;
  }

  // Runs `round`, which calls Try once, until that has no allocation left to
  // fail. There must be `at_least` so many.
  static void EachOf(int at_least, absl::FunctionRef<void(Fault&)> round) {
    Fault fault;
    for (round(fault); fault.struck_; round(fault)) ++fault.nth_;
    EXPECT_GE(fault.nth_, at_least);
  }

 private:
  int nth_ = 0;
  bool struck_ = false;
};

// Too large for a task's block.
struct Work {
  void operator()() const { ++*runs; }

  std::shared_ptr<std::atomic<int>> runs = std::make_shared<std::atomic<int>>();
  std::array<char, internal::kBlockSize> padding = {};
};

InheritedLocal<std::shared_ptr<int>> inherited;

// `start` runs the work to its end, unless it throws.
void ExpectAllOrNothing(int allocations,
                        absl::FunctionRef<void(Work&&)> start) {
  Start();
  InFiber([&] {
    *inherited = std::make_shared<int>();
    Fault::EachOf(allocations, [&](Fault& fault) {
      Work work;
      const auto runs = work.runs;
      const bool started = fault.Try([&] { start(std::move(work)); });
      EXPECT_EQ(*runs, started ? 1 : 0);
      EXPECT_EQ(work.runs == nullptr, started);
      EXPECT_EQ(inherited->use_count(), 1);
    });
  });
}

ISOLATED_TEST(OutOfMemory, Spawn) {
  const FiberOptions named = {.name = "named"};
  ExpectAllOrNothing(
      3, [&](Work&& work) { Spawn(named, std::move(work)).Join(); });
}

ISOLATED_TEST(OutOfMemory, Scope) {
  const FiberOptions named = {.name = "named"};
  ExpectAllOrNothing(4, [&](Work&& work) {
    Scope scope({.max_concurrency = 1});
    scope.Spawn(named, std::move(work));
    EXPECT_TRUE(scope.Join().ok());
  });
}

ISOLATED_TEST(OutOfMemory, NewExecutor) {
  const ExecutorOptions options = {.name = std::string(99, 'n'),
                                   .queue_target = kAges};
  ExpectAllOrNothing(
      6, [&](Work&& work) { Executor(options).Submit(std::move(work)).get(); });
}

ISOLATED_TEST(OutOfMemory, ScheduleGivesItsPlaceBack) {
  Executor executor({.max_concurrency = 1, .max_queued = 1});
  ExpectAllOrNothing(2, [&](Work&& work) {
    EXPECT_TRUE(executor.Schedule(std::move(work)).ok());
    EXPECT_TRUE(executor.Drain().ok());
  });
}

// Leaves the calling thread's cache without a block, until the result is gone.
std::vector<std::unique_ptr<Scope>> TakeAllBlocks() {
  std::vector<std::unique_ptr<Scope>> scopes(200);
  for (auto& scope : scopes) scope = std::make_unique<Scope>();
  return scopes;
}

ISOLATED_TEST(OutOfMemory, OnCancelRegistersNothing) {
  Start();
  Fault::EachOf(2, [](Fault& fault) {
    const auto calls = std::make_shared<int>();
    bool registered = false;
    Spawn({.deadline = kAges}, [&] {
      absl::AnyInvocable<void()> callback = [calls] { ++*calls; };
      const auto blocks = TakeAllBlocks();
      std::optional<OnCancel> guard;
      registered = fault.Try([&] { guard.emplace(std::move(callback)); });
      internal::Cancel(internal::CurrentNode());
    }).Join();
    EXPECT_EQ(*calls, registered ? 1 : 0);
    EXPECT_EQ(calls.use_count(), 1);
  });
}

ISOLATED_TEST(OutOfMemory, CancelStillReachesEveryone) {
  Start();
  Fault::EachOf(1, [](Fault& fault) {
    Scope scope;
    for (int i = 0; i < 40; ++i) scope.Spawn([] { baton::SleepFor(kAges); });
    EXPECT_TRUE(fault.Try([&] { scope.Cancel(); }));
    EXPECT_TRUE(absl::IsCancelled(scope.Join()));
  });
}

ISOLATED_TEST(OutOfMemory, FailuresAreStillReported) {
  Start();
  Scope scope;
  scope.Spawn([] {
    allowance = 0;
    throw std::bad_alloc();
  });
  EXPECT_THROW(scope.Join().IgnoreError(), std::bad_alloc);
  Fiber<> abandoned = Spawn([] { throw std::bad_alloc(); });
  EXPECT_TRUE(Fault().Try([&] { abandoned = {}; }));
}

ISOLATED_TEST(OutOfMemory, LocalsKeepNoHalfMadeValue) {
  const auto counted = std::make_shared<int>();
  const FiberLocal<std::shared_ptr<int>> local(counted);
  Fault::EachOf(4, [&](Fault& fault) {
    std::thread([&] {
      const bool made = fault.Try([&] { local.Get(); });
      EXPECT_EQ(counted.use_count(), made ? 3 : 2);
      EXPECT_EQ(&local.Get(), &local.Get());
      EXPECT_EQ(counted.use_count(), 3);
    }).join();
    EXPECT_EQ(counted.use_count(), 2);
  });
}

ISOLATED_TEST(OutOfMemory, ParallelForGoesOnWithFewerWorkers) {
  Start({.slots = 4});
  InFiber([] {
    inherited.Get();
    Fault::EachOf(1, [](Fault& fault) {
      std::atomic<int> done = 0;
      const bool ran = fault.Try([&] {
        EXPECT_TRUE(ParallelFor(0, 1000, [&](size_t) { ++done; }).ok());
      });
      EXPECT_EQ(done, ran ? 1000 : 0);
    });
  });
}

ISOLATED_TEST(OutOfMemory, ServeGoesOn) {
  Socket listener = Socket::Listen("127.0.0.1:0").value();
  const std::string address = listener.LocalAddress().value();
  std::atomic<int> nth = 0;
  const Fiber<absl::Status> server = Spawn([&] {
    const auto per_connection = [&]() -> Handler {
      allowance = nth++;
      return [](Socket& socket) { return !socket.Write("a").ok(); };
    };
    return Serve(std::move(listener), per_connection);
  });
  constexpr int kClients = 32;
  int served = 0;
  for (int i = 0; i < kClients; ++i) {
    Socket client = Socket::Connect(address).value();
    EXPECT_TRUE(client.Write("a").ok());
    std::array<char, 1> reply;
    served += static_cast<int>(client.Read(reply).value_or(0));
    if (i % 4 == 3 && i < 20) nth = 0;
    if (i >= 20) nth = 1000;
  }
  EXPECT_GE(served, 10);
  EXPECT_LT(served, kClients);
}

}  // namespace
}  // namespace baton::test
