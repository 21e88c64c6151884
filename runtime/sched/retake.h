// Taking a slot from its holder, who then goes on as an ordinary thread. The
// watchdog does it, or the standby worker at the sentinel's word.

#ifndef BATON_RUNTIME_SCHED_RETAKE_H_
#define BATON_RUNTIME_SCHED_RETAKE_H_

#include <cstdint>

#include "runtime/sched/slot.h"

namespace baton::internal {

enum class RetakeCause { kIgnoredSignals, kSeenBlocked, kSentinel };

// True if the slot's word was still `word`, that of a run. The caller then
// holds the slot.
bool Retake(Slot& slot, uint64_t word, RetakeCause cause);

// While work waits, Retake leaves this to the watchdog's next look.
void UnpinLoose(Slot& slot);

// Whether anything but a preempted fiber is ready for the slot.
bool NewWorkWaits(const Slot& slot);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_RETAKE_H_
