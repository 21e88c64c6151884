// Each slot has a watchdog, a thread on the slot's CPU that runs no fibers. It
// takes the slot from a holder that blocks or overruns, fires the slot's
// timers, and polls its sockets when nobody else does. Its wake-ups also make
// the kernel choose again who has the CPU, which it might not do until its next
// tick. While the slot is idle it does not wake at all.

#ifndef BATON_RUNTIME_WATCH_WATCHDOG_H_
#define BATON_RUNTIME_WATCH_WATCHDOG_H_

namespace baton::internal {

// One caller at a time.

// Sees to it that the first `slots` slots have one. The caller has all signals
// blocked. Returns 0 or an error number.
int StartWatchdogs(int slots);
int WatchdogCount();

// Once the runtime is stopping.
void StopWatchdogs();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_WATCHDOG_H_
