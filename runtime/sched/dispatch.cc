#include "runtime/sched/dispatch.h"

#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/base/probes.h"
#include "runtime/base/run_probe.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/core/thread_pool.h"
#include "runtime/core/wake.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/choose.h"

namespace baton::internal {
namespace {

void LeaveLooseSet(Worker& self) {
  LooseSet& loose = self.slot->loose;
  {
    const Guard guard(loose.lock);
    loose.Remove(self);
    self.run.store(0, std::memory_order_relaxed);  // For the watchdog.
  }
  if (Slot* slot = self.long_run.counted_on;
      slot != nullptr && 2 * (kernel::ThreadCpuTime(self.thread_id()) -
                              self.long_run.first_cpu_time) <
                             PeriodOf(runtime.config->slice)) {
    slot->backlog.Mistaken(self.long_run.lane);
  }
  self.long_run.pulse = {};
  self.long_run.lost_young = self.long_run.computes = false;
  if (std::exchange(self.long_run.kernel_slice, 0) != 0) {
    kernel::SetKernelSlice(0, kShortKernelSlice);
  }
}

// Begins loose runs. Their threads are woken only once the slot has been passed
// on, since a wake-up can cost the caller its CPU.
class LooseRuns {
 public:
  LooseRuns(Slot& slot, const Worker* self) : slot_(slot), self_(self) {}
  LooseRuns(const LooseRuns&) = delete;
  LooseRuns& operator=(const LooseRuns&) = delete;

  ~LooseRuns() {
    if (workers_.empty()) return;
    AlertWatchdog(slot_);  // Which will judge them.
    while (auto* worker = static_cast<Worker*>(workers_.Pop())) {
      Unpin(*worker);
      if (worker != self_) worker->permit.Resume();
    }
  }

  void Begin(Hold& hold, Worker& worker) {
    hold.BeginLoose(worker);
    slot_.backlog.BackgroundRunBegan(hold.now());
    workers_.Push(&worker);
  }

 private:
  Slot& slot_;
  const Worker* self_;
  RunList workers_;
};

void GiveSlot(Hold hold, Found next, const Worker* self) {
  Slot& slot = hold.slot();
  Worker& worker = *next.worker;
  std::move(hold).Begin(
      worker, next.on_spare_time || (worker.priority == Priority::kBackground &&
                                     !slot.queues.Outranks(worker.priority)));
  if (&worker == self) return;

  // Moving a thread that is running would stall us; it will move itself.
  if (!worker.searching.load(std::memory_order_relaxed)) Place(worker, slot);
  if (self == nullptr) return worker.permit.Resume();
  slot.counters.Add(Counter::kHandoffs);
  const int index = slot.index;
  BATON_PROBE(handoff, index, self->thread_id(), worker.thread_id(),
              worker.id());
  worker.permit.Resume();
  BATON_PROBE(handoff_sent, index);
}

void Dispatch(Hold hold, LooseRuns& loose_runs) {
  Slot& slot = hold.slot();
  while (hold) {
    const Found next = FindQueued(hold);
    if (next.worker == nullptr) {
      hold = std::move(hold).Release();
    } else if (RunsLoose(next.worker->priority)) {
      loose_runs.Begin(hold, *next.worker);
    } else {
      return GiveSlot(std::move(hold), next, nullptr);
    }
  }
  CoverSockets(slot);
}

[[gnu::noinline]] void HandOffLoose(Hold hold, Worker& next,
                                    const Worker* self) {
  // If the caller is only picked later, it will be waiting for its permit.
  LooseRuns loose_runs(hold.slot(), &next == self ? self : nullptr);
  loose_runs.Begin(hold, next);
  Dispatch(std::move(hold), loose_runs);
}

[[gnu::cold, gnu::noinline]] void LeaveToWatchdog(Slot& slot) {
  Fence();
  if (slot.state() == SlotState::kIdle && NewWorkWaits(slot, kernel::Now())) {
    WakeWatchdog(slot);
  }
}

}  // namespace

Slot& HomeOf(const Worker& worker) {
  Slot& slot = *worker.slot;
  return slot.retired.load(std::memory_order_relaxed)
             ? *runtime.all_slots[slot.index % runtime.live_slots()]
             : slot;
}

Hold ClaimIfFit(Slot& slot) {
  if (this_worker == nullptr || !this_worker->demoted) return Hold::Claim(slot);
  LeaveToWatchdog(slot);
  return {};
}

Hold EndRun(Worker& self, bool preempted) {
  Slot& slot = *self.slot;
  const uint64_t run = self.run.load(std::memory_order_relaxed);
  Hold hold = Hold::Enter(slot, run);
  if (!hold) LeaveLooseSet(self);
  self.run.store(0, std::memory_order_relaxed);

  const int64_t now = hold ? hold.now() : kernel::Now();
  if (self.priority == Priority::kBackground &&
      !slot.loose.has_fresh_background() && !thread_pool.has_deferred()) {
    slot.backlog.NoBackgroundRunIsFresh();
  }
  const int64_t length = now - self.run_start;
  self.brief = now - self.arrived_at < kBriefRun;
  self.was_preempted = preempted;
  if (length > PeriodOf(runtime.config->slice)) NoteLongRun(slot, run, now);
  preempted ? CountAsLong(self, slot, now)
            : StopCountingAsLong(self, self.job == nullptr ? now : 0);
  if (hold && slot.retired.load(std::memory_order_relaxed)) {
    // Or a fiber that yields could keep it for ever.
    Dispatch(std::move(hold));
    return Hold::Claim(HomeOf(self));
  }
  return hold ? std::move(hold) : ClaimIfFit(HomeOf(self));
}

void CountAsLong(Worker& worker, Slot& slot, int64_t now) {
  LongRun& long_run = worker.long_run;
  if (long_run.counted_on != nullptr) return;
  long_run.lane =
      slot.backlog.Opened(worker.kind.load(std::memory_order_relaxed), now);
  if (long_run.lane != Admission::kNoLane) long_run.counted_on = &slot;
}

void StopCountingAsLong(Worker& worker, int64_t ended_at) {
  Slot* slot = std::exchange(worker.long_run.counted_on, nullptr);
  if (slot == nullptr) return;
  slot->backlog.Closed(worker.long_run.lane, ended_at);
  if (!slot->backlog.empty()) AlertWatchdog(*slot);
}

Found FindOrRelease(Hold& hold, Worker& self, Job* child, bool may_spin) {
  for (;; child = nullptr, may_spin = false) {
    const Found next = Search(hold, self, child, may_spin);
    if (next.worker != nullptr) return next;
    hold = std::move(hold).Release();
    if (!hold) return {};
  }
}

void HandOff(Hold hold, Found next, const Worker* self) {
  RunsLoose(next.worker->priority)
      ? HandOffLoose(std::move(hold), *next.worker, self)
      : GiveSlot(std::move(hold), next, self);
}

void Dispatch(Hold hold) {
  if (!hold) return;
  LooseRuns loose_runs(hold.slot(), nullptr);
  Dispatch(std::move(hold), loose_runs);
}

void Announce(Slot& slot) {
  Chaos();
  Fence();
  if (Hold hold = ClaimIfFit(slot)) {
    slot.counters.Add(Counter::kSlotWakes);
    return Dispatch(std::move(hold));
  }
  const bool left_idle = this_worker != nullptr && this_worker->demoted &&
                         slot.state() == SlotState::kIdle;
  if (!left_idle) Cover(slot);
}

void Arrive(Worker& self, bool handed, bool first) {
  Slot& slot = *self.slot;
  self.arrived.store(true, std::memory_order_relaxed);
  // Slow wake-ups would make a pair's runs look long, and keep it on two slots.
  self.arrived_at = handed ? kernel::Now() : self.run_start;
  const bool holds = HoldsSlot(self);
  if (holds) Settle(self, slot);
  if (const int64_t queued_at = std::exchange(self.queued_at, 0)) {
    slot.counters.AddQueueWait(kernel::Now() - queued_at);
  }
  BATON_PROBE(resume, self.id(), slot.index, handed ? 1 : 0);
  if (RunIsTraced()) [[unlikely]] {
    FireRunProbe(*self.job, slot.index,
                 (handed ? 1 : 0) | (first ? 2 : 0) | (holds ? 0 : 4),
                 self.priority, &self.ended_at);
  }
}

void Suspend(Hold hold, Worker& self, Job* child, Slot* timers, int64_t alarm) {
  Found next;
  if (hold) {
    Slot& slot = hold.slot();
    self.searching.store(true, std::memory_order_relaxed);
    next = FindOrRelease(hold, self, child);
    self.searching.store(false, std::memory_order_relaxed);
    hold ? HandOff(std::move(hold), next, &self) : CoverSockets(slot);
  }
  if (next.worker != &self && !self.permit.Wait(alarm)) {
    Collector(*timers).FireTimers(kernel::Now());
    Announce(*timers);
    // A timer can put itself off.
    if (self.park.load() == Worker::Park::kParked) WakeWatchdog(*timers);
    self.permit.Wait();
  }
  Arrive(self, next.worker != &self);
}

}  // namespace baton::internal
