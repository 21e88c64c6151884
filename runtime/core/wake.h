// Who is told when there is work. There are two promises.
//
// A slot sees to its own work. Whoever queues some publishes it, fences, and
// claims the slot if it is idle; whoever releases a slot fences and looks at
// its queues again. Each writes, fences, and reads what the other wrote, so one
// of them sees both. If the slot is held it is *covered*: somebody will notice
// should the holder overrun or block. That is the watchdog, which *ticks* while
// work waits. On a wary slot it is also a *follower*, an idle worker that waits
// in the poller, or a *sentinel*, one that is woken to wait for the CPU.
//
// Work does not wait while another slot sleeps. A slot with work to spare joins
// `runtime.surplus`, fences, and wakes one slot of `runtime.available`; a slot
// that goes idle joins that set, fences, and looks at the first. Nobody is
// woken while a slot spins, since it has that look still to come, and a slot
// that was woken or has spun passes the wake-up on. If it is kept off its CPU,
// the watchdog of the slot with the work wakes another.
//
// `available` also has the slots whose watchdogs do not tick, because a fiber
// there may have overrun with nothing waiting. Finding such a slot alerts its
// watchdog, which can then take the slot and steal.

#ifndef BATON_RUNTIME_CORE_WAKE_H_
#define BATON_RUNTIME_CORE_WAKE_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "runtime/core/slot.h"

namespace baton::internal {

// Whether anything but a preempted fiber is ready for the slot.
bool NewWorkWaits(Slot& slot, int64_t now);
// The same, leaving out background work as well.
bool ForegroundWorkWaits(Slot& slot, int64_t now);

// Whether high work waits, and should have the slot before the run is over.
bool Outranked(const Slot& slot);

// Has the watchdog look now. Takes no lock.
void WakeWatchdog(Slot& slot);

// Has it look by `time`. Call after a fence.
inline void WakeWatchdogBy(Slot& slot, int64_t time) {
  if (time < slot.watchdog_due.load()) WakeWatchdog(slot);
}

// Has it tick. Call after a fence.
inline void AlertWatchdog(Slot& slot) {
  if (!slot.ticking.load() && !slot.ticking.exchange(true)) WakeWatchdog(slot);
}

// Sends an idle worker to the slot, unless one is on its way. It claims the
// slot, or else acts as its sentinel, or else becomes a follower. False if
// there is no thread.
bool Summon(Slot& slot);

// For a slot that is held, after a fence.
void Cover(Slot& slot);

// For a slot that is idle: sees to it that somebody waits for its sockets.
void CoverSockets(Slot& slot);

// The slot has work to spare: wakes an idle one, itself if there is no other.
// With `insist`, it has had for a while, so slots that spin or have been woken
// are not relied on.
void Offer(Slot& slot, bool insist = false);

// Offers `take` the slots with work to spare, nearest first, and returns the
// one that it accepts.
Slot* FindVictim(const Slot& thief, absl::FunctionRef<bool(Slot&)> take);
// One that has work which any slot would take, or null.
Slot* FindVictim(const Slot& thief);

// The nearest other slot on which high work waits, or null.
Slot* FindUrgent(const Slot& thief);

// For a slot that others may have left their work to, and that will not now
// look for it.
void PassWakeOn(const Slot& slot);

// `run` has overrun or blocked, which makes a slot wary if it happens again.
void NoteLongRun(Slot& slot, uint64_t run, int64_t now);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_WAKE_H_
