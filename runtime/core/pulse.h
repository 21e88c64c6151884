// Tells whether a thread computes or sleeps, from two readings of its CPU
// clock. A clock that stands still may also mean a thread that waits for a CPU.
// /proc knows which, but takes 9 to 25 us where the clock takes one.

#ifndef BATON_RUNTIME_CORE_PULSE_H_
#define BATON_RUNTIME_CORE_PULSE_H_

#include <sys/types.h>

#include <algorithm>
#include <cstdint>

#include "kernel_shim/clock.h"
#include "kernel_shim/proc.h"
#include "runtime/policy/params.h"

namespace baton::internal {

class Pulse {
 public:
  enum Reading : uint8_t { kUnknown, kAsleep, kComputing };

  Pulse() = default;
  Pulse(int64_t cpu_time, int64_t now) : time_(now), cpu_time_(cpu_time) {}

  Reading last() const { return last_; }
  int64_t time() const { return time_; }
  int64_t cpu_time() const { return cpu_time_; }
  // Whether its clock showed it. If not, a fiber that "computes" is runnable.
  bool ran() const { return ran_; }
  void Correct() { last_ = kComputing; }
  Pulse Unjudged() const { return {cpu_time_, time_}; }

  // Asks /proc only if the answer must be `exact`, and the clock leaves a
  // doubt.
  Reading Take(pid_t tid, int64_t now, bool exact) {
    const Pulse before = *this;
    *this = {kernel::ThreadCpuTime(tid), now};
    const int64_t ran = cpu_time_ - before.cpu_time_;
    if (before.time_ != 0) {
      last_ = 4 * ran > std::min(now - before.time_, kCalmPeriod) ? kComputing
                                                                  : kAsleep;
    }
    ran_ = last_ == kComputing;
    const bool as_before = last_ == before.last_ &&
                           (last_ == kComputing || (ran == 0 && before.exact_));
    exact_ = exact;
    if (exact && !as_before) {
      const bool guess = before.time_ == 0 || ran != 0;
      last_ = kernel::IsRunnable(tid).value_or(guess) ? kComputing : kAsleep;
    }
    return last_;
  }

 private:
  int64_t time_ = 0;  // Zero before the first reading.
  int64_t cpu_time_ = 0;
  Reading last_ = kUnknown;
  bool ran_ = false;
  bool exact_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_PULSE_H_
