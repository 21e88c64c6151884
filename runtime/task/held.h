// The members that wait for a place in a group. The highest class goes first,
// and within a class the oldest. So that none starves, a class that has been
// passed over kLeastShare times goes next.

#ifndef BATON_RUNTIME_TASK_HELD_H_
#define BATON_RUNTIME_TASK_HELD_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "baton/priority.h"
#include "runtime/base/runnable.h"
#include "runtime/policy/params.h"

namespace baton::internal {

// Not thread-safe.
class HeldQueue {
 public:
  uint32_t size() const { return size_; }

  // The oldest of a class, or null.
  Runnable* front(Priority priority) const {
    return lists_[IndexOf(priority)].front();
  }

  void Push(Runnable* member) {
    lists_[IndexOf(member->priority)].Push(member);
    ++size_;
  }

  // Null if there is none.
  Runnable* Pop() {
    if (size_ == 0) return nullptr;
    size_t chosen = 0;
    while (lists_[chosen].empty()) ++chosen;
    for (size_t lower = chosen + 1; lower < kClasses; ++lower) {
      if (!lists_[lower].empty() && passed_over_[lower]++ >= kLeastShare) {
        chosen = lower;
      }
    }
    passed_over_[chosen] = 0;
    --size_;
    return lists_[chosen].Pop();
  }

 private:
  static constexpr size_t kClasses = 3;

  static size_t IndexOf(Priority priority) {
    return static_cast<size_t>(priority) - static_cast<size_t>(Priority::kHigh);
  }

  std::array<RunList, kClasses> lists_;
  uint32_t size_ = 0;
  std::array<uint8_t, kClasses> passed_over_ = {};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_TASK_HELD_H_
