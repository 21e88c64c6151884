// A CondVar waits for a change in state that a baton::Mutex guards.
//
//   baton::MutexLock lock(mutex);
//   absl::Status status = changed.Wait(mutex, [&] { return ready; }, 50ms);
//
// and elsewhere:
//
//   baton::MutexLock lock(mutex);
//   ready = true;
//   changed.SignalAll();

#ifndef BATON_COND_VAR_H_
#define BATON_COND_VAR_H_

#include <atomic>
#include <concepts>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/lines.h"
#include "baton/internal/wait.h"
#include "baton/mutex.h"

namespace baton {

// May be destroyed once every Wait has returned.
class BATON_API CondVar {
 public:
  constexpr CondVar() = default;
  CondVar(const CondVar&) = delete;
  CondVar& operator=(const CondVar&) = delete;

  // Unlocks `mutex` and waits for a signal, in one step, then locks it again.
  // OK means a signal, but others may have had the mutex since: check the state
  // again. Aborts unless the caller holds `mutex`.
  //
  // Cancel-safety: on Cancelled or DeadlineExceeded the caller holds `mutex`
  // too, and has used up no signal.
  absl::Status Wait(Mutex& mutex, Deadline deadline = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Waits until `ready()`, which runs with `mutex` held. OK means that it is
  // true now. Cancel-safety is as above.
  template <std::predicate Ready>
  absl::Status Wait(Mutex& mutex, Ready ready, Deadline deadline = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    CheckHeld(mutex);
    int result = internal::Interruption();
    if (result != 0) return internal::WaitError(result);
    while (!ready()) {
      if (result == internal::kWaitTimedOut) return internal::WaitError(result);
      result = AwaitSignal(mutex, deadline);
      if (result < 0 && result != internal::kWaitTimedOut) {
        return internal::WaitError(result);
      }
    }
    return absl::OkStatus();
  }

  // Wake the longest waiter, or all of them. The mutex need not be held. With
  // no waiter they do nothing. If a higher priority class waits behind the
  // longest waiter, Signal wakes the first of the highest as well.
  void Signal();
  void SignalAll();

 private:
  struct Sleeper;

  static void CheckHeld(const Mutex& mutex);
  int AwaitSignal(Mutex& mutex, Deadline deadline);
  static bool Enlist(const internal::Operation& operation,
                     internal::WakeList& wake);

  internal::Lock lock_;  // Guards the rest, but for reads of `awaited_`.
  std::atomic<bool> awaited_{false};  // False only if the lines are empty.
  bool one_at_a_time_ = false;        // The last wake-up was by Signal.
  uint64_t tickets_ = 0;
  internal::WaitQueue lines_[internal::kRanks];
};

}  // namespace baton

#endif  // BATON_COND_VAR_H_
