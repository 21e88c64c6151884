#include "runtime/sched/retake.h"

#include <algorithm>
#include <utility>

#include "kernel_shim/clock.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/probes.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/spawner.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

constexpr int kMostDoublings = 5;  // Of a batch that starts without a slot.
// Retakes in a row after which even the sentinel is too slow a way to go on.
constexpr int kSentinelRun = 16;

// One fiber after another blocks. A retake for each would be slower than a
// pool, above all while the sentinel starves, so some start without a slot.
void StartLoose(Slot& slot, int count) {
  ReserveSpares(count);
  for (; count > 0 && thread_pool.idle() > 1; --count) {
    Worker* worker = TakeQueued(slot, slot.watchdog);
    if (worker == nullptr) return;
    if (worker->fiber_id.load(std::memory_order_relaxed) != 0) {
      return Push(&slot, worker);
    }
    Unpin(*worker);
    worker->last_slot = &slot;
    worker->permit.Resume();
  }
}

// How many fibers should start without a slot, now that run `epoch` has
// blocked.
int ExtendStreak(Retakes& retakes, uint64_t epoch, bool by_sentinel) {
  const uint64_t runs = epoch - std::exchange(retakes.epoch, epoch) - 1;
  const int before = retakes.in_a_row.load(std::memory_order_relaxed);
  const int in_a_row = runs <= (by_sentinel ? 1 : 2)
                           ? std::min(before + 1, 2 * kSentinelRun)
                           : 0;
  retakes.in_a_row.store(in_a_row, std::memory_order_relaxed);
  const int doublings = in_a_row - (by_sentinel ? kSentinelRun : 0);
  return doublings > 0 ? 1 << std::min(doublings - 1, kMostDoublings) : 0;
}

void UnpinIfLoose(Worker* worker) {
  if (worker != nullptr &&
      worker->state.load(std::memory_order_relaxed) == FiberState::kRetaken) {
    Unpin(*worker);
  }
}

}  // namespace

bool Retake(Slot& slot, uint64_t word, RetakeCause cause) {
  // The CAS shows that this is the holder of that run.
  Worker* holder = slot.holder.load(std::memory_order_acquire);
  if (holder == nullptr) return false;
  const bool blocked = cause != RetakeCause::kIgnoredSignals;
  const bool by_sentinel = cause == RetakeCause::kSentinel;
  const uint64_t fiber = holder->fiber_id.load(std::memory_order_relaxed);
  Chaos();
  if (!slot.word.compare_exchange_strong(
          word, MakeWord(EpochOf(word) + 1, SlotState::kScheduling))) {
    return false;
  }
  holder->attention.store(true, std::memory_order_release);
  FiberState state = FiberState::kRunning;
  holder->state.compare_exchange_strong(state, FiberState::kRetaken,
                                        std::memory_order_relaxed);
  BATON_PROBE(retake, fiber, slot.index,
              holder->tid.load(std::memory_order_relaxed), blocked ? 1 : 0);
  slot.counters.Add(Counter::kRetakes);
  if (by_sentinel) slot.counters.Add(Counter::kSentinelRetakes);

  slot.holder.store(nullptr, std::memory_order_relaxed);
  slot.turn.now = kernel::Now();
  EndRun(slot, false);
  // A preempted fiber may hold the lock that this one waits for.
  if (!slot.preempted.empty()) {
    slot.turn.owed = std::max(slot.turn.owed, SliceOf(slot));
  }
  Retakes& retakes = slot.retakes;
  if (blocked) {
    retakes.last_block.store(slot.turn.now, std::memory_order_relaxed);
    slot.sentinel_wanted.store(true, std::memory_order_relaxed);
    StartLoose(slot, ExtendStreak(retakes, EpochOf(word), by_sentinel));
  } else {
    retakes.in_a_row.store(0, std::memory_order_relaxed);
  }
  if (blocked && NewWorkWaits(slot)) {
    auto& place = retakes.pinned[retakes.next++ % retakes.pinned.size()];
    holder = place.exchange(holder, std::memory_order_acq_rel);
  }
  UnpinIfLoose(holder);
  return true;
}

void UnpinLoose(Slot& slot) {
  for (std::atomic<Worker*>& place : slot.retakes.pinned) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    UnpinIfLoose(place.exchange(nullptr, std::memory_order_acquire));
  }
}

bool NewWorkWaits(const Slot& slot) {
  return !slot.next.empty() || !slot.ring.empty() || !slot.joins.empty() ||
         !runtime.global.empty() || thread_pool.CanStartDeferred();
}

}  // namespace baton::internal
