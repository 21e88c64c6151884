// The scheduler, as the layers above it see it.
//
// Words. A *fiber* has a kernel thread, a *worker*, from start to end; before
// that it is a *job*. A *slot* (slot.h) is the right to run fibers on one CPU.
// In a *handoff* the slot's holder wakes the next worker on its own CPU and
// sleeps. A *retake* takes the slot from a holder that blocks in the kernel,
// which leaves that fiber *loose*: an ordinary thread until its next baton
// call.
//
// There is no scheduler thread. Whoever gives up a slot picks the next fiber
// (choose.h), or looks for one elsewhere and failing that lets the slot sleep
// (search.h, idle_set.h). A handoff costs microseconds, so the main way to be
// fast is to avoid it: a worker whose fiber ends runs the next job itself.
//
// Scheduler code runs while the slot is kScheduling, perhaps inside the SIGURG
// handler, on top of a fiber that holds any lock at all. So it never allocates,
// logs or creates a thread, and takes only locks that are never held around
// code that does.
//
// docs/architecture.md has the designs that lost, and why.

#ifndef BATON_RUNTIME_SCHED_SCHEDULER_H_
#define BATON_RUNTIME_SCHED_SCHEDULER_H_

#include "baton/internal/wait.h"
#include "runtime/sched/runnable.h"
#include "runtime/sched/timer_heap.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// Queues a job, adding a reference for the queue entry. Any thread; starts the
// runtime if need be.
void Submit(Job* job);

// Counts the calling fiber as finished. Preemption stays held off until the
// job's `run` returns. Returns whether the thread should go on to a sibling:
// not if it lost its slot on the way, since another thread then did, nor if it
// started out of turn.
bool EndFiber();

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

// Starts a timer that no fiber parks on. Fibers only.
void StartTimer(Timer* timer);

// The SIGURG handler.
void OnPreemptSignal();

// Starts the runtime if need be, and keeps Shutdown waiting while it lives.
// Does nothing on the runtime's own threads, which Shutdown waits for anyway.
class RuntimeUse {
 public:
  RuntimeUse();
  ~RuntimeUse();
  RuntimeUse(const RuntimeUse&) = delete;
  RuntimeUse& operator=(const RuntimeUse&) = delete;
};

// Starts the runtime if need be.
int SlotCount();

// Whether any socket is open, so that a plain thread's wait may need polling.
bool PollsForIo();

// Aborts with a message in the child of a fork.
void CheckNotForked();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SCHEDULER_H_
