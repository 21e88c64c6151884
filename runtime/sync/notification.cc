#include "baton/notification.h"

#include <atomic>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"

namespace baton {

// HasBeenNotified can be true while Notify still holds the lock.
Notification::~Notification() { const internal::Locked locked(lock_); }

void Notification::Notify() {
  internal::Locked locked(lock_);
  notified_.store(true, std::memory_order_release);  // For HasBeenNotified.
  while (waiters_.Claim(locked) != nullptr) {
  }
}

absl::Status Notification::Wait(Deadline deadline) const {
  const Case notified = OnNotified();
  return internal::WaitStatus(internal::Wait(
      {&notified, 1}, {internal::WaitReason::kNotification, deadline}));
}

Case Notification::OnNotified() const {
  const auto notified = [](const internal::Operation& operation,
                           internal::WakeList&) {
    return static_cast<const Notification*>(operation.source)
        ->notified_.load(std::memory_order_relaxed);
  };
  return internal::CaseAccess::Make(
      {&lock_, &waiters_, notified, const_cast<Notification*>(this)});
}

}  // namespace baton
