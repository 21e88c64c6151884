#include "baton/semaphore.h"

#include <cstdint>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"

namespace baton {

Semaphore::Semaphore(int64_t permits) : permits_(permits) {
  if (permits < 0) internal::Fatal("Semaphore: a negative number of permits");
}

absl::Status Semaphore::Acquire(Deadline deadline) {
  const auto take = [](const internal::Operation& operation,
                       internal::WakeList&) {
    return static_cast<Semaphore*>(operation.source)->Take();
  };
  return internal::WaitStatus(
      internal::Wait({&lock_, &waiters_, take, this},
                     {internal::WaitReason::kSemaphore, deadline}));
}

bool Semaphore::TryAcquire() {
  const internal::Locked locked(lock_);
  return Take();
}

void Semaphore::Release(int64_t permits) {
  if (permits < 0) {
    internal::Fatal("Semaphore::Release: a negative number of permits");
  }
  internal::Locked locked(lock_);
  while (permits > 0 && waiters_.Claim(locked) != nullptr) --permits;
  if (__builtin_add_overflow(permits_, permits, &permits_)) {
    internal::Fatal("Semaphore::Release: the number of permits overflows");
  }
}

bool Semaphore::Take() {
  if (permits_ == 0) return false;
  --permits_;
  return true;
}

}  // namespace baton
