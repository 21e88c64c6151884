// How a run begins and ends, and how a slot passes from thread to thread.
// Everything here needs preemption held off.

#ifndef BATON_RUNTIME_SCHED_DISPATCH_H_
#define BATON_RUNTIME_SCHED_DISPATCH_H_

#include "runtime/core/hold.h"
#include "runtime/sched/search.h"

namespace baton::internal {

// Whether the caller's fiber has its slot. That can change at any moment.
inline bool HoldsSlot(const Worker& self) {
  return self.slot->word.load(std::memory_order_relaxed) ==
         self.run.load(std::memory_order_relaxed);
}

// The slot that `worker` last held, or another if that one is retired.
Slot& HomeOf(const Worker& worker);

// Hold::Claim, for a caller that may be a demoted thread. One of those can lose
// its CPU for a long time, so it leaves the slot's work to the watchdog.
Hold ClaimIfFit(Slot& slot);

// Ends the caller's run. Returns its slot if it still has it, or if it is loose
// and its home is idle. Unless `preempted`, its fiber is no longer long work.
Hold EndRun(Worker& self, bool preempted = false);

// Counts a fiber as open long work on `slot`, unless it is counted already.
void CountAsLong(Worker& worker, Slot& slot, int64_t now);
// `ended_at` is zero if the fiber only waits.
void StopCountingAsLong(Worker& worker, int64_t ended_at);

// Finds the slot's next fiber. If there is none it releases the slot, and
// `hold` is left empty.
Found FindOrRelease(Hold& hold, Worker& self, Job* child, bool may_spin = true);

// Gives the slot to `next`, and wakes it unless it is `self`, which may be
// null. A background fiber is set loose instead, and the slot goes to another.
void HandOff(Hold hold, Found next, const Worker* self);

// For a caller that will not run the slot's next fiber itself.
void Dispatch(Hold hold);

// Call after queueing work on `slot`: starts it if it is idle, or else has it
// covered.
void Announce(Slot& slot);

// The caller's fiber goes on, in a run that has begun. `handed` says that
// another thread began it.
void Arrive(Worker& self, bool handed, bool first = false);

// For a fiber that is queued or parked. Passes on the slot, if `hold` has it,
// and returns once the fiber runs again. At `alarm` it fires the timers of
// `timers` itself, unless that is null.
void Suspend(Hold hold, Worker& self, Job* child, Slot* timers = nullptr,
             int64_t alarm = kNever);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_DISPATCH_H_
