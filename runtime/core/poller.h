// How the scheduler waits for I/O without knowing what that is. Each slot has a
// *set* of sockets, which bears its index.

#ifndef BATON_RUNTIME_CORE_POLLER_H_
#define BATON_RUNTIME_CORE_POLLER_H_

#include <atomic>
#include <cstdint>

namespace baton::internal {

class Poller {
 public:
  // These two are scheduler code, and may run inside the SIGURG handler: they
  // must not allocate, log, or take a lock that is ever held around code that
  // does. Any number of threads may call them, for a set that has had a socket.

  // Wakes the waiters (through Locked) and launches the tasks that I/O has made
  // ready, for one socket or for a batch. With `until` zero it does not block.
  // Otherwise it blocks until there is an event, an Interrupt, or that time
  // (which may be kNever). It may return early.
  virtual void Poll(int set, int64_t until, bool batch) = 0;

  // Ends a blocking Poll, or the next one if none is under way. A Poll that
  // does not block must leave the interrupt pending.
  virtual void Interrupt(int set) = 0;

  // The number of slots has changed: spreads the sockets over that many sets.
  virtual void Spread(int sets) = 0;

 protected:
  ~Poller() = default;
};

// Set once, before the first socket is counted. It is never destroyed, and
// serves across Shutdown and Init.
inline constinit std::atomic<Poller*> poller{nullptr};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_POLLER_H_
