#include "kernel_shim/clock.h"

#include <algorithm>

#include "kernel_shim/syscall.h"

namespace baton {
namespace kernel {
namespace {

int64_t ReadCpuClock(clockid_t clock) {
  timespec time = {};
  return Syscall(SYS_clock_gettime, clock, &time) == 0 ? ToNanos(time) : -1;
}

}  // namespace

int64_t ThreadCpuTime(pid_t tid) { return ReadCpuClock(ThreadCpuClock(tid)); }

int64_t ProcessCpuTime() { return ReadCpuClock(CLOCK_PROCESS_CPUTIME_ID); }

}  // namespace kernel

int64_t Deadline::After(int64_t timeout_nanos) {
  if (timeout_nanos <= 0) return 0;
  if (timeout_nanos == internal::kNever) return internal::kNever;
  const int64_t now = kernel::Now();
  return now + std::min(timeout_nanos, internal::kNever - now);
}

absl::Duration Deadline::Remaining() const {
  if (nanos_ == internal::kNever) return absl::InfiniteDuration();
  return absl::Nanoseconds(std::max<int64_t>(nanos_ - kernel::Now(), 0));
}

}  // namespace baton
