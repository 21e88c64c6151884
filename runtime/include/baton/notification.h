// A Notification says, once and for good, that something has happened.
//
//   baton::Notification loaded;
//   baton::Fiber<> loader = baton::Spawn([&] {
//     Load(&table);
//     loaded.Notify();
//   });
//   if (loaded.Wait(absl::Seconds(1)).ok()) Use(table);

#ifndef BATON_NOTIFICATION_H_
#define BATON_NOTIFICATION_H_

#include <atomic>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/export.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"

namespace baton {

// Whoever learns of the notification, in any of the three ways, sees what was
// written before Notify. If nobody else waits it may destroy the Notification,
// even though that Notify has not returned.
class BATON_API Notification {
 public:
  constexpr Notification() = default;
  ~Notification();
  Notification(const Notification&) = delete;
  Notification& operator=(const Notification&) = delete;

  // Ends all waits, present and future. Further calls do nothing.
  void Notify();

  [[nodiscard]] bool HasBeenNotified() const {
    Checkpoint();
    return notified_.load(std::memory_order_acquire);
  }

  // Cancel-safety: waiting changes nothing. A cancelled fiber gets Cancelled
  // even after Notify.
  absl::Status Wait(Deadline deadline = {}) const;

  // For Select: ready from Notify on.
  Case OnNotified() const;

 private:
  mutable internal::Lock lock_;
  std::atomic<bool> notified_{false};
  mutable internal::WaitQueue waiters_;
};

}  // namespace baton

#endif  // BATON_NOTIFICATION_H_
