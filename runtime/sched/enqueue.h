// Putting work in the run queues, and waking a slot to run it. All of it is
// scheduler code.

#ifndef BATON_RUNTIME_SCHED_ENQUEUE_H_
#define BATON_RUNTIME_SCHED_ENQUEUE_H_

#include "runtime/sched/runnable.h"
#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// For SampleTime. The count is negative until a thread's first call.
extern BATON_THREAD_LOCAL int calls_to_skip;
int64_t TakeTimeSample();

// The time, once in kQueueWaitSampling calls, and otherwise zero.
inline int64_t SampleTime() {
  return --calls_to_skip >= 0 ? 0 : TakeTimeSample();
}

// Appends to the ring of `slot`, which the caller holds; or, for null or if
// that is refused, to the ring of the caller's CPU or the global queue. Tells
// nobody.
void Push(Slot* slot, Runnable* item);

// Queues a fiber that has become runnable, and sees to it that a slot will run
// it. `self` may be null; if it has a slot, that is kScheduling.
void Enqueue(Worker* self, Runnable* item);

// Call after publishing work. Wakes a sleeping slot, `preferred` if it can,
// unless one is spinning; with none asleep, has an overrunning fiber preempted.
void WakeSlot(Slot* preferred = nullptr);

// Whether a slot that looked everywhere would find something to run.
bool AnyStealable();

// Passes `slot`, which the caller holds or has claimed, to `worker`.
void Grant(Slot& slot, Worker& worker);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_ENQUEUE_H_
