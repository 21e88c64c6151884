#ifndef BATON_INTERNAL_LOCK_H_
#define BATON_INTERNAL_LOCK_H_

#include <atomic>
#include <cstdint>

#include "baton/internal/export.h"

namespace baton::internal {

// A four-byte lock for short sections: it spins, then sleeps in the kernel. A
// fiber holds off preemption while it has one. It may be destroyed by whoever
// locks it next, even before the previous unlock() has returned.
class Lock {
 public:
  void lock() {
    uint32_t expected = kFree;
    if (!word_.compare_exchange_strong(expected, kHeld,
                                       std::memory_order_acquire,
                                       std::memory_order_relaxed)) {
      LockContended();
    }
  }

  void unlock() {
    if (word_.exchange(kFree, std::memory_order_release) == kSleepers) {
      WakeOne(&word_);
    }
  }

 private:
  enum : uint32_t { kFree, kHeld, kSleepers };

  BATON_API void LockContended();
  BATON_API static void WakeOne(std::atomic<uint32_t>* word);

  std::atomic<uint32_t> word_{kFree};
};

}  // namespace baton::internal

#endif  // BATON_INTERNAL_LOCK_H_
