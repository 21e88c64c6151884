// Clocks, in nanoseconds. All of these are async-signal-safe.

#ifndef BATON_KERNEL_SHIM_CLOCK_H_
#define BATON_KERNEL_SHIM_CLOCK_H_

#include <sys/types.h>

#include <cstdint>
#include <ctime>

#include "baton/deadline.h"

namespace baton::kernel {

using internal::kNever;

inline constexpr int64_t kNanosPerSecond = 1'000'000'000;

constexpr int64_t ToNanos(const timespec& time) {
  return time.tv_sec * kNanosPerSecond + time.tv_nsec;
}

constexpr timespec ToTimespec(int64_t nanos) {
  return {.tv_sec = nanos / kNanosPerSecond,
          .tv_nsec = nanos % kNanosPerSecond};
}

// CLOCK_MONOTONIC.
inline int64_t Now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return ToNanos(time);
}

// The clock that counts the CPU time of a thread of this process. The low bits
// are the kernel's CPUCLOCK_PERTHREAD_MASK | CPUCLOCK_SCHED.
constexpr clockid_t ThreadCpuClock(pid_t tid) { return ~tid * 8 + 6; }

// Both return -1 on failure, as when the thread has ended.
int64_t ThreadCpuTime(pid_t tid);
int64_t ProcessCpuTime();

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_CLOCK_H_
