// What the scheduler counts. All of it is always on.

#ifndef BATON_RUNTIME_BASE_COUNTERS_H_
#define BATON_RUNTIME_BASE_COUNTERS_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "baton/internal/export.h"
#include "kernel_shim/clock.h"

namespace baton::internal {

struct Layout;  // Tells other processes where to read.

// Other processes read these by position, so only append.
enum class Counter : uint8_t {
  kSpawned,            // Fibers queued for the first time.
  kStarted,            // Fibers that got a thread.
  kFinished,           // Fibers that ended.
  kHandoffs,           // Times that a holder passed its slot to another thread.
  kSteals,             // Fibers taken from another slot.
  kSlotWakes,          // Times that an idle slot was woken to look for work.
  kSpinNanos,          // Time spent looking for work on other slots.
  kPreemptions,        // Fibers made to give up their slot.
  kSignals,            // Preemption signals sent, or tick timers armed.
  kRetakes,            // Slots taken from a blocked or overrunning holder.
  kSentinelRetakes,    // Those of them that an idle worker made.
  kWatchdogWakeups,    // Times that a watchdog looked at its slot.
  kThreadsCreated,     // Threads created to carry fibers.
  kThreadLimitStalls,  // Times that fibers began to queue at the thread limit.
  kRseqPushes,         // Ring pushes that committed through rseq.
  kCount,
};

// Bucket i counts run-queue waits of less than 2^i ns; the last has no bound.
inline constexpr size_t kQueueWaitBuckets = 36;
// One enqueue in this many is timed.
inline constexpr uint32_t kQueueWaitSampling = 64;

// For SampleTime. Negative until a thread's first call.
inline BATON_THREAD_LOCAL int calls_to_skip = -1;

// The time, once in kQueueWaitSampling calls, and otherwise zero.
inline int64_t SampleTime() {
  if (--calls_to_skip >= 0) [[likely]] {
    return 0;
  }
  const int64_t now = kernel::Now();
  // At random, lest a periodic workload always be timed in the same phase.
  const uint64_t random = static_cast<uint64_t>(now) * 0x9e3779b97f4a7c15 >> 32;
  const bool first_call = calls_to_skip < -1;
  calls_to_skip = static_cast<int>(random % (2 * kQueueWaitSampling - 1));
  return first_call && random % kQueueWaitSampling != 0 ? 0 : now;
}

// Each slot has a set, and the spawner one more. Any thread may add.
class Counters {
 public:
  void Add(Counter counter, uint64_t amount = 1) {
    Add(values_[static_cast<size_t>(counter)], amount);
  }

  void AddQueueWait(uint64_t nanos) {
    Add(queue_wait_[std::min<size_t>(std::bit_width(nanos),
                                     kQueueWaitBuckets - 1)],
        1);
    Add(queue_wait_nanos_, nanos);
  }

  uint64_t Get(Counter counter) const {
    return values_[static_cast<size_t>(counter)].load(
        std::memory_order_acquire);
  }
  uint64_t QueueWaits(size_t bucket) const {
    return queue_wait_[bucket].load(std::memory_order_relaxed);
  }
  uint64_t QueueWaitNanos() const {
    return queue_wait_nanos_.load(std::memory_order_relaxed);
  }

 private:
  friend struct Layout;

  // Release, with the acquire in Get: whoever sees a fiber counted as finished
  // also sees it, and those it spawned, counted as spawned.
  static void Add(std::atomic<uint64_t>& value, uint64_t amount) {
    value.fetch_add(amount, std::memory_order_release);
  }

  std::array<std::atomic<uint64_t>, static_cast<size_t>(Counter::kCount)>
      values_{};
  std::array<std::atomic<uint64_t>, kQueueWaitBuckets> queue_wait_{};
  std::atomic<uint64_t> queue_wait_nanos_{0};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_BASE_COUNTERS_H_
