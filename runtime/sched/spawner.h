// The spawner is the one thread that creates workers. It has no slot and no
// pin. It keeps a few spare, enforces the thread limit, and does the slow
// housekeeping: retiring idle threads, trimming memory, reviewing placement. It
// sleeps for good once the runtime is idle and tidy.

#ifndef BATON_RUNTIME_SCHED_SPAWNER_H_
#define BATON_RUNTIME_SCHED_SPAWNER_H_

#include <csignal>

namespace baton::internal {

// Creates the first workers, which get `fiber_signals` as their signal mask,
// and the spawner. Returns 0 or an error number; StopSpawner follows either.
int StartSpawner(const sigset_t& fiber_signals);

// Ends the spawner, and every worker as it becomes idle.
void StopSpawner();

// Scheduler code may call these.
void WakeSpawner();
void WantSpares();  // Wakes it if few threads are idle and more are allowed.
void ReserveSpares(int extra);  // Raises "few" until the next housekeeping.
void NoteActivity();            // Wakes it if it has stopped its housekeeping.

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SPAWNER_H_
