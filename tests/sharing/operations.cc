#include "tests/sharing/operations.h"

#include <semaphore.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "baton/executor.h"
#include "baton/fiber.h"
#include "baton/notification.h"
#include "baton/runtime.h"
#include "baton/serve.h"
#include "baton/socket.h"
#include "runtime/core/worker.h"
#include "runtime/sched/search.h"

namespace baton::sharing {

// A watchdog shows whose it is when it first collects for its slot.
[[gnu::no_sanitize_thread]] int SlotOfCaller() {
  static BATON_THREAD_LOCAL const internal::Slot* slot = nullptr;
  if (internal::Collector::current != nullptr) {
    slot = internal::Collector::current;
  } else if (internal::this_worker != nullptr) {
    slot = internal::this_worker->slot;
  }
  return slot != nullptr ? slot->index : -1;
}

// The linker puts this in place of kernel::CurrentCpu, so that each slot seems
// to have a CPU of its own.
int CpuOfCaller() asm("__wrap__ZN5baton6kernel10CurrentCpuEv");
int CpuOfCaller() { return std::max(SlotOfCaller(), 0); }

namespace {

// The slots take turns, an operation each, which is the worst order for any
// line that they share.
constexpr int kRounds = 16;
constexpr int kWindows = 8;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::abort();
}

// Without pinning, rings take no pushes from rseq's assembly, which has no
// hooks. The slice is long because the slots have to share a few CPUs.
void Start(int slots, bool watchdog) {
  setenv("BATON_INTERNAL_NO_WATCHDOG", watchdog ? "0" : "1", 1);
  Check(Init({.slots = slots,
              .time_slice = absl::Seconds(10),
              .pinning = Pinning::kOff}));
}

// `take_turn(i)` returns the slot on which the turn was taken.
Count CountWindow(int turns, const std::function<int(int)>& take_turn) {
  std::set<int> slots;
  StartCounting();
  for (int i = 0; i < kRounds * turns; ++i) slots.insert(take_turn(i % turns));
  return {kRounds * turns, static_cast<int>(slots.size()), StopCounting()};
}

// The window with the fewest shared writes. What an operation shares shows in
// every window. Starting up, or a busy machine that makes work and threads move
// between slots, only adds to some.
Count CountRounds(int turns, const std::function<int(int)>& take_turn) {
  Count least = CountWindow(turns, take_turn);
  for (int i = 1; i < kWindows; ++i) {
    Count count = CountWindow(turns, take_turn);
    if (count.WritesEach() <= least.WritesEach()) least = std::move(count);
  }
  return least;
}

// A fiber that keeps its slot between its turns, asleep in the kernel, so that
// no slot is free to steal from another.
class alignas(64) Driver {
 public:
  explicit Driver(const std::function<void()>& operation) {
    sem_init(&begin_, 0, 0);
    sem_init(&end_, 0, 0);
    fiber_ = Spawn([this, &operation] {
      Pause();
      StockThreads();
      // The pauses make the slot wary, and its sentinels would look at others.
      internal::this_worker->slot->no_sentinel.store(true);
      for (Pause(); !stopping_; Pause()) operation();
    });
    sem_wait(&end_);
  }
  ~Driver() {
    stopping_ = true;
    sem_post(&begin_);
    fiber_.Join();
  }

  int TakeTurn() {
    sem_post(&begin_);
    sem_wait(&end_);
    return slot_;
  }

 private:
  // Leaves the slot as many idle threads as it would have if all slots worked
  // at once. Taking turns, they would otherwise pass a few around.
  void StockThreads() {
    Notification release;
    std::array<Fiber<void>, 3> fibers;
    for (Fiber<void>& fiber : fibers) {
      Notification started;
      fiber = Spawn([&] {
        started.Notify();
        Check(release.Wait());
      });
      Check(started.Wait());
    }
    Pause();
    release.Notify();
    for (Fiber<void>& fiber : fibers) fiber.Join();
  }

  void Pause() {
    slot_ = SlotOfCaller();
    sem_post(&end_);
    sem_wait(&begin_);
  }

  sem_t begin_;
  sem_t end_;
  int slot_ = 0;
  bool stopping_ = false;
  Fiber<void> fiber_;
};

// No watchdog looks, since it would take the slots from the drivers.
Count CountOnEverySlot(int slots, const std::function<void()>& operation) {
  Start(slots, /*watchdog=*/false);
  std::vector<std::unique_ptr<Driver>> drivers(slots);
  for (auto& driver : drivers) driver = std::make_unique<Driver>(operation);
  return CountRounds(slots, [&](int i) { return drivers[i]->TakeTurn(); });
}

Count ThenShutDown(Count count) {
  Check(Shutdown());
  return count;
}

bool AnswerWithSlot(Socket& socket) {
  std::array<char, 16> request;
  if (socket.Read(request).value_or(0) == 0) return false;
  const auto slot = static_cast<char>(SlotOfCaller());
  return socket.Write({&slot, 1}).ok();
}

// It uses the descriptor directly, so that no slot polls for the answer.
int AskForSlot(int fd) {
  char slot = 0;
  if (write(fd, &slot, 1) != 1 || read(fd, &slot, 1) != 1) {
    Check(absl::ErrnoToStatus(errno, "a request"));
  }
  return slot;
}

int Connect(const Socket& listener) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (getsockname(listener.fd(), address, &size) != 0 ||
      connect(fd, address, size) != 0) {
    Check(absl::ErrnoToStatus(errno, "connect"));
  }
  return fd;
}

}  // namespace

double Count::WritesEach(int writers) const {
  int64_t writes = 0;
  for (const SharedLine& line : lines) {
    if (line.writers >= writers) writes += line.writes;
  }
  return static_cast<double>(writes) / operations;
}

Count CountRequests(int slots) {
  Start(slots, /*watchdog=*/true);
  absl::StatusOr<Socket> listener = Socket::Listen("127.0.0.1:0");
  Check(listener.status());
  // Before any is accepted, so that the server's descriptors are consecutive
  // and fall to all slots.
  std::vector<int> clients(3 * slots);
  for (int& fd : clients) fd = Connect(*listener);
  Fiber<absl::Status> server = Spawn([&] {
    return Serve(*std::move(listener), [] { return AnswerWithSlot; });
  });
  Count count =
      CountRounds(3 * slots, [&](int i) { return AskForSlot(clients[i]); });
  server.Cancel();
  server.Join().IgnoreError();
  for (const int fd : clients) close(fd);
  return ThenShutDown(std::move(count));
}

Count CountSpawnAndJoin(int slots) {
  return ThenShutDown(CountOnEverySlot(slots, [] { Spawn([] {}).Join(); }));
}

Count CountExecutorTasks(int slots) {
  auto executor = std::make_unique<Executor>();
  Count count = CountOnEverySlot(slots, [&tasks = *executor] {
    Notification done;
    Check(tasks.Schedule([&] { done.Notify(); }));
    Check(done.Wait());
  });
  executor.reset();
  return ThenShutDown(std::move(count));
}

Count CountTimers(int slots) {
  return ThenShutDown(CountOnEverySlot(
      slots, [] { baton::SleepFor(absl::Microseconds(100)); }));
}

Count CountAdditions(int slots) {
  alignas(64) static std::atomic<int> sum;
  return ThenShutDown(CountOnEverySlot(slots, [] { ++sum; }));
}

}  // namespace baton::sharing
