// A worker's life. It runs jobs for as long as it keeps a slot. With neither it
// waits in its slot's poller as a follower, if one is wanted, or else sleeps in
// a cache until it is given a job or summoned (see core/wake.h).

#ifndef BATON_RUNTIME_SCHED_CARRIER_H_
#define BATON_RUNTIME_SCHED_CARRIER_H_

#include "runtime/core/worker.h"

namespace baton::internal {

// The thread was a worker, and is running its thread_local destructors.
inline BATON_THREAD_LOCAL bool has_retired = false;

// Call on a new thread. Returns when the spawner retires it.
void CarryFibers(Worker& self);

// Whether the worker is under NoPreempt.
bool IsGuarded(Worker& worker);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_CARRIER_H_
