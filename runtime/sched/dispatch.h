// How slots pass between threads. The calls in scheduler.h are built on these.

#ifndef BATON_RUNTIME_SCHED_DISPATCH_H_
#define BATON_RUNTIME_SCHED_DISPATCH_H_

#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// The first and last calls on a worker's or watchdog's thread.
void EnterWorker(Worker& self);
void LeaveWorker(Worker& self);

// A worker's life. Returns when the spawner retires it.
void CarryFibers(Worker& self);

// Everything below needs preemption held off.

// Takes the caller's slot from kRunning to kScheduling, so that it cannot be
// retaken. False if the caller has no slot, or has just found that out.
inline bool TryEnter(Worker& self) {
  if (self.slot == nullptr) return false;
  uint64_t word = self.word;
  if (self.slot->word.compare_exchange_strong(
          word, MakeWord(EpochOf(word), SlotState::kScheduling),
          std::memory_order_acquire, std::memory_order_relaxed)) {
    return true;
  }
  self.slot = nullptr;
  self.attention.store(true, std::memory_order_relaxed);
  return false;
}

// Undoes TryEnter; the run goes on. Pairs with Retake.
inline void Leave(Worker& self) {
  self.slot->word.store(self.word, std::memory_order_release);
}

// After TryEnter: the caller's run is over. Returns true if it was
// preempted in the midst of its turn among the preempted fibers.
bool FinishRun(Worker& self, bool preempted);

// Starts a run of the caller's fiber, in a slot that is kScheduling.
void BeginRun(Worker& self, bool handed);

// Finds the next fiber for the caller's slot. True if that is the caller's own;
// otherwise the slot has gone to another thread, or to sleep.
bool PassOn(Worker& self, Job* child, bool may_spin = true);

// Passes `slot`, which the caller has held, to `next`.
void HandOff(Worker& self, Slot& slot, Worker& next);

// Sleeps until the caller, which is queued or parked, is given a slot, and
// begins a run.
void AwaitSlot(Worker& self);

// Gets a loose fiber a slot, and begins a run.
void Rejoin(Worker& self);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_DISPATCH_H_
