// Who waits for I/O and timers. While there is a socket or a timer and some
// slot is idle, one thread has the *poller's role*: it blocks until an event or
// the earliest timer. With no slot idle, a lurking watchdog may take the role.
// Busy slots fire their own timers every turn, and poll once a time slice.

#ifndef BATON_RUNTIME_SCHED_POLLING_H_
#define BATON_RUNTIME_SCHED_POLLING_H_

#include <cstdint>

namespace baton::internal {

// Whether there is something to wait for, and nobody has the role.
bool PollerWanted();

class PollerRole {
 public:
  // Takes the role if it is wanted.
  PollerRole();
  ~PollerRole();
  PollerRole(const PollerRole&) = delete;
  PollerRole& operator=(const PollerRole&) = delete;

  explicit operator bool() const { return poller_ != nullptr; }

  // Blocks until an event, the earliest timer, an interrupt or `limit`.
  void Block(int64_t limit);

 private:
  class Poller* poller_ = nullptr;
};

// Ends the current Block, or the next one of whoever has the role now.
void InterruptPoller();

// Polls without blocking, unless somebody has the role or has polled within
// `interval`. Returns whether it did.
bool PollIfDue(int64_t now, int64_t interval);

// Fires the due timers of every slot.
void FireAllTimers(int64_t now);

// Call after adding a timer, if the caller is not about to take the role.
void CoverTimer(int64_t when);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_POLLING_H_
