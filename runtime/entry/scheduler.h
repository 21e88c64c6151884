// The scheduler, as the layers above it see it.
//
// A *fiber* has a kernel thread, a *worker*, from start to end; before that it
// is a *job*. A *slot* is the right to start fibers on one CPU. In a *handoff*
// the slot's holder wakes the next worker on its own CPU and sleeps. A *retake*
// takes the slot from a holder that blocks or overruns, which leaves that fiber
// *loose*: an ordinary thread, which the kernel runs in the gaps, until it ends
// or waits in baton.
//
// There is no scheduler thread. Whoever gives up a slot picks the next fiber. A
// handoff costs microseconds, so the main way to be fast is to avoid it: a
// worker whose fiber ends runs the next job itself.
//
//   policy/  decides: who runs next (order.h), how much long work is open
//            (admission.h), when a slot is taken (takeover.h)
//   core/    the slot and its queues; hold.h and wake.h have the protocols
//   sched/   asks policy, and acts through core
//   watch/   the threads that look on: watchdogs and the spawner
//
// docs/architecture.md has the glossary, and the designs that lost.

#ifndef BATON_RUNTIME_ENTRY_SCHEDULER_H_
#define BATON_RUNTIME_ENTRY_SCHEDULER_H_

#include <atomic>

#include "baton/internal/wait.h"
#include "runtime/base/runnable.h"
#include "runtime/core/timer_heap.h"
#include "runtime/core/worker.h"
#include "runtime/entry/lifecycle.h"

namespace baton::internal {

// Queues a job, adding a reference for the queue entry. Any thread; starts the
// runtime if need be. A fiber's job is the next to run on its slot, unless it
// is to go `behind` those that are queued there.
void Submit(Job* job, bool behind = false);

// Changes the calling fiber's class from its next run on. A background fiber
// stays one, and no other can become one.
void SetOwnPriority(Priority priority);

// Counts the calling fiber as finished. Preemption stays held off until the
// job's `run` returns. Returns whether the thread should go on to a sibling:
// not if it lost its slot on the way, since another thread then did, nor if it
// started out of turn.
bool EndFiber();

// Whether the calling fiber holds its slot, and no job is withheld there.
bool HoldsSlotWithoutBacklog();

// The caller's worker if it is a fiber outside any BlockingRegion, else null.
// Only those may Park.
inline Worker* ParkableWorker() {
  Worker* self = this_worker;
  return self != nullptr && self->blocking_regions == 0 ? self : nullptr;
}

// Gives up the slot until Unpark, which may come first; each Park has exactly
// one. `timer`, if any, is started, and the caller must Stop it. `child`, if
// any, is a claimed job to run next. The caller holds off preemption.
void Park(Worker& self, WaitReason reason, Timer* timer, Job* child);
void Unpark(Worker& worker);

// For a thread that cannot park, before it waits for `permit`: spins for a
// moment, if that has lately saved it from sleeping.
void SpinFor(const kernel::Permit& permit, int64_t until);

// Starts a timer that no fiber parks on.
void StartTimer(Timer* timer);

// Starts the runtime if need be. The number may change at any time.
int SlotCount();

// The slot that the caller holds or last held; for a plain thread, that of its
// CPU. Only a hint, for sharding. Does not start the runtime.
int CurrentSlotIndex();

// Counts sockets that have joined or left a set (see core/poller.h). For one
// that joins, the runtime must be running or starting.
void CountSockets(int set, int delta);

// Whether any socket is open, so that a plain thread's wait may need polling.
bool PollsForIo();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_ENTRY_SCHEDULER_H_
