#include "runtime/entry/scheduler.h"

#include <algorithm>

#include "kernel_shim/futex.h"
#include "runtime/base/probes.h"
#include "runtime/base/run_probe.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/entry/interlude.h"
#include "runtime/policy/params.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/enqueue.h"

namespace baton::internal {
namespace {

// For probes: the slot that the caller has, or -1.
int HeldSlot(const Slot& near) {
  const bool holds = Collector::current != nullptr ||
                     (this_worker != nullptr && HoldsSlot(*this_worker));
  return holds ? near.index : -1;
}

}  // namespace

void Submit(Job* job, bool behind) {
  {
    const Interlude interlude;
    const RuntimeUse use;
    Slot& near = CallersSlot();
    near.counters.Add(Counter::kSpawned);
    const bool by_fiber =
        this_worker != nullptr && Collector::current == nullptr;
    BATON_PROBE(spawn, job->id, by_fiber ? this_worker->id() : 0);
    job->refs.fetch_add(1, std::memory_order_relaxed);
    job->queued_at = SampleTime();
    job->stage.store(Job::Stage::kQueued, std::memory_order_release);
    Enqueue(near, job, behind);
  }
  AttendIfAsked();
}

void SetOwnPriority(Priority priority) {
  Worker* self = this_worker;
  if (self == nullptr || self->priority == Priority::kBackground ||
      priority == Priority::kBackground) {
    return;
  }
  const Interlude interlude;
  const Guard guard(self->slot->loose.lock);  // See RecordLoose.
  self->priority = priority;
}

bool EndFiber() {
  Worker& self = *this_worker;
  const bool holds = HoldsSlot(self);
  self.slot->counters.Add(Counter::kFinished);
  BATON_PROBE(end, self.id(), holds ? self.slot->index : -1);
  if (RunIsTraced())
    self.ended_at.store(kernel::Now(), std::memory_order_relaxed);
  self.fiber_id.store(0, std::memory_order_relaxed);
  self.job = nullptr;
  self.brief = true;  // The slot is about to be free for its joiner.
  return holds && !self.out_of_turn && !self.was_preempted;
}

bool HoldsSlotWithoutBacklog() {
  return HoldsSlot(*this_worker) && this_worker->slot->backlog.empty();
}

void Park(Worker& self, WaitReason reason, Timer* timer, Job* child) {
  // First, or the end of this run would let another background job start.
  if (self.demoted && child != nullptr) {
    EnqueueClaimed(HomeOf(self), std::exchange(child, {}));
  }
  Hold hold = EndRun(self);
  Slot& slot = hold ? hold.slot() : HomeOf(self);
  const int64_t now = hold ? hold.now() : kernel::Now();
  int64_t alarm = kNever;
  if (timer != nullptr) {
    const int64_t when = timer->when;
    slot.timers.Add(timer);
    Fence();
    // Unless the watchdog is sure to look in time, a timeout of the fiber's own
    // is cheaper than waking it, and the kernel would pass over a watchdog that
    // had just run.
    const int64_t due = slot.watchdog_due.load();
    if (self.demoted) {
      WakeWatchdogBy(slot, when);
    } else if (due <= now || due > when) {
      alarm = when;
    }
  }
  BATON_PROBE(wait, self.id(), slot.index, static_cast<int>(reason));
  self.Show(FiberState::kWaiting, now);
  if (!hold && child != nullptr) EnqueueClaimed(slot, std::exchange(child, {}));
  Chaos();
  // Pairs with Unpark: the second of the two to get here queues the fiber.
  if (self.park.exchange(Worker::Park::kParked, std::memory_order_acq_rel) ==
      Worker::Park::kUnparked) {
    if (Runnable* displaced = slot.queues.next.Put(&self, !hold)) {
      Push(slot, displaced);
    }
    if (!hold) Announce(slot);
  }
  Suspend(std::move(hold), self, child, &slot, alarm);
  self.park.store(Worker::Park::kAwake, std::memory_order_relaxed);
}

void Unpark(Worker& worker) {
  const Interlude interlude;
  const RuntimeUse use;
  if (worker.park.exchange(Worker::Park::kUnparked,
                           std::memory_order_acq_rel) !=
      Worker::Park::kParked) {
    return;
  }
  Slot& near = CallersSlot();
  BATON_PROBE(ready, worker.id(), HeldSlot(near));
  worker.state.store(FiberState::kRunnable, std::memory_order_relaxed);
  worker.queued_at = SampleTime();
  Enqueue(near, &worker);
}

void SpinFor(const kernel::Permit& permit, int64_t until) {
  static BATON_THREAD_LOCAL SpinBudget budget;
  if (!runtime.may_spin.load(std::memory_order_relaxed) || permit.Pending() ||
      !budget.ShouldSpin()) {
    return;
  }
  until = std::min(until, kernel::Now() + kSpinTime);
  while (!permit.Pending() && kernel::Now() < until) kernel::CpuRelax();
  budget.Record(permit.Pending());
}

void StartTimer(Timer* timer) {
  const Interlude interlude;
  const RuntimeUse use;
  Slot& slot = CallersSlot();
  const int64_t when = timer->when;
  slot.timers.Add(timer);
  Fence();
  WakeWatchdogBy(slot, when);
}

int SlotCount() {
  const RuntimeUse use;
  return runtime.live_slots();
}

int CurrentSlotIndex() {
  return runtime.live_slots() != 0 ? CallersSlot().index : 0;
}

void CountSockets(int set, int delta) {
  const Interlude interlude;
  Slot& slot = *runtime.all_slots[set];
  if (slot.sockets.fetch_add(delta) <= 0 && delta > 0) WakeWatchdog(slot);
}

bool PollsForIo() {
  return std::ranges::any_of(runtime.slots(), [](const Slot* slot) {
    return slot->sockets.load() > 0;
  });
}

}  // namespace baton::internal
