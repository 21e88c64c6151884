// How threads switch: one resumes another and then waits. A kernel with a
// directed switch of its own would change this file alone.

#ifndef BATON_KERNEL_SHIM_PERMIT_H_
#define BATON_KERNEL_SHIM_PERMIT_H_

#include <atomic>
#include <cstdint>

#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"

namespace baton::kernel {

// A binary semaphore with one waiter. Async-signal-safe, but a handler must not
// Wait on a permit whose Wait it interrupted.
class Permit {
 public:
  // Consumes the permit, sleeping until there is one. False means that `until`
  // passed first. Never returns for any other reason.
  bool Wait(int64_t until = kNever) {
    uint32_t state = kEmpty;
    if (word_.compare_exchange_strong(state, kSleeping,
                                      std::memory_order_relaxed)) {
      while (FutexWait(&word_, kSleeping, until) && !Pending()) {
      }
    }
    // Pairs with the release in every Resume since the last Wait.
    return word_.exchange(kEmpty, std::memory_order_acquire) == kGranted;
  }

  // Grants the permit. The waiter may destroy it as soon as Wait returns, even
  // if this call has not.
  void Resume() {
    if (word_.exchange(kGranted, std::memory_order_release) == kSleeping) {
      FutexWake(&word_, 1);
    }
  }

  // Whether Wait would return at once. Orders nothing.
  bool Pending() const {
    return word_.load(std::memory_order_relaxed) == kGranted;
  }

 private:
  enum : uint32_t { kEmpty, kGranted, kSleeping };

  std::atomic<uint32_t> word_{kEmpty};
};

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_PERMIT_H_
