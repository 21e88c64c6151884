// Who runs next, of the fibers that a slot has near at hand. In order:
//
//   1. The chain: a child that is being joined, its next sibling, or run-next.
//      These share one time slice; when it is over they give way.
//   2. A preempted fiber, if those have earned a turn.
//   3. The `joins` stack, so that a tree of fibers unwinds depth first.
//   4. Jobs that were waiting for a thread, the ring, the global queue.
//   5. A preempted fiber, on time that nobody else wants.
//
// Only the holder calls those that take a slot, with it kScheduling. A worker
// that they return has a fiber, or a job to start; it may be `self`.

#ifndef BATON_RUNTIME_SCHED_CHOOSE_H_
#define BATON_RUNTIME_SCHED_CHOOSE_H_

#include <cstdint>

#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// Steps 1 to 4. `child` is a claimed job, or null.
Worker* Choose(Slot& slot, Worker& self, Job* child);

// Step 4 alone.
Worker* TakeQueued(Slot& slot, Worker& self);

// Step 5, from the preempted fibers of `from`.
Worker* TakePreempted(Slot& slot, Slot& from);

// The worker for a queue entry. Null if the entry is null or stale, or has to
// wait for a thread.
Worker* Resolve(Slot& slot, Worker& self, Runnable* item);

// For a worker that has no slot: gives it the next queued job, if there is one.
bool TakeJobWithoutSlot(Worker& self);

// Moves a share of the global queue to the back of the ring.
void Refill(Slot& slot);

// Accounts for a run that began at `slot.run_start` and is over.
void EndRun(Slot& slot, bool preempted);

// How long a run may keep others waiting.
int64_t SliceOf(const Slot& slot);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_CHOOSE_H_
