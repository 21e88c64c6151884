// Tells whether a thread sleeps in the kernel. Asking /proc takes 9 us and the
// thread's CPU clock 1, so /proc is asked only when the clock casts doubt on
// the last answer. Without /proc the clock alone decides.

#ifndef BATON_RUNTIME_CORE_PULSE_H_
#define BATON_RUNTIME_CORE_PULSE_H_

#include <sys/types.h>

#include <cstdint>

#include "kernel_shim/clock.h"
#include "kernel_shim/proc.h"

namespace baton::internal {

class Pulse {
 public:
  // Whether it has been taken before.
  bool known() const { return time_ != 0; }

  bool Asleep(pid_t tid, int64_t now) {
    const int64_t cpu_time = kernel::ThreadCpuTime(tid);
    const int64_t ran = cpu_time - cpu_time_;
    const bool as_before = asleep_ ? ran == 0 : 2 * ran > now - time_;
    if (!known() || !as_before) {
      asleep_ = !kernel::IsRunnable(tid).value_or(!known() || ran != 0);
    }
    time_ = now;
    cpu_time_ = cpu_time;
    return asleep_;
  }

 private:
  int64_t time_ = 0;
  int64_t cpu_time_ = 0;
  bool asleep_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_PULSE_H_
