// Each slot has a watchdog, a thread on the slot's CPU that runs no fibers. It
// has an overrunning fiber preempted when something else is ready, and retakes
// the slot from one that blocks if the sentinel has not seen to that. It also
// holds the slot when no worker is free to. While the slot is idle it does not
// wake at all.

#ifndef BATON_RUNTIME_SCHED_WATCHDOG_H_
#define BATON_RUNTIME_SCHED_WATCHDOG_H_

#include <atomic>

#include "runtime/sched/runtime.h"
#include "runtime/sched/slot.h"

namespace baton::internal {

// Returns 0 or an error number.
int StartWatchdog(Slot& slot);
void StopWatchdog(Slot& slot);

// Has it look now. Takes no lock.
void WakeWatchdog(Slot& slot);

// The same, and spares others the trouble until it has looked.
void RouseWatchdog(Slot& slot);

// Whether it is runnable, or about to be.
inline bool WatchdogIsDue(const Slot& slot, int64_t now) {
  return slot.watchdog_due.load(std::memory_order_relaxed) <= now ||
         slot.watchdog.permit.Pending();
}

// The kernel lets the watchdog take the CPU from a fiber only if it has not had
// more than its share of late; otherwise it waits for the next tick, which is
// milliseconds away. A holder calls this to let a watchdog that is awake finish
// its look, and to square that account; with `rouse`, it wakes it first.
void LetWatchdogRun(Slot& slot, bool rouse);

// For a holder that has added work or a timer to its own slot.
inline void NudgeWatchdog(Slot& slot) {
  if (slot.watch.load() == Watch::kLurking) RouseWatchdog(slot);
}

// For a fiber whose run is over. Returns once no signal is on its way to it: a
// watchdog can lose its CPU between deciding to send one and sending it.
void AwaitSignals(Worker& self);

// There is new work, published before a fence, and no slot is asleep.
void WakeLurkers();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_WATCHDOG_H_
