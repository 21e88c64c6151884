#include "runtime/sched/retaker.h"

#include <algorithm>
#include <utility>

#include "runtime/sched/choose.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/probes.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/spawner.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

constexpr int kLargestBatch = 32;
// Retakes in a row after which even the sentinel is too slow a way to go on.
constexpr int kSentinelRun = 16;

}  // namespace

bool Retaker::Retake(uint64_t word, Worker& holder, Cause cause, int64_t now) {
  const bool blocked = cause != Cause::kIgnoredSignals;
  const bool by_sentinel = cause == Cause::kSentinel;
  const uint64_t fiber = holder.fiber_id.load(std::memory_order_relaxed);
  Chaos();
  if (!slot_.word.compare_exchange_strong(
          word, MakeWord(EpochOf(word) + 1, SlotState::kScheduling))) {
    return false;
  }
  holder.attention.store(true, std::memory_order_release);
  FiberState state = FiberState::kRunning;
  holder.state.compare_exchange_strong(state, FiberState::kRetaken,
                                       std::memory_order_relaxed);
  BATON_PROBE(retake, fiber, slot_.index,
              holder.tid.load(std::memory_order_relaxed), blocked ? 1 : 0);
  slot_.counters.Add(Counter::kRetakes);
  if (by_sentinel) slot_.counters.Add(Counter::kSentinelRetakes);

  slot_.holder.store(nullptr, std::memory_order_relaxed);
  slot_.turn.now = now;
  EndRun(slot_, false);
  // A preempted fiber may hold the lock that this one waits for.
  if (!slot_.preempted.empty()) {
    slot_.turn.owed = std::max(slot_.turn.owed, SliceOf(slot_));
  }
  const uint64_t runs =
      EpochOf(word) - std::exchange(retaken_epoch_, EpochOf(word)) - 1;
  in_a_row_ = blocked && runs <= (by_sentinel ? 1 : 2)
                  ? std::min(in_a_row_ + 1, 2 * kSentinelRun)
                  : 0;
  const int doublings = in_a_row_ - (by_sentinel ? kSentinelRun : 0);
  if (doublings > 0) {
    StartLoose(static_cast<int>(
        std::min<int64_t>(int64_t{1} << (doublings - 1), kLargestBatch)));
  }
  if (loose_count_ == loose_.size()) UnpinLoose();
  loose_[loose_count_++] = &holder;
  return true;
}

void Retaker::UnpinLoose() {
  while (loose_count_ > 0) {
    Worker& worker = *loose_[--loose_count_];
    if (worker.state.load(std::memory_order_relaxed) == FiberState::kRetaken) {
      Unpin(worker);
    }
  }
}

// One fiber after another blocks. A retake for each would be slower than a
// pool, above all while the sentinel starves, so some start without a slot.
void Retaker::StartLoose(int count) {
  ReserveSpares(count);
  for (; count > 0 && thread_pool.idle() > 1; --count) {
    Worker* worker = TakeQueued(slot_, slot_.watchdog);
    if (worker == nullptr) return;
    if (worker->fiber_id.load(std::memory_order_relaxed) != 0) {
      return Push(&slot_, worker);
    }
    Unpin(*worker);
    worker->permit.Resume();
  }
}

}  // namespace baton::internal
