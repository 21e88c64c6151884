// A thread's standing with the kernel's scheduler. None of this needs a
// privilege, and whatever the kernel refuses stays as it was. New threads and
// processes inherit it all.

#ifndef BATON_KERNEL_SHIM_STANDING_H_
#define BATON_KERNEL_SHIM_STANDING_H_

#include <sys/types.h>

#include <cstdint>

namespace baton::kernel {

// Asks for a time slice, zero being the kernel's own. It leaves the thread's
// share of the CPU alone, but one with a shorter slice preempts one with a
// longer. `tid` 0 is the caller. Linux 6.12; older kernels ignore it.
void SetKernelSlice(pid_t tid, int64_t nanos);

// Zero if the kernel has no such slices, or the thread is not time-shared.
int64_t KernelSlice(pid_t tid = 0);

// The rest act on the calling thread.

// Under SCHED_FIFO or SCHED_RR.
bool IsRealTime();

// Moves a real-time thread up or down by `steps` priorities. False if it is not
// one, or may not.
bool ShiftRealTimePriority(int steps);

// Asks for exact timers, and to preempt threads of the caller's present
// standing whenever it wakes. True if it is sure to, by a real-time priority
// above theirs, which takes RLIMIT_RTPRIO or CAP_SYS_NICE, and for a
// time-shared caller `may_be_real_time`. If not, it leaves SCHED_BATCH, whose
// wake-ups never preempt.
bool BecomePrompt(bool may_be_real_time = true);

void YieldCpu();

}  // namespace baton::kernel

#endif  // BATON_KERNEL_SHIM_STANDING_H_
