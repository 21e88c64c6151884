// The scheduler, as a thread that waits for a lock sees it.

#ifndef BATON_RUNTIME_ENTRY_LOCK_WAIT_H_
#define BATON_RUNTIME_ENTRY_LOCK_WAIT_H_

#include <atomic>
#include <cstdint>

#include "baton/deadline.h"
#include "baton/priority.h"
#include "runtime/core/worker.h"

namespace baton::internal {

// The caller's priority class, counted from kHigh.
inline int CallersRank() {
  const Priority priority =
      this_worker != nullptr ? this_worker->priority : Priority::kNormal;
  return static_cast<int>(priority) - static_cast<int>(Priority::kHigh);
}

// Whether the fiber needs the scheduler before it can run. A loose one may be
// off its CPU too, but only the kernel knows.
inline bool IsParked(const Worker& worker) {
  const FiberState state = worker.state.load(std::memory_order_relaxed);
  return state == FiberState::kWaiting || state == FiberState::kRunnable ||
         state == FiberState::kPreempted;
}

// For dumps: the lock that the caller sleeps for, or null.
inline void ShowAwaited(const void* lock) {
  if (this_worker == nullptr) return;
  this_worker->awaited_lock.store(lock, std::memory_order_relaxed);
}

// When the calling fiber ends, its thread must not go on to a sibling. That
// would skip admission, and get ahead of those who wait for the lock.
inline void LeaveChain() {
  if (this_worker != nullptr) this_worker->out_of_turn = true;
}

// One spin for a lock. There is none on one CPU, under a quota or in the
// background, and seldom one on a thread whose spins have lately failed.
class LockSpin {
 public:
  explicit LockSpin(int64_t deadline);

  // Waits until it is time for the next look. False: sleep instead.
  bool Pause();
  void Record(bool succeeded) const;

 private:
  int64_t start_ = 0;  // Zero if it may not spin.
  int64_t until_ = 0;
};

// From Join on, counts the calling fiber as waiting behind others for a lock;
// see policy/pile_up.h.
class PiledUp {
 public:
  PiledUp() = default;
  ~PiledUp() {
    if (slot_ != nullptr) Leave();
  }
  PiledUp(const PiledUp&) = delete;
  PiledUp& operator=(const PiledUp&) = delete;

  // Does nothing a second time, or for a wait with a `deadline`: such a program
  // bounds the pile itself, and fewer waiters would only time out less often.
  // The caller holds off preemption.
  void Join(Deadline deadline);

 private:
  void Leave();

  Slot* slot_ = nullptr;
  int lane_ = 0;
  int64_t since_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_ENTRY_LOCK_WAIT_H_
