#ifndef BATON_RUNTIME_POLICY_SPIN_BUDGET_H_
#define BATON_RUNTIME_POLICY_SPIN_BUDGET_H_

#include <algorithm>
#include <cstdint>

#include "runtime/policy/params.h"

namespace baton::internal {

// Whether a slot that spins should look at the others yet. A thief that came
// straight back would take each job as it was queued, and with it the cache
// lines that the spawner needs for the next.
constexpr bool MayStealAgain(int64_t stole_at, int64_t now) {
  return now - stole_at >= kPatience;
}

// Spinning that fails only burns the CPU, or keeps the very thread that it
// waits for off it. So it backs off exponentially unless it mostly succeeds.
class SpinBudget {
 public:
  bool ShouldSpin() {
    if (skips_ == 0) return true;
    --skips_;
    return false;
  }

  void Record(bool succeeded) {
    debt_ = std::clamp(debt_ + (succeeded ? -1 : 1), 0, 9);
    skips_ = succeeded ? 0 : (1 << debt_) / 8;
  }

 private:
  int debt_ = 0;
  int skips_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_SPIN_BUDGET_H_
