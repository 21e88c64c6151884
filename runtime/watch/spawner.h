// The spawner is the one thread that creates workers: the kernel takes one lock
// of the process's for each stack, so more would be no faster. It has no slot
// and no pin. It keeps a few threads spare, enforces the thread limit, and does
// the slow housekeeping: retiring idle threads, trimming memory, and
// cpu_watch.h. It sleeps for good once the runtime is idle and tidy.

#ifndef BATON_RUNTIME_WATCH_SPAWNER_H_
#define BATON_RUNTIME_WATCH_SPAWNER_H_

#include <csignal>
#include <string>

namespace baton::internal {

// Creates the slots, their watchdogs, a worker and the spawner. The caller has
// all signals blocked; workers get `fiber_signals` as their mask. Returns 0 or
// an error number, or throws bad_alloc; StopThreads follows in any case.
int StartThreads(const sigset_t& fiber_signals);

// Once the runtime is stopping: ends them all.
void StopThreads();

// How many of the process's threads are the runtime's. One that is starting or
// ending may be left out.
int OwnThreads();

// The end of a message that says that creating a thread failed with `error`.
std::string WhyNoThread(int error);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WATCH_SPAWNER_H_
