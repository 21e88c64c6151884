#include "runtime/core/wake.h"

#include "runtime/core/placement.h"
#include "runtime/core/poller.h"
#include "runtime/core/runtime.h"
#include "runtime/core/slot_table.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/takeover.h"

namespace baton::internal {

namespace {

Slot* FindIdle(const Slot& slot, bool skip_summoned) {
  return FindNear(slot, runtime.available, &Seat::wake, [&](Slot& other) {
    const auto idle = [&] { return other.state() == SlotState::kIdle; };
    if (idle() || runtime.available.RemoveUnless(other.index, idle)) {
      return !skip_summoned || !other.summoned.load();
    }
    AlertWatchdog(other);
    return false;
  });
}

}  // namespace

bool NewWorkWaits(Slot& slot, int64_t now) {
  return slot.queues.HasNew() || slot.NextRelease(now) <= now ||
         thread_pool.CanStartDeferred(slot);
}

bool ForegroundWorkWaits(Slot& slot, int64_t now) {
  const RunQueues& queues = slot.queues;
  return !queues.next.empty() || queues.Outranks(Priority::kBackground) ||
         slot.backlog.NextRelease(queues.joins(), now) <= now ||
         thread_pool.CanStartDeferred(slot);
}

bool Outranked(const Slot& slot) {
  return slot.queues.HasHigh() &&
         slot.outrankable.load(std::memory_order_relaxed);
}

void WakeWatchdog(Slot& slot) {
  slot.watchdog_permit.Resume();
  Fence();  // Pairs with the watchdog's, before it blocks in the poller.
  if (slot.watchdog_polls.load()) poller.load()->Interrupt(slot.index);
}

bool Summon(Slot& slot) {
  if (slot.summoned.load()) return true;
  Worker* worker = thread_pool.Take(slot);
  Chaos();
  if (worker == nullptr) return false;
  // Only now, since whoever sees it counts on a worker. Two callers that race
  // each send one, which does no harm.
  slot.summoned.store(true);
  worker->slot = &slot;
  worker->errand = Worker::Errand::kCoverSlot;
  Place(*worker, slot);
  Chaos();
  slot.summoning.store(true, std::memory_order_relaxed);
  worker->permit.Resume();
  slot.summoning.store(false, std::memory_order_relaxed);
  return true;
}

void Cover(Slot& slot) {
  const bool spare =
      slot.queues.HasStealable() || thread_pool.CanStartDeferred(slot);
  const bool unpolled = slot.unpolled();
  const bool wary = slot.wary();
  if (Outranked(slot)) WakeWatchdog(slot);
  if (spare) Offer(slot);
  const bool few_follow =
      slot.sockets.load() > 0 && slot.followers.load() < kFollowers / 2;
  if (wary && (spare || few_follow) &&
      !slot.no_sentinel.load(std::memory_order_relaxed)) {
    Summon(slot);
  }
  if (spare || unpolled || !slot.queues.next.empty()) AlertWatchdog(slot);
}

void CoverSockets(Slot& slot) {
  if (slot.unpolled() && !runtime.stopping() && !Summon(slot)) {
    WakeWatchdog(slot);
  }
}

void Offer(Slot& slot, bool insist) {
  runtime.surplus.Add(slot.index);
  if (slot.queues.HasHigh()) runtime.urgent.Add(slot.index);
  if (!insist && runtime.spinners.load() != 0) return;
  Slot* idle = FindIdle(slot, insist);
  if (idle == nullptr && slot.state() == SlotState::kIdle) {
    // Its worker would preempt a thread that is in the midst of a burst.
    const int64_t fed_at = slot.fed_at.load(std::memory_order_relaxed);
    if (kernel::Now() - fed_at < kPatience) return AlertWatchdog(slot);
    idle = &slot;
  }
  if (idle == nullptr || idle->summoned.load()) return;
  idle->counters.Add(Counter::kSlotWakes);
  // With no thread to spare, its watchdog runs a fiber that has one, or defers.
  // Withheld jobs are no reason for that, and it would wake itself for ever.
  if (!Summon(*idle) &&
      (slot.queues.HasStealable() || thread_pool.CanStartDeferred(slot))) {
    WakeWatchdog(*idle);
  }
}

Slot* FindVictim(const Slot& thief, absl::FunctionRef<bool(Slot&)> take) {
  return FindNear(thief, runtime.surplus, &Seat::steal_from, [&](Slot& other) {
    const auto spare = [&] {
      return other.queues.HasStealable() || !other.backlog.empty();
    };
    if (spare()) return take(other);
    if (!runtime.surplus.RemoveUnless(other.index, spare)) return false;
    Offer(other);
    return take(other);
  });
}

Slot* FindVictim(const Slot& thief) {
  return FindVictim(thief,
                    [](Slot& other) { return other.queues.HasStealable(); });
}

Slot* FindUrgent(const Slot& thief) {
  return FindNear(thief, runtime.urgent, &Seat::steal_from, [](Slot& other) {
    const auto waits = [&] { return other.queues.HasHigh(); };
    return waits() || runtime.urgent.RemoveUnless(other.index, waits);
  });
}

void PassWakeOn(const Slot& slot) {
  if (Slot* victim = FindVictim(slot)) Offer(*victim);
}

void NoteLongRun(Slot& slot, uint64_t run, int64_t now) {
  if (slot.last_long_run.exchange(run, kRelaxed) == run) return;
  if (const int64_t until =
          WaryUntil(slot.last_long_run_at.exchange(now, kRelaxed), now)) {
    slot.wary_until.store(until, kRelaxed);
  }
}

}  // namespace baton::internal
