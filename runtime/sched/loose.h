// Finds out what a slot's loose fibers do. One that computes counts as open
// long work, and gets a longer kernel slice so that short work preempts it.
// Each is unpinned when it is first judged, so the kernel may move it. Any
// thread may call these.

#ifndef BATON_RUNTIME_SCHED_LOOSE_H_
#define BATON_RUNTIME_SCHED_LOOSE_H_

#include <cstdint>

#include "runtime/core/slot.h"

namespace baton::internal {

// Asks /proc whether a thread whose clock stands still is only waiting for a
// CPU. That is slow, so it asks the less often the more often the answer is no.
bool ProvesRunnable(Slot& slot, pid_t tid);

struct Sighting {
  Worker* worker = nullptr;  // Null if there is none.
  uint64_t run = 0;
  Pulse pulse;
  bool lost_young = false;
};

// The one that has gone longest since it was last seen to do that.
Sighting OldestLoose(Slot& slot, Pulse::Reading seen);

// Acts on a pulse that has just been taken, unless that run has ended.
void RecordLoose(Slot& slot, const Sighting& one, int64_t now);

// Judges up to `most` of those last `seen` so, oldest first.
void JudgeLoose(Slot& slot, Pulse::Reading seen, int most, int64_t now);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_LOOSE_H_
