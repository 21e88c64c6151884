// Fails each allocation and each system call of a scenario in turn, each time
// in a new process. The scenario must give the right result or a clear error.
// Then it must work, and leave what it leaves when nothing has failed.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "baton/baton.h"
#include "gtest/gtest.h"
#include "kernel_shim/thread.h"
#include "runtime/core/runtime.h"
#include "tests/compat/faults.h"
#include "tests/support/runtime.h"
#include "tests/support/threads.h"

#define RETURN_IF_ERROR(expression) \
  if (absl::Status error = (expression); !error.ok()) return error

namespace baton::test {
namespace {

// It checks its own results, and returns any error that baton gave it.
struct Scenario {
  absl::Status (*run)();
  // The runtime is started before anything fails, unless this is empty.
  std::optional<Options> options = Options{.slots = 2};
};

// Counts its copies, so that a callable that is never destroyed shows.
struct Tracked {
  Tracked() { ++alive; }
  Tracked(const Tracked&) { ++alive; }
  ~Tracked() { --alive; }

  static inline std::atomic<int> alive = 0;
  std::array<char, 500> too_large_for_a_task = {};
};

absl::Status StartAndStop() {
  RETURN_IF_ERROR(Shutdown());
  const absl::Status status = Init({.slots = 2});
  EXPECT_EQ(GetStats().slots, status.ok() ? 2 : 0);
  RETURN_IF_ERROR(status);
  EXPECT_EQ(InFiber([] { return 1; }), 1);
  return Shutdown();
}

absl::Status StartBySpawn() {
  EXPECT_EQ(InFiber([] { return 1; }), 1);
  return Shutdown();
}

absl::Status SpawnAndCancel() {
  static InheritedLocal<int> inherited;
  static FiberLocal<Tracked> own;
  std::atomic<int> callbacks = 0;
  Notification ready;
  Fiber<int> parent = Spawn({.name = "parent"}, [&, tracked = Tracked()] {
    const absl::Cleanup notify = [&] { ready.Notify(); };
    *inherited = 7;
    own.Get();
    SetFiberName("a name that is longer than the first");
    const OnCancel on_cancel([&, tracked] { ++callbacks; });
    std::vector<Fiber<int>> children;
    children.reserve(20);
    for (int i = 0; i < 20; ++i) {
      children.push_back(Spawn({.name = "child"}, [] {
        const OnCancel also([] {});
        baton::SleepFor(kAges);
        return *inherited;
      }));
    }
    ready.Notify();
    int sum = 0;
    for (Fiber<int>& child : children) sum += child.Join();
    while (callbacks == 0) Yield();  // Cancel may not have got that far.
    return sum;
  });
  RETURN_IF_ERROR(ready.Wait());
  parent.Cancel();
  EXPECT_EQ(parent.Join(), 140);
  EXPECT_EQ(callbacks, 1);
  return absl::OkStatus();
}

absl::Status FanOut() {
  Channel<int> channel(2);
  int sum = 0;
  Scope scope({.max_concurrency = 3});
  for (int i = 1; i <= 6; ++i) {
    scope.Spawn([&, i, tracked = Tracked()] { return channel.Send(i); });
  }
  for (int i = 0; i < 6; ++i) sum += channel.Receive().value();
  RETURN_IF_ERROR(scope.Join());
  EXPECT_EQ(sum, 21);
  std::atomic<int> iterations = 0;
  RETURN_IF_ERROR(ParallelFor(0, 100, [&](int64_t) { ++iterations; }));
  EXPECT_EQ(iterations, 100);
  return absl::OkStatus();
}

// Whatever was accepted runs, whether or not the next is.
absl::Status Execute() {
  std::atomic<int> ran = 0;
  int accepted = 0;
  const absl::Cleanup compare = [&] { EXPECT_EQ(ran, accepted); };
  Executor executor({.max_concurrency = 2, .name = "pool"});
  for (; accepted < 6; ++accepted) {
    RETURN_IF_ERROR(executor.Schedule([&, tracked = Tracked()] { ++ran; }));
  }
  EXPECT_EQ(executor.Submit([] { return 5; }).get(), 5);
  EXPECT_NE(PrometheusText(), "");
  return executor.Drain();
}

// More than there are spare threads, and two that must be stopped.
absl::Status BlockAndOverrun() {
  std::atomic<int> arrived = 0;
  Scope scope;
  for (int i = 0; i < 8; ++i) {
    scope.Spawn([&, i] {
      for (++arrived; arrived < 8 && !Cancelled();) {
        i < 2 ? Burn(absl::Milliseconds(1)) : static_cast<void>(usleep(500));
      }
    });
  }
  return scope.Join();
}

absl::Status Exchange(Socket& socket, char byte) {
  RETURN_IF_ERROR(socket.Write({&byte, 1}));
  char reply = 0;
  const absl::StatusOr<size_t> size = socket.Read({&reply, 1});
  RETURN_IF_ERROR(size.status());
  if (*size == 0) return absl::UnavailableError("the server hung up");
  EXPECT_EQ(reply, byte);
  return absl::OkStatus();
}

absl::Status Converse(const std::string& address) {
  absl::StatusOr<Socket> client = Socket::Connect(address);
  RETURN_IF_ERROR(client.status());
  RETURN_IF_ERROR(Exchange(*client, 'a'));
  RETURN_IF_ERROR(Exchange(*client, 'b'));
  return client->CloseWrite();
}

bool Echo(Socket& socket) {
  char byte = 0;
  return socket.Read({&byte, 1}).value_or(0) == 1 &&
         socket.Write({&byte, 1}).ok();
}

absl::Status ServeAndConnect() {
  absl::StatusOr<Socket> listener = Socket::Listen("127.0.0.1:0");
  RETURN_IF_ERROR(listener.status());
  const absl::StatusOr<std::string> address = listener->LocalAddress();
  RETURN_IF_ERROR(address.status());
  Fiber<absl::Status> server = Spawn([&] {
    return Serve(*std::move(listener), [] { return Handler(Echo); });
  });
  const absl::Status first = Converse(*address);
  const absl::Status second = Converse(*address);
  server.Cancel();
  const absl::Status served = server.Join();
  EXPECT_TRUE(absl::IsCancelled(served)) << served;
  EXPECT_TRUE(first.ok() || second.ok()) << first << ", then " << second;
  RETURN_IF_ERROR(first);
  return second;
}

// What a process has after Shutdown. Worker records are kept for reuse, and
// epoll sets stay open.
std::string Remains() {
  int64_t blocks = LiveAllocations();
  for (const internal::Worker* record = internal::runtime.workers.load();
       record != nullptr; record = record->next_record) {
    --blocks;
  }
  int files = 0;
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    files += !read_symlink(fd).native().starts_with("anon_inode:");
  }
  int guards = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t begin = 0, end = 0;
    char read = 0;
    std::sscanf(line.c_str(), "%zx-%zx %c", &begin, &end, &read);
    guards += read == '-' && end - begin == kernel::Thread::kGuardSize;
  }
  return absl::StrCat(blocks, " blocks, ", files, " files, ", guards,
                      " guards, ", Tracked::alive.load(), " callables");
}

// What a child tells the test.
struct Trial {
  const char* fault;
  char remains[128];
};

void RunTrial(const Scenario& scenario, const char* kind, int64_t skip,
              Trial& trial) {
  if (kind != kAllocations) SKIP_UNLESS_OK(InterceptSystemCalls());
  // On a thread, whose end frees the blocks that it has cached.
  std::thread([&] {
    if (scenario.options) Start(*scenario.options);
    Fail(kind, skip);
    absl::Status status;
    try {
      status = scenario.run();
    } catch (const std::bad_alloc&) {
      EXPECT_EQ(LastFault(), kAllocations);
    }
    StopFailing();
    if (!status.ok()) {
      EXPECT_NE(LastFault(), nullptr) << status;
      EXPECT_NE(status.message(), "") << status;
    }
    EXPECT_EQ(scenario.run(), absl::OkStatus());
    InFiber([] {});
    EXPECT_EQ(Shutdown(), absl::OkStatus());
  }).join();
  trial.fault = LastFault();
  Remains().copy(trial.remains, sizeof trial.remains - 1);
}

// Returns the names of what failed.
std::set<std::string> FailEach(const char* kind, const Scenario& scenario) {
  auto& trial =
      *static_cast<Trial*>(mmap(nullptr, sizeof(Trial), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  // Each child must inherit the same blocks.
  char usual[sizeof trial.remains] = {};
  std::array<const char*, 2000> faults = {};
  for (int64_t skip = -1; skip < std::ssize(faults); ++skip) {
    trial = {};
    const Outcome outcome = RunChild(
        [&] { RunTrial(scenario, kind, skip < 0 ? INT64_MAX : skip, trial); });
    if (outcome.exit_code != 0) {
      SCOPED_TRACE(absl::StrCat(kind, " ", skip));
      Judge(outcome);
      break;
    }
    if (skip < 0) {
      std::strcpy(usual, trial.remains);
    } else if ((faults[skip] = trial.fault) == nullptr) {
      break;
    }
    EXPECT_STREQ(trial.remains, usual)
        << "after " << trial.fault << ", number " << skip;
    if (testing::Test::HasFailure()) break;
  }
  return {faults.begin(), std::ranges::find(faults, nullptr)};
}

// `calls` must be among those that came to fail.
void ExpectToSurvive(const Scenario& scenario,
                     const std::vector<const char*>& calls = {}) {
  EXPECT_EQ(FailEach(kAllocations, scenario).size(), 1);
  if (calls.empty()) return;
  const std::set<std::string> failed = FailEach(kSystemCalls, scenario);
  if (testing::Test::IsSkipped()) return;
  for (const char* call : calls) {
    // Other threads' calls shift the numbering, so one can be passed over.
    const bool passed_over = std::ranges::none_of(
        failed,
        [&](const std::string& name) { return name.starts_with(call); });
    if (passed_over) {
      EXPECT_FALSE(FailEach(call, scenario).empty()) << call << " is not made";
    }
  }
}

TEST(EachFailure, OfInitAndShutdown) {
  ExpectToSurvive({StartAndStop, std::nullopt},
                  {"clone", "mmap", "mprotect", "openat"});
}
TEST(EachFailure, OfTheFirstSpawn) {
  ExpectToSurvive({StartBySpawn, std::nullopt}, {"clone"});
}
TEST(EachFailure, OfSpawnAndCancel) { ExpectToSurvive({SpawnAndCancel}); }
TEST(EachFailure, OfScopesAndLoops) { ExpectToSurvive({FanOut}); }
TEST(EachFailure, OfAnExecutor) { ExpectToSurvive({Execute}); }
TEST(EachFailure, OfNewThreadsAndPreemption) {
  ExpectToSurvive(
      {BlockAndOverrun, Options{.slots = 1, .preemption = Preemption::kTick}},
      {"clone", "sched_setattr"});
}
TEST(EachFailure, OfSocketsAndServe) {
  ExpectToSurvive({ServeAndConnect}, {"accept4", "connect", "epoll_create1",
                                      "epoll_ctl", "recvfrom", "sendto"});
}

// The trials above count on this, since a busy machine stretches them.
TEST(Shutdown, LeavesNoMoreAfterAReviewOfTheCpus) {
  const auto remains_after = [](int naps) {
    return InChild([naps] {
      std::thread([naps] {
        Start({.slots = 1});
        for (int i = 0; i < naps; ++i) InFiber([] { usleep(10'000); });
        EXPECT_EQ(Shutdown(), absl::OkStatus());
      }).join();
      std::fprintf(stderr, "%s\n", Remains().c_str());
    });
  };
  char brief[128] = {};  // Not a block, for the second child to inherit.
  remains_after(1).copy(brief, sizeof brief - 1);
  EXPECT_EQ(remains_after(70), brief);
}

// Long enough for the spawner to want new threads, and to review the CPUs.
ISOLATED_TEST(OutOfMemory, DelaysNewThreadsAndEndsNothing) {
  Start(kUnsliced);
  Notification short_of_memory;
  WaitGroup all(30);
  Scope scope;
  scope.Spawn([&] {
    for (int i = 0; i < 30; ++i) {
      scope.Spawn([&] {
        all.Done();
        return all.Wait();
      });
    }
    Fail(kAllocations, 0, INT64_MAX);
    short_of_memory.Notify();
    for (int i = 0; i < 300; ++i) baton::SleepFor(absl::Milliseconds(1));
    StopFailing();
  });
  short_of_memory.Wait().IgnoreError();
  EXPECT_EQ(scope.Join(), absl::OkStatus());
  EXPECT_GT(FaultCount(), 0);
}

}  // namespace
}  // namespace baton::test
