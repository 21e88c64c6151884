// A slot's sentinel is a SCHED_IDLE thread on the slot's CPU. While it is
// runnable it gets that CPU the moment the holder blocks. It can starve for
// long, so it holds no lock and never the slot. It wakes the slot's *standby*,
// an idle worker, which retakes the slot and can run the next job itself; or
// else the watchdog, which costs a handoff more.
//
// Keeping it runnable costs every switch a little, so the watchdog wants it
// only while it has lately found holders blocked.

#ifndef BATON_RUNTIME_SCHED_SENTINEL_H_
#define BATON_RUNTIME_SCHED_SENTINEL_H_

#include <atomic>

#include "runtime/sched/slot.h"

namespace baton::internal {

// Returns 0 or an error number.
int StartSentinel(Slot& slot);
void StopSentinels();

// At the start of a run. If it misses, the watchdog finds the block.
inline void ArmSentinel(Slot& slot) {
  if (slot.sentinel_wanted.load(std::memory_order_relaxed) &&
      slot.sentinel_asleep.load(std::memory_order_relaxed)) {
    slot.sentinel_asleep.store(false, std::memory_order_relaxed);
    slot.sentinel_permit.Resume();
  }
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SENTINEL_H_
