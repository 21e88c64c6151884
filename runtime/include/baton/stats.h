// What the scheduler is doing, and what it has done. The counters are always
// on. To measure a stretch of work, subtract:
//
//   const baton::Stats before = baton::GetStats();
//   RunBatch();
//   const uint64_t steals = baton::GetStats().steals - before.steals;
//
// `baton stats --pid=N` reads the same figures from outside the process.

#ifndef BATON_STATS_H_
#define BATON_STATS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"
#include "baton/internal/export.h"

namespace baton {

// How long runnable fibers waited for a slot. One wait in 64 is timed.
struct QueueWaitHistogram {
  static constexpr size_t kBuckets = 36;

  // counts[i] is the number of timed waits under 2^i ns that no earlier bucket
  // holds. The last bucket has no bound.
  std::array<uint64_t, kBuckets> counts = {};
  absl::Duration sum = absl::ZeroDuration();
};

struct Stats {
  // Now. All are zero while the runtime is not running.
  uint64_t slots = 0;
  uint64_t idle_slots = 0;
  uint64_t spinners = 0;  // Slots that are looking for work on other slots.
  uint64_t threads = 0;   // Those that carry fibers or are spare; no helpers.

  // Unfinished fibers, by state.
  uint64_t unstarted = 0;  // Queued, with no thread yet.
  uint64_t runnable = 0;   // Started, and queued for a slot.
  uint64_t running = 0;    // Holding a slot.
  uint64_t waiting = 0;    // In one of baton's waits.
  uint64_t blocked = 0;    // Without a slot, in a call that is not baton's.

  // Totals.
  uint64_t spawned = 0;
  uint64_t started = 0;
  uint64_t finished = 0;
  uint64_t handoffs = 0;    // A holder passed its slot to another thread.
  uint64_t steals = 0;      // Fibers taken from another slot.
  uint64_t slot_wakes = 0;  // An idle slot was woken to look for work.
  uint64_t preemptions =
      0;                 // A fiber computed on past its slice, and gave way.
  uint64_t signals = 0;  // Preemption signals sent, or tick timers armed.
  uint64_t retakes = 0;  // Slots taken from a holder that blocked or overran.
  uint64_t sentinel_retakes = 0;  // Those of them that an idle worker took.
  uint64_t watchdog_wakeups = 0;
  uint64_t threads_created = 0;
  uint64_t thread_limit_stalls = 0;  // Fibers began to queue at max_threads.
  uint64_t rseq_pushes = 0;          // Run-queue pushes that needed no atomic.
  absl::Duration spin_time = absl::ZeroDuration();
  QueueWaitHistogram queue_wait;

  uint64_t computing = 0;  // Now: fibers that compute without a slot.
};

// Takes no lock and does not start the runtime. The scheduler runs on
// meanwhile, so the figures agree with each other exactly only when it is at
// rest. Takes time in proportion to the number of threads.
BATON_API Stats GetStats();

}  // namespace baton

#endif  // BATON_STATS_H_
