#include "kernel_shim/standing.h"

#include <sched.h>
#include <sys/prctl.h>

#include "kernel_shim/syscall.h"

namespace baton::kernel {
namespace {

// The first version of the kernel's struct sched_attr.
struct SchedAttr {
  bool time_shared() const {
    return policy == SCHED_OTHER || policy == SCHED_BATCH;
  }
  bool real_time() const { return policy == SCHED_FIFO || policy == SCHED_RR; }

  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime;
  uint64_t deadline;
  uint64_t period;
};

// If the kernel will not say, a policy that nothing here changes.
SchedAttr AttributesOf(pid_t tid) {
  SchedAttr attr = {.policy = SCHED_IDLE};
  Syscall(SYS_sched_getattr, tid, &attr, sizeof attr);
  return attr;
}

bool Apply(pid_t tid, const SchedAttr& attr) {
  return Syscall(SYS_sched_setattr, tid, &attr) == 0;
}

}  // namespace

void SetKernelSlice(pid_t tid, int64_t nanos) {
  SchedAttr attr = AttributesOf(tid);
  attr.runtime = nanos;
  if (attr.time_shared()) Apply(tid, attr);
}

int64_t KernelSlice(pid_t tid) {
  const SchedAttr attr = AttributesOf(tid);
  return attr.time_shared() ? static_cast<int64_t>(attr.runtime) : 0;
}

bool IsRealTime() { return AttributesOf(0).real_time(); }

bool ShiftRealTimePriority(int steps) {
  SchedAttr attr = AttributesOf(0);
  attr.priority += steps;
  return attr.real_time() && Apply(0, attr);
}

bool BecomePrompt(bool may_be_real_time) {
  Syscall(SYS_prctl, PR_SET_TIMERSLACK, 1);
  SchedAttr attr = AttributesOf(0);
  if (!attr.time_shared()) return ShiftRealTimePriority(1);
  // A process that was made nice must not get ahead of others.
  SchedAttr raised = {
      .size = sizeof raised, .policy = SCHED_FIFO, .priority = 1};
  raised.flags = attr.flags;
  if (may_be_real_time && attr.nice <= 0 && Apply(0, raised)) return true;
  attr.policy = SCHED_OTHER;
  Apply(0, attr);
  return false;
}

void YieldCpu() { Syscall(SYS_sched_yield); }

}  // namespace baton::kernel
