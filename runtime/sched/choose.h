// Takes the next fiber from a slot's own queues, in the order of
// policy/order.h.
//
// `self` is the calling worker, or null. A worker that these return has a
// fiber, or a job to start; it may be `self`.

#ifndef BATON_RUNTIME_SCHED_CHOOSE_H_
#define BATON_RUNTIME_SCHED_CHOOSE_H_

#include "runtime/core/hold.h"
#include "runtime/core/runtime.h"

namespace baton::internal {

// Whether fibers of the class begin their runs loose, on demoted threads. Where
// fibers are stopped, background ones hold the slot on spare time instead.
inline bool RunsLoose(Priority priority) {
  return priority == Priority::kBackground && !runtime.config->stops_fibers();
}

// `child` is a claimed job that carries on a join, or null. Returns null if
// nothing is ready but preempted fibers whose share is not due.
Worker* Choose(Hold& hold, Worker* self, Job* child);

// The worker for a queue entry. Null if the entry is null or stale, or has to
// wait for admission or a thread.
Worker* Resolve(Hold& hold, Worker* self, Runnable* item);

// Queues a job or a woken fiber on `slot`, as its own work.
void Push(Slot& slot, Runnable* item);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_CHOOSE_H_
