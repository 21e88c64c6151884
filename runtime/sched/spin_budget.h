#ifndef BATON_RUNTIME_SCHED_SPIN_BUDGET_H_
#define BATON_RUNTIME_SCHED_SPIN_BUDGET_H_

#include <algorithm>
#include <cstdint>

namespace baton::internal {

// About what it costs to sleep and be woken from another CPU.
inline constexpr int64_t kSpinTime = 40'000;

// Spinning that keeps failing only burns the CPU, or keeps the very thread that
// it waits for off it, so it backs off exponentially.
class SpinBudget {
 public:
  bool ShouldSpin() {
    if (skips_ == 0) return true;
    --skips_;
    return false;
  }

  void Record(bool succeeded) {
    constexpr int kMaxFailures = 8;
    failures_ = succeeded ? 0 : std::min(failures_ + 1, kMaxFailures);
    skips_ = (1 << failures_) / 8;
  }

 private:
  int failures_ = 0;  // In a row.
  int skips_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SPIN_BUDGET_H_
