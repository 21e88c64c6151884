#include "baton/cond_var.h"

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "baton/mutex.h"

namespace baton {

absl::Status CondVar::Wait(Mutex& mutex, Deadline deadline) {
  CheckHeld(mutex);
  return internal::WaitStatus(AwaitSignal(mutex, deadline));
}

void CondVar::CheckHeld(const Mutex& mutex) {
  if (!mutex.HeldByCaller()) {
    internal::Fatal("CondVar::Wait: the caller does not hold the mutex");
  }
}

int CondVar::AwaitSignal(Mutex& mutex,
                         Deadline deadline) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  // The mutex is released under `lock_`, so whoever takes it next and signals
  // finds this waiter in the queue.
  const auto release = [](const internal::Operation& operation,
                          internal::WakeList& wake) {
    Mutex& held = *static_cast<Mutex*>(operation.value);
    if (!held.ReleaseQuietly()) held.ReleaseAndClaim(wake);
    return false;
  };
  const int result = internal::Wait({&lock_, &waiters_, release, this, &mutex},
                                    {internal::WaitReason::kCondVar, deadline});
  // A fiber that was cancelled already never let go.
  if (!mutex.HeldByCaller()) mutex.lock();
  return result;
}

void CondVar::Signal() {
  internal::Locked locked(lock_);
  waiters_.Claim(locked);
}

void CondVar::SignalAll() {
  internal::Locked locked(lock_);
  while (waiters_.Claim(locked) != nullptr) {
  }
}

}  // namespace baton
