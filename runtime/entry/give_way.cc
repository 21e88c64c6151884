#include "runtime/entry/give_way.h"

#include <utility>

#include "baton/preempt.h"
#include "kernel_shim/standing.h"
#include "runtime/base/probes.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/entry/interlude.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"
#include "runtime/watch/stopper.h"

namespace baton::internal {
namespace {

// Gets a slot for a fiber that is in no run.
void Rejoin(Hold hold, Worker& self) {
  BATON_PROBE(ready, self.id(), -1);
  Slot& home = HomeOf(self);
  if (!hold) hold = ClaimIfFit(home);
  if (hold) {
    hold->order.StartChain(hold.now());
    HandOff(std::move(hold), {&self}, &self);
    return Arrive(self, false);
  }
  self.Show(FiberState::kRunnable, kernel::Now());
  Push(home, &self);
  Announce(home);
  Suspend({}, self, nullptr);
}

// Lets the fibers that are ready run first.
void GiveWay(Worker& self, bool preempted, bool by_signal) {
  Hold hold = EndRun(self, preempted);
  Slot& slot = hold ? hold.slot() : HomeOf(self);
  Found next;
  if (hold) {
    slot.queues.of(self.priority).jobs.Refill();
    // What this fiber readied goes first, however long the fiber has run.
    if (preempted) hold->order.StartChain(hold.now());
    next = Search(hold, self, nullptr, false);
    if (next.worker == nullptr) {
      HandOff(std::move(hold), {&self, preempted}, &self);
      // Loose fibers and new threads get no turn from the kernel.
      if (runtime.config->real_time) kernel::YieldCpu();
      return Arrive(self, false);
    }
  }

  const int64_t now = hold ? hold.now() : kernel::Now();
  if (hold && self.priority == Priority::kHigh && !hold->order.high()) {
    hold->order.YieldToNormal(now);
  }
  const bool background = self.priority == Priority::kBackground;
  self.searching.store(true, std::memory_order_relaxed);
  if (preempted) {
    slot.counters.Add(Counter::kPreemptions);
    BATON_PROBE(preempt, self.id(), slot.index, by_signal ? 1 : 0);
    self.Show(FiberState::kPreempted, now);
    (background ? slot.queues.background : slot.queues.preempted)
        .PushBack(&self);
  } else {
    BATON_PROBE(release, self.id(), slot.index, 0);
    self.Show(FiberState::kRunnable, now);
    if (background) {
      Push(slot, &self);
    } else {
      slot.queues.of(self.priority).jobs.PushBehind(&self);
    }
  }
  hold ? HandOff(std::move(hold), next, &self) : Announce(slot);
  self.searching.store(false, std::memory_order_relaxed);
  Suspend({}, self, nullptr);
}

void Answer(bool by_signal) {
  Worker* self = this_worker;
  if (self == nullptr || self->blocking_regions != 0 ||
      preemption_state.holds.load(std::memory_order_relaxed) != 0) {
    return;
  }
  const Interlude interlude;
  // Acquire: see the request that it was raised for.
  self->attention.exchange(false, std::memory_order_acq_rel);
  const uint64_t run = self->run.load(std::memory_order_relaxed);
  const bool asked = self->run_to_stop.load(std::memory_order_relaxed) == run;
  if (!runtime.config->stops_fibers()) {
    if (!asked) return;
    const Pulse pulse(kernel::ThreadCpuTime(self->thread_id()), kernel::Now());
    Dispatch(Hold::Retake(*self->slot, run, pulse));
  } else if (asked) {
    GiveWay(*self, true, by_signal);
  } else if (HoldsSlot(*self)) {
    return;
  } else if (by_signal) {
    self->attention.store(true, std::memory_order_relaxed);
  } else {
    Rejoin(EndRun(*self), *self);
  }
}

}  // namespace

void Attend() noexcept { Answer(false); }

void OnPreemptSignal() {
  if (this_worker == nullptr) return;
  this_worker->answered.store(true, std::memory_order_relaxed);
  Answer(true);
}

}  // namespace baton::internal

namespace baton {

using internal::Hold;
using internal::Worker;

void Yield() {
  Worker* self = internal::this_worker;
  if (self == nullptr || self->blocking_regions != 0) return kernel::YieldCpu();
  const internal::Interlude interlude;
  internal::GiveWay(*self, false, false);
}

BlockingRegion::BlockingRegion() {
  Worker* self = internal::this_worker;
  if (self == nullptr) return;
  const internal::Interlude interlude;
  if (self->blocking_regions++ != 0) return;
  Hold hold = EndRun(*self);
  BATON_PROBE(release, self->id(), self->slot->index, 1);
  self->Show(internal::FiberState::kBlocking, kernel::Now());
  if (hold) {
    internal::Slot& slot = hold.slot();
    const internal::Found next = FindOrRelease(hold, *self, nullptr, false);
    hold ? HandOff(std::move(hold), next, self) : CoverSockets(slot);
  }
  self->attention.store(false, std::memory_order_relaxed);
  Unpin(*self);
  AwaitSignals(*self);
}

BlockingRegion::~BlockingRegion() {
  Worker* self = internal::this_worker;
  if (self == nullptr) return;
  const internal::Interlude interlude;
  if (--self->blocking_regions == 0) internal::Rejoin({}, *self);
}

}  // namespace baton
