// One wait in progress. It lives on the waiting thread's stack, and stays there
// until the party that won it has woken it.

#ifndef BATON_RUNTIME_WAIT_WAITER_H_
#define BATON_RUNTIME_WAIT_WAITER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "baton/internal/wait.h"
#include "kernel_shim/permit.h"
#include "runtime/entry/scheduler.h"

namespace baton::internal {

class Waiter : private Timer {
 public:
  // `worker` is null for a thread that does not park.
  explicit Waiter(Worker* worker) : worker_(worker) {}

  // True for exactly one caller, who must then call Wake. What it writes in
  // between is visible to the waiter, by way of the wake-up.
  bool Win(int outcome) {
    int expected = kUndecided;
    return winner_.compare_exchange_strong(expected, outcome,
                                           std::memory_order_relaxed);
  }

  // The waiter may be gone as soon as this begins.
  void Wake() {
    if (worker_ != nullptr) {
      Unpark(*worker_);
    } else {
      permit_.Resume();
    }
  }

  // Returns the winner's outcome. The wait's own deadline is `until`; the
  // fiber's, which Detach can put off meanwhile, is `*expiry` if that is given.
  int Sleep(WaitReason reason, int64_t until,
            const std::atomic<int64_t>* expiry, Job* child) {
    until_ = until;
    expiry_ = expiry;
    when = std::min(until_, Expiry());
    fire = [](Timer* timer) { return static_cast<Waiter*>(timer)->TimeOut(); };
    if (worker_ != nullptr) {
      Park(*worker_, reason, when != kNever ? this : nullptr, child);
      Stop();
    } else {
      if (reason != WaitReason::kSleep) SpinFor(permit_, when);
      while (!permit_.Wait(when)) when = TimeOut();
    }
    return winner_.load(std::memory_order_relaxed);
  }

 private:
  friend class WakeList;
  static constexpr int kUndecided = -4;

  int64_t Expiry() const {
    return expiry_ != nullptr ? expiry_->load(std::memory_order_relaxed)
                              : kNever;
  }

  int64_t TimeOut() {
    const int64_t expiry = Expiry();
    if (std::min(until_, expiry) > when) return std::min(until_, expiry);
    if (Win(expiry <= until_ ? kWaitExpired : kWaitTimedOut)) Wake();
    return kNever;
  }

  std::atomic<int> winner_{kUndecided};
  kernel::Permit permit_;
  Worker* const worker_;
  int64_t until_ = kNever;
  const std::atomic<int64_t>* expiry_ = nullptr;
  Waiter* next_to_wake_ = nullptr;
};

// Wait for one operation, with the chance to run a child depth first. If the
// caller is a fiber and has to park, `claim(operation.source)` names that
// child.
int WaitForChild(const Operation& operation, const WaitOptions& options,
                 Job* (*claim)(void*));

}  // namespace baton::internal

#endif  // BATON_RUNTIME_WAIT_WAITER_H_
