// The work that baton and its peers are both given. Nothing in this folder
// includes a baton header.

#ifndef BATON_TOOLS_BENCH_PEERS_WORKLOAD_H_
#define BATON_TOOLS_BENCH_PEERS_WORKLOAD_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tools/bench/harness/measure.h"
#include "tools/bench/harness/suite.h"

namespace baton::bench {

// Starting some independent tasks and waiting for them all.
struct Batch {
  // The numbers are those in peer.go.
  enum Kind { kEmpty = 0, kSpin = 1, kAllocate = 2, kBlock = 3 };

  void RunTask() const {
    if (kind != kEmpty) RunLongTask();
  }
  void RunLongTask() const;

  // Times `run`, which does the whole batch, per task. Empty tasks are measured
  // in their steady state; other batches once, from cold.
  Sample Measure(absl::FunctionRef<void()> run) const;

  std::vector<std::string> GoArguments() const;

  int tasks = 1;
  Kind kind = kEmpty;
  // kSpin: spins. kAllocate: rounds of malloc, 100 spins and free. kBlock:
  // nanoseconds in nanosleep.
  int64_t amount = 0;
};

// Skynet: a tree in which each task starts ten and adds up their results, and a
// leaf returns its number.
inline constexpr int kSkynetFanOut = 10;

// Times `run`, which returns the root's sum, and checks that sum.
absl::StatusOr<Sample> MeasureSkynet(int64_t leaves,
                                     absl::FunctionRef<int64_t()> run);

// A loop whose iterations are independent.
struct Loop {
  // Not inline: copies of so short a loop differ twofold by their alignment.
  void Iterate(size_t i);

  // Times `run`, which does the whole loop, per loop, and checks its output.
  absl::StatusOr<Sample> Measure(absl::FunctionRef<void()> run) const;

  std::vector<size_t> output;  // An element for each iteration.
  int64_t spins = 0;           // An iteration's mean.
  bool uneven = false;         // Whether the cost grows with the index.
};

// Lets one thread wait for some tasks. Only the last of them takes the lock.
class Countdown {
 public:
  explicit Countdown(int count) : count_(count) {}

  void Arrive() {
    if (count_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
    // Notifying under the lock would wake the waiter only to block it again, so
    // the condition variable is static, to outlive this object.
    std::unique_lock lock(mutex_);
    done_ = true;
    lock.unlock();
    finished_.notify_all();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [this] { return done_; });
  }

 private:
  static inline std::mutex mutex_;
  static inline std::condition_variable finished_;

  std::atomic<int> count_;
  bool done_ = false;
};

// Runs a batch on anything with Post(task).
template <class Pool>
Sample PostBatch(Pool& pool, const Batch& batch) {
  return batch.Measure([&] {
    Countdown left(batch.tasks);
    for (int i = 0; i < batch.tasks; ++i) {
      pool.Post([&batch, &left] {
        batch.RunTask();
        left.Arrive();
      });
    }
    left.Wait();
  });
}

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_WORKLOAD_H_
