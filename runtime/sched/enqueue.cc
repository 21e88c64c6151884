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

// Moves the older half of a full ring to the global queue.
[[gnu::noinline]] void Spill(RunRing& ring) {
  std::array<Runnable*, RunRing::kHalf> items;
  const uint32_t taken = ring.TakeHalf(items.data());
  size_t live = 0;
  for (uint32_t i = 0; i < taken; ++i) {
    if (items[i]->is_job && static_cast<Job*>(items[i])->stale()) {
      static_cast<Job*>(items[i])->Unref();
    } else {
      items[live++] = items[i];
    }
  }
  runtime.global.Push({items.data(), live});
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

int64_t SampleTime() {
  static BATON_THREAD_LOCAL uint32_t random = 0;
  // At random, lest a periodic workload always be timed in the same phase.
  random = random * 1664525 + 1013904223;
  return (random >> 16) % kQueueWaitSampling == 0 ? kernel::Now() : 0;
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
