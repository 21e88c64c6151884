// The short samples of docs/guide.md. Each function returns whether its sample
// did what the guide says.

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <iostream>
#include <optional>
#include <semaphore>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "baton/baton.h"

namespace {

int64_t CountPrimes(int from, int to) {
  int64_t count = 0;
  for (int n = from; n < to; ++n) {
    int divisor = 2;
    while (divisor * divisor <= n && n % divisor != 0) ++divisor;
    if (divisor * divisor > n) ++count;
  }
  return count;
}

bool Fibers() {
  baton::Fiber<int64_t> low = baton::Spawn([] { return CountPrimes(2, 500); });
  const int64_t high = CountPrimes(500, 1000);
  const int64_t total = low.Join() + high;
  return total == 168;
}

bool Cancellation() {
  baton::Channel<std::string> log(1);
  baton::Fiber<> heartbeat = baton::Spawn({.name = "heartbeat"}, [&] {
    while (baton::SleepFor(absl::Seconds(1))) std::cout << "alive\n";
    const baton::NoCancel clean_up;
    log.Send("stopped", absl::Seconds(1)).IgnoreError();
  });
  heartbeat.Cancel();
  heartbeat.Join();
  return log.Receive().value_or("") == "stopped";
}

// Stands in for a library that knows nothing of baton.
class Query {
 public:
  void Run() { aborted_.acquire(); }
  void Abort() { aborted_.release(); }

 private:
  std::binary_semaphore aborted_{0};
};

bool ForeignCalls() {
  Query query;
  baton::Fiber<absl::Status> fiber =
      baton::Spawn({.deadline = absl::Milliseconds(5)}, [&] {
        const baton::OnCancel abort([&] { query.Abort(); });
        query.Run();
        return baton::CancelStatus();
      });
  return absl::IsDeadlineExceeded(fiber.Join());
}

absl::Status AddUp(baton::Channel<int>& amounts, baton::Notification& stop,
                   int* total) {
  for (;;) {
    std::optional<int> amount;
    absl::StatusOr<size_t> ready = baton::Select(
        {stop.OnNotified(), amounts.OnReceive(&amount)}, absl::Seconds(30));
    if (!ready.ok()) return ready.status();  // Idle for too long, or cancelled.
    if (*ready == 0 || !amount.has_value()) return absl::OkStatus();
    *total += *amount;
  }
}

bool Selecting() {
  baton::Channel<int> amounts(2);
  baton::Notification stop;
  if (!amounts.Send(3).ok() || !amounts.Send(4).ok()) return false;
  amounts.Close();
  int total = 0;
  return AddUp(amounts, stop, &total).ok() && total == 7;
}

class Account {
 public:
  void Deposit(int amount) {
    const baton::MutexLock lock(mutex_);
    balance_ += amount;
    deposited_.SignalAll();
  }

  absl::Status Withdraw(int amount, baton::Deadline deadline) {
    const baton::MutexLock lock(mutex_);
    while (balance_ < amount) {
      absl::Status status = deposited_.Wait(mutex_, deadline);
      if (!status.ok()) return status;
    }
    balance_ -= amount;
    return absl::OkStatus();
  }

 private:
  baton::Mutex mutex_;
  baton::CondVar deposited_;
  int balance_ ABSL_GUARDED_BY(mutex_) = 0;
};

bool Locks() {
  Account account;
  baton::Fiber<> payer = baton::Spawn([&] { account.Deposit(10); });
  return account.Withdraw(10, {}).ok() &&
         absl::IsDeadlineExceeded(account.Withdraw(1, absl::Milliseconds(1)));
}

bool Executors() {
  baton::Executor executor({.max_concurrency = 64, .max_queued = 1000});
  absl::Status accepted = executor.Schedule([] { std::cout << "a task\n"; });
  std::future<int64_t> primes =
      executor.Submit([] { return CountPrimes(2, 100); });
  absl::Status drained = executor.Drain(absl::Seconds(30));
  return accepted.ok() && drained.ok() && primes.get() == 25;
}

bool Loops() {
  std::vector<int64_t> counts(100);
  absl::Status status = baton::ParallelFor(0, counts.size(), [&](size_t i) {
    counts[i] = CountPrimes(2, static_cast<int>(i));
  });
  return status.ok() && counts.back() == 25;
}

baton::FiberLocal<std::string> request_id;

bool Locals() {
  *request_id = "r-17";
  std::string in_child = baton::Spawn([] { return *request_id; }).Join();
  return in_child.empty() && *request_id == "r-17";
}

bool Blocking() {
  const baton::BlockingRegion region;
  const int result = usleep(1000);
  return result == 0;
}

}  // namespace

int main() {
  if (absl::Status status = baton::Init({.slots = 2}); !status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }
  int number = 0;
  for (bool (*sample)() : {Fibers, Cancellation, ForeignCalls, Selecting, Locks,
                           Executors, Loops, Locals, Blocking}) {
    ++number;
    if (!baton::Spawn(sample).Join()) {
      std::cerr << "sample " << number << " failed\n";
      return 1;
    }
  }
  return baton::Shutdown().ok() ? 0 : 1;
}
