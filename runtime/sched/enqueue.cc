#include "runtime/sched/enqueue.h"

#include <algorithm>
#include <array>

#include "kernel_shim/clock.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/polling.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/thread_pool.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {
namespace {

using kernel::PushResult;

// Moves the older half of a full ring to the global queue. It drops the stale
// entries there too: a fiber that spawns and joins without a pause would
// otherwise pile them up for a whole time slice, however long.
[[gnu::noinline]] void Spill(RunRing& ring) {
  RunList stale;
  runtime.global.Drain(2 * RunRing::kHalf, [&](Runnable* item) {
    if (!IsStale(item)) return false;
    stale.Push(item);
    return true;
  });
  std::array<Runnable*, RunRing::kHalf> items;
  const uint32_t taken = ring.TakeHalf(items.data());
  RunList live;
  int64_t count = 0;
  for (uint32_t i = 0; i < taken; ++i) {
    if (IsStale(items[i])) {
      stale.Push(items[i]);
    } else {
      live.Push(items[i]);
      ++count;
    }
  }
  runtime.global.PushBatch(live, count);
  while (Runnable* item = stale.Pop()) static_cast<Job*>(item)->Unref();
}

bool TryPush(RunRing& ring, Runnable* item) {
  PushResult result = ring.Push(item);
  if (result == PushResult::kFull) {
    Spill(ring);
    result = ring.Push(item);
  }
  return result == PushResult::kDone;
}

// Another CPU's slot if there is one: the caller is busy on its own.
int SlotToWake(Slot* preferred) {
  if (preferred != nullptr) return preferred->index;
  const Slot* here = SlotOfThisCpu();
  return here != nullptr ? (here->index + 1) % runtime.config->slots : -1;
}

}  // namespace

BATON_THREAD_LOCAL int calls_to_skip = -1;

int64_t TakeTimeSample() {
  const int64_t now = kernel::Now();
  // At random, lest a periodic workload always be timed in the same phase.
  const uint64_t random = static_cast<uint64_t>(now) * 0x9e3779b97f4a7c15 >> 32;
  const bool first_call = calls_to_skip < -1;
  calls_to_skip = static_cast<int>(random % (2 * kQueueWaitSampling - 1));
  return first_call && random % kQueueWaitSampling != 0 ? 0 : now;
}

void Push(Slot* slot, Runnable* item) {
  if (slot != nullptr && TryPush(slot->ring, item)) {
    if (slot->ring.bound()) slot->counters.Add(Counter::kRseqPushes);
    return;
  }
  if (slot != nullptr) slot->turn.added = true;  // It may not look there.
  Slot* here = SlotOfThisCpu();
  if (here != nullptr && here->ring.bound() && TryPush(here->ring, item)) {
    (slot != nullptr ? slot->counters : runtime.shared_counters)
        .Add(Counter::kRseqPushes);
    return;
  }
  runtime.global.Push(item);
}

void Enqueue(Worker* self, Runnable* item) {
  Slot* slot = self != nullptr ? self->slot : nullptr;
  if (slot == nullptr) {
    Push(nullptr, item);
  } else if (self->scheduling) {
    // From a timer or the poller. The holder is about to take one item itself.
    Push(slot, item);
    slot->turn.added = true;
    return;
  } else {
    // A fiber whose runs are brief is about to wait, and its slot will be free
    // sooner than another could wake. If we are wrong the watchdog offers it.
    const bool offer = !self->brief;
    if (Runnable* displaced = slot->next.Put(item, offer)) {
      Push(slot, displaced);
    } else if (!offer) {
      return NudgeWatchdog(*slot);
    }
  }
  Chaos();
  WakeSlot();
  if (slot != nullptr) NudgeWatchdog(*slot);
}

void WakeSlot(Slot* preferred) {
  runtime.idle.Fence();
  if (runtime.idle.spinners() != 0) return;
  if (!runtime.idle.AnyAsleep()) return WakeLurkers();
  const int woken = runtime.idle.Wake(SlotToWake(preferred));
  if (woken == runtime.idle.kNone) return WakeLurkers();
  runtime.shared_counters.Add(Counter::kSlotWakes);
  if (woken == runtime.idle.kPoller) return InterruptPoller();

  Chaos();
  Slot& slot = *runtime.slots()[woken];
  slot.SetState(SlotState::kScheduling);
  slot.turn.spinning = true;
  // With no thread to spare, the watchdog can still run fibers that have one.
  Worker* worker = thread_pool.Take(slot);
  Grant(slot, worker != nullptr ? *worker : slot.watchdog);
}

bool AnyStealable() {
  return !runtime.global.empty() || thread_pool.CanStartDeferred() ||
         std::any_of(runtime.slots().begin(), runtime.slots().end(),
                     [](const Slot* slot) { return slot->HasStealable(); });
}

void Grant(Slot& slot, Worker& worker) {
  // Moving a thread that is running would stall us; it will move itself.
  if (!worker.searching.load(std::memory_order_relaxed)) {
    Place(worker, slot.placement.load(std::memory_order_relaxed));
  }
  worker.grant.store(&slot, std::memory_order_release);
  Chaos();
  if (worker.is_watchdog) {
    WakeWatchdog(slot);
  } else {
    worker.permit.Resume();
  }
}

}  // namespace baton::internal
