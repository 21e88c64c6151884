// Who gets a contended Mutex, SharedMutex or Semaphore. A *unit* is what they
// compete for: the lock, or one permit.
//
// A switch costs a hundred short critical sections. Handing a unit to a sleeper
// would leave it with a fiber that is not running, and from then on every
// acquisition would cost a switch. So a release frees the unit and wakes one
// waiter to compete for it. Nobody else of its class is woken until that one
// has won, and a running fiber goes on at the speed of a free lock. A waiter
// that loses goes back to the front of its line.
//
// A waiter of a lower class may not run for long after it is woken, so it never
// stands in for one of a higher class: that one is woken as well.
//
// One that has been passed over for too long is *favoured*: it is woken with a
// unit reserved for it. A higher class may take that unit all the same, at once
// or after a short grace, so not even a reservation can stall it.

#ifndef BATON_RUNTIME_SYNC_ARBITER_H_
#define BATON_RUNTIME_SYNC_ARBITER_H_

#include <cstdint>

#include "baton/deadline.h"
#include "baton/internal/lines.h"
#include "baton/internal/wait.h"
#include "runtime/entry/lock_wait.h"

namespace baton::internal {

enum class Mode { kExclusive, kShared };

// A view of one lock's lines. Every call but lock() needs that lock.
class Arbiter {
 public:
  template <int kModes>
  explicit Arbiter(Lines<kModes>& lines)
      : lock_(lines.lock),
        awake_(lines.awake),
        asleep_(lines.asleep),
        favoured_(lines.favoured),
        modes_(kModes) {}

  Lock& lock() const { return lock_; }

  // Sees to it that a waiter is awake for each of `units` that are free. Within
  // a class, those of mode `first` go first. Readers are woken all together.
  void Wake(int64_t units, Mode first, WakeList& wake);
  // While readers hold the lock: wakes the others, unless a writer sleeps.
  void WakeReaders(WakeList& wake);

  bool reserved() const { return favoured_ != nullptr; }
  bool empty() const { return TopRank() == kRanks; }
  int64_t awake() const;
  // Whether one free unit would be a reason to wake somebody.
  bool NeedsWake() const;

 private:
  friend class Contender;

  int LineOf(int rank, Mode mode) const {
    return rank * modes_ + static_cast<int>(mode);
  }
  int TopRank() const;
  int AwakeIn(int rank) const;
  Contender* PassedOver(int line) const;
  void WakeOverdue(WakeList& wake);
  bool WakeFirst(int line, WakeList& wake);

  Lock& lock_;
  int32_t* const awake_;
  WaitQueue* const asleep_;
  Contender*& favoured_;
  const int modes_;
};

// One call's attempt to get a unit. A subclass knows how units are counted.
class Contender {
 public:
  Contender(const Contender&) = delete;
  Contender& operator=(const Contender&) = delete;

  // Returns zero with a unit, or else what Wait failed with.
  int Acquire(const WaitOptions& options);

 protected:
  // `address` names the lock in dumps and traces.
  Contender(const void* address, Arbiter arbiter, Mode mode)
      : arbiter_(arbiter), mode_(mode), address_(address) {}
  virtual ~Contender() = default;

  enum class Look { kTaken, kSoon, kNotSoon };

  // One turn of a spin: takes a unit that is free for anybody.
  virtual Look Glance() = 0;
  // Null unless a fiber is known to be the holder; zero unless a thread is.
  virtual const Worker* Holder() const { return nullptr; }
  virtual uint32_t HoldingThread() const { return 0; }

  // The rest run under the arbiter's lock.

  // Takes a unit, or else makes sure that the next release tells the arbiter.
  virtual bool TakeOrAsk() = 0;
  // Brings flags and wake-ups up to date, now that this contender has left.
  virtual void Review(WakeList& wake) = 0;

  // Whether it may have the last free unit. If so it must take it, since any
  // other's reservation has ended.
  bool MayTakeLast();
  // Takes a unit without waiting, if TakeOrAsk can.
  bool TakeAndLeave(WakeList& wake);
  void Leave(WakeList& wake);

  Arbiter& arbiter() { return arbiter_; }
  Mode mode() const { return mode_; }
  bool awake() const { return awake_; }

 private:
  friend class Arbiter;

  bool Spin(Deadline deadline);
  static bool Attempt(const Operation& operation, WakeList& wake);
  void PrepareToSleep();
  void StopBeingAwake();

  Arbiter arbiter_;
  const Mode mode_;
  const void* const address_;
  const int rank_ = CallersRank();
  const int line_ = arbiter_.LineOf(rank_, mode_);

  // The thread's own.
  WaitOptions options_;
  PiledUp piled_up_;
  int64_t retry_at_ = kNever;  // When a lower class's grace ends.
  int64_t alarm_ = kNever;     // The `retry_at_` that the current Wait knows.
  bool taken_ = false;
  bool sleeps_ = false;

  // Under the arbiter's lock.
  bool awake_ = false;
  int64_t passed_over_at_ = 0;  // First; zero if never.
  int64_t grace_until_ = 0;     // While it is favoured; zero for no grace.
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SYNC_ARBITER_H_
