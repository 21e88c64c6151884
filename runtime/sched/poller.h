// How the scheduler waits for I/O without knowing what that is.

#ifndef BATON_RUNTIME_SCHED_POLLER_H_
#define BATON_RUNTIME_SCHED_POLLER_H_

#include <cstdint>

namespace baton::internal {

// Both calls are scheduler code, and may run inside the SIGURG handler: they
// must not allocate, log, or take a lock that is ever held around code that
// does.
class Poller {
 public:
  // Wakes the waiters (through Locked) and launches the tasks that I/O has made
  // ready. With `until` zero it does not block, and any number of threads may
  // call it at once. Otherwise it blocks until there is an event, an Interrupt,
  // or that time (which may be kNever); one thread at a time does so. It may
  // return early.
  virtual void Poll(int64_t until) = 0;

  // Ends the blocking Poll, or the next one if none is under way. A Poll that
  // does not block must leave the interrupt pending.
  virtual void Interrupt() = 0;

 protected:
  ~Poller() = default;
};

// Call once in a process. `poller` is never destroyed, and serves across
// Shutdown and Init.
void InstallPoller(Poller* poller);

// The scheduler polls only while the sum of all `delta` is above zero. A
// positive one starts the runtime if need be.
void AddPollDemand(int delta);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_POLLER_H_
