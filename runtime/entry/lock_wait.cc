#include "runtime/entry/lock_wait.h"

#include <algorithm>

#include "kernel_shim/clock.h"
#include "kernel_shim/futex.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/entry/interlude.h"
#include "runtime/entry/scheduler.h"
#include "runtime/policy/params.h"
#include "runtime/policy/spin_budget.h"
#include "runtime/sched/dispatch.h"

namespace baton::internal {
namespace {

// The time between a spinner's looks. Each takes the lock's cache line from the
// holder, who meanwhile gets through several short sections.
constexpr int64_t kLockLook = kBriefRun / 40;

BATON_THREAD_LOCAL SpinBudget budget;

}  // namespace

bool MayPark() {
  return ParkableWorker() != nullptr &&
         preemption_state.holds.load(kRelaxed) ==
             preemption_state.guards.load(kRelaxed) &&
         runtime.phase.load(kRelaxed) != Phase::kForked;
}

LockSpin::LockSpin(int64_t deadline) {
  if (!runtime.may_spin.load(std::memory_order_relaxed) ||
      (this_worker != nullptr &&
       this_worker->priority == Priority::kBackground)) {
    return;
  }
  const int64_t now = kernel::Now();
  if (deadline <= now || !budget.ShouldSpin()) return;
  start_ = now;
  until_ = std::min(deadline, now + kBriefRun);
}

bool LockSpin::Pause() {
  if (start_ == 0) return false;
  const int64_t now = kernel::Now();
  if (now >= until_) return false;
  while (kernel::Now() - now < kLockLook) kernel::CpuRelax();
  return true;
}

void LockSpin::Record(bool succeeded) const {
  if (start_ != 0) budget.Record(succeeded);
}

void PiledUp::Join(Deadline deadline) {
  Worker* self = ParkableWorker();
  if (slot_ != nullptr || self == nullptr || deadline != Deadline()) return;
  Slot& slot = HomeOf(*self);
  since_ = kernel::Now();
  lane_ =
      slot.backlog.Piled(self->kind.load(std::memory_order_relaxed), since_);
  if (lane_ == Admission::kNoLane) return;
  slot_ = &slot;
  LeaveChain();
}

void PiledUp::Leave() {
  const Interlude interlude;
  slot_->backlog.Unpiled(lane_, kernel::Now() - since_);
  Fence();
  if (!slot_->backlog.empty()) AlertWatchdog(*slot_);
}

}  // namespace baton::internal
