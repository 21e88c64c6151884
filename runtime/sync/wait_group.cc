#include "baton/wait_group.h"

#include <atomic>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "baton/deadline.h"
#include "baton/internal/wait.h"
#include "baton/preempt.h"

namespace baton {

void WaitGroup::Add(int64_t count) {
  if (count < 0) internal::Fatal("WaitGroup::Add: a negative count");
  if (count_.fetch_add(count, std::memory_order_relaxed) >
      std::numeric_limits<int64_t>::max() - count) {
    internal::Fatal("WaitGroup::Add: the count overflows");
  }
}

void WaitGroup::Done() {
  // Each Done releases. The last one acquires them all, and `lock_` or the
  // wake-up passes that on to the waiters.
  int64_t count = count_.load(std::memory_order_relaxed);
  while (count > 1) {
    if (count_.compare_exchange_weak(count, count - 1,
                                     std::memory_order_release,
                                     std::memory_order_relaxed)) {
      Checkpoint();
      return;
    }
  }
  internal::Locked locked(lock_);
  count = count_.fetch_sub(1, std::memory_order_acq_rel);
  if (count == 0)
    internal::Fatal("WaitGroup::Done: more calls than Add counted");
  if (count > 1) return;
  while (waiters_.Claim(locked) != nullptr) {
  }
}

absl::Status WaitGroup::Wait(Deadline deadline) {
  const auto finished = [](const internal::Operation& operation,
                           internal::WakeList&) {
    return static_cast<WaitGroup*>(operation.source)
               ->count_.load(std::memory_order_relaxed) == 0;
  };
  return internal::WaitStatus(
      internal::Wait({&lock_, &waiters_, finished, this},
                     {internal::WaitReason::kWaitGroup, deadline}));
}

}  // namespace baton
