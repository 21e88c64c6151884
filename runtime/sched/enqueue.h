// Where a fiber that has become runnable goes.
//
//   Readied by a slot's timers or sockets:  to that slot.
//   By a holder:  to its run-next, or if of another class, to that one's queue.
//       But a woken fiber goes back to its own slot, where its thread is
//       pinned, unless the holder is about to wait.
//   By any other thread:  a woken fiber to its own slot. A job to the slot of
//       the caller's CPU, where one that spins or is idle will steal it.

#ifndef BATON_RUNTIME_SCHED_ENQUEUE_H_
#define BATON_RUNTIME_SCHED_ENQUEUE_H_

#include "runtime/core/slot.h"
#include "runtime/core/worker.h"

namespace baton::internal {

// The slot that the caller collects for, holds or last held, or else that of
// its CPU. The runtime must be running.
Slot& CallersSlot();

// Queues `item`, and sees to it that it runs. `near` is CallersSlot(). The
// caller holds off preemption. `behind` is as for Submit.
void Enqueue(Slot& near, Runnable* item, bool behind = false);

// Has a claimed job run by whichever slot next has a thread for it.
void EnqueueClaimed(Slot& near, Job* job);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_ENQUEUE_H_
