// What a fiber does to queue others, wait, yield, and answer the watchdog.

#include "runtime/sched/scheduler.h"

#include <algorithm>
#include <cerrno>
#include <optional>

#include "baton/preempt.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/polling.h"
#include "runtime/sched/probes.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/search.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {
namespace {

// Scheduler code in the midst of a fiber's own: holds off preemption, and keeps
// errno.
class Interlude {
 public:
  Interlude() { AddHolds(1); }
  ~Interlude() {
    errno = errno_;
    AddHolds(-1);
  }

 private:
  const int errno_ = errno;
};

// Gives the caller the use of its slot, if it has one, without ending its run.
class Visit : Interlude {
 public:
  Visit() : self_(this_worker) {
    if (self_ == nullptr) {
      use_.emplace();
    } else if (!self_->scheduling) {
      entered_ = TryEnter(*self_);
    }
  }
  ~Visit() {
    if (entered_) Leave(*self_);
  }

  Worker* self() const { return self_; }
  Slot* slot() const { return self_ != nullptr ? self_->slot : nullptr; }
  int slot_index() const { return slot() != nullptr ? slot()->index : -1; }
  Counters& counters() const {
    return slot() != nullptr ? slot()->counters : runtime.shared_counters;
  }

 private:
  Worker* const self_;
  bool entered_ = false;
  std::optional<RuntimeUse> use_;
};

uint64_t IdOf(const Worker& worker) {
  return worker.fiber_id.load(std::memory_order_relaxed);
}

// Lets other fibers have the slot, if any is ready. It is kScheduling.
void GiveWay(Worker& self, bool preempted, bool by_signal) {
  Slot& slot = *self.slot;
  const bool mid_turn = FinishRun(self, preempted);
  self.scheduling = true;
  Refill(slot);
  // What this fiber readied goes first, however long the fiber has run.
  if (preempted) slot.turn.chain_start = slot.turn.now;
  Worker* next = FindNearby(slot, self, nullptr);
  self.scheduling = false;
  if (next == nullptr) {
    StayAwake(slot);
    slot.turn.on_spare_time = preempted;
    return BeginRun(self, false);
  }

  if (preempted) {
    slot.counters.Add(Counter::kPreemptions);
    BATON_PROBE(preempt, IdOf(self), slot.index, by_signal ? 1 : 0);
    self.Show(FiberState::kPreempted, slot.turn.now);
    if (mid_turn) {
      slot.preempted.PushFront(&self);
    } else {
      slot.preempted.PushBack(&self);
    }
  } else {
    BATON_PROBE(release, IdOf(self), slot.index);
    self.Show(FiberState::kRunnable, slot.turn.now);
    Push(&slot, &self);
  }
  slot.turn.added = true;
  self.searching.store(true, std::memory_order_relaxed);
  StayAwake(slot);
  self.slot = nullptr;
  self.searching.store(false, std::memory_order_relaxed);
  HandOff(self, slot, *next);
  AwaitSlot(self);
}

void Answer(Worker& self, bool by_signal) {
  const Interlude interlude;
  // Acquire: see the request that it was raised for.
  self.attention.exchange(false, std::memory_order_acq_rel);
  if (!TryEnter(self)) {
    // A loose fiber may be inside a call that EINTR or a pause would upset.
    if (by_signal) {
      self.attention.store(true, std::memory_order_relaxed);
    } else {
      Rejoin(self);
    }
  } else if (self.slot->preempt_epoch.load(std::memory_order_relaxed) ==
             EpochOf(self.word)) {
    GiveWay(self, true, by_signal);
  } else {
    Leave(self);
  }
}

Worker* PreemptibleWorker() {
  return preemption_state.holds.load(std::memory_order_relaxed) == 0
             ? ParkableWorker()
             : nullptr;
}

}  // namespace

void Submit(Job* job) {
  {
    const Visit visit;
    const Worker* self = visit.self();
    if (self != nullptr && !self->scheduling) {
      job->spawner = visit.self();
      job->spawner_id = IdOf(*self);
    }
    visit.counters().Add(Counter::kSpawned);
    BATON_PROBE(spawn, job->id, job->spawner_id);
    job->refs.fetch_add(1, std::memory_order_relaxed);
    job->queued_at = SampleTime();
    job->stage.store(Job::Stage::kQueued, std::memory_order_release);
    Enqueue(visit.self(), job);
  }
  AttendIfAsked();
}

bool EndFiber() {
  const Visit visit;
  Worker& self = *visit.self();
  visit.counters().Add(Counter::kFinished);
  BATON_PROBE(end, IdOf(self), visit.slot_index());
  self.fiber_id.store(0, std::memory_order_relaxed);
  self.job = nullptr;
  self.brief = true;  // The slot is about to be free for its joiner.
  return self.slot != nullptr && self.turn_left == 0 && !self.out_of_turn;
}

void Park(Worker& self, WaitReason reason, Timer* timer, Job* child) {
  while (!TryEnter(self)) Rejoin(self);
  Slot& slot = *self.slot;
  FinishRun(self, false);
  BATON_PROBE(wait, IdOf(self), slot.index, static_cast<int>(reason));
  self.Show(FiberState::kWaiting, slot.turn.now);
  if (timer != nullptr) {
    slot.timers.Add(timer);
    slot.turn.timer_added = true;
  }
  Chaos();
  // Pairs with Unpark: the second of the two to get here queues the fiber.
  if (self.park.exchange(Worker::Park::kParked, std::memory_order_acq_rel) ==
      Worker::Park::kUnparked) {
    if (Runnable* displaced = slot.next.Put(&self, false)) {
      Push(&slot, displaced);
      slot.turn.added = true;
    }
  }
  if (PassOn(self, child)) {
    BeginRun(self, false);
  } else {
    AwaitSlot(self);
  }
  self.park.store(Worker::Park::kAwake, std::memory_order_relaxed);
}

void Unpark(Worker& worker) {
  const Visit visit;
  if (worker.park.exchange(Worker::Park::kUnparked,
                           std::memory_order_acq_rel) !=
      Worker::Park::kParked) {
    return;
  }
  BATON_PROBE(ready, IdOf(worker), visit.slot_index());
  worker.state.store(FiberState::kRunnable, std::memory_order_relaxed);
  worker.queued_at = SampleTime();
  Enqueue(visit.self(), &worker);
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
  const Visit visit;
  Slot& slot =
      visit.self() != nullptr ? *visit.self()->last_slot : *runtime.slots()[0];
  const int64_t when = timer->when;
  slot.timers.Add(timer);
  CoverTimer(when);
  NudgeWatchdog(slot);
}

void Attend() noexcept {
  if (Worker* self = PreemptibleWorker()) Answer(*self, false);
}

void OnPreemptSignal() {
  if (this_worker == nullptr) return;
  this_worker->answered.store(true, std::memory_order_relaxed);
  if (Worker* self = PreemptibleWorker()) Answer(*self, true);
}

}  // namespace baton::internal

namespace baton {

using internal::Worker;

void Yield() {
  Worker* self = internal::ParkableWorker();
  if (self == nullptr) return kernel::YieldCpu();
  const internal::Interlude interlude;
  if (TryEnter(*self)) {
    internal::GiveWay(*self, false, false);
  } else {
    Rejoin(*self);
  }
}

BlockingRegion::BlockingRegion() {
  Worker* self = internal::this_worker;
  if (self == nullptr) return;
  const internal::Interlude interlude;
  if (self->blocking_regions++ != 0) return;
  if (TryEnter(*self)) {
    FinishRun(*self, false);
    BATON_PROBE(release, internal::IdOf(*self), self->slot->index);
    PassOn(*self, nullptr, false);
  }
  self->Show(internal::FiberState::kBlocking, kernel::Now());
  self->attention.store(false, std::memory_order_relaxed);
  Unpin(*self);
  AwaitSignals(*self);
}

BlockingRegion::~BlockingRegion() {
  Worker* self = internal::this_worker;
  if (self == nullptr) return;
  const internal::Interlude interlude;
  if (--self->blocking_regions == 0) Rejoin(*self);
}

}  // namespace baton
