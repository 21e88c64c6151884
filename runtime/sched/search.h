// What a slot does when it has nothing near at hand: poll, steal, spin for a
// bounded time, and sleep. See idle_set.h for why no work is missed.

#ifndef BATON_RUNTIME_SCHED_SEARCH_H_
#define BATON_RUNTIME_SCHED_SEARCH_H_

#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// One look for the next fiber: timers, this slot's queues, the poller, and
// preempted fibers. Null if there is none. `child` is as for Choose.
Worker* FindNearby(Slot& slot, Worker& self, Job* child);

// The same, and then at other slots. A caller with no fiber may block in the
// poller; `may_spin` false keeps the search short. Null means that the caller
// should Sleep the slot.
Worker* FindAnywhere(Slot& slot, Worker& self, Job* child, bool may_spin);

// The holder has found work. Wakes another slot if there is more to do.
void StayAwake(Slot& slot);

// The holder gives up the slot, and must not touch it again.
void Sleep(Slot& slot);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SEARCH_H_
