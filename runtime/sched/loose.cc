#include "runtime/sched/loose.h"

#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/core/thread_pool.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/choose.h"
#include "runtime/sched/dispatch.h"

namespace baton::internal {

namespace {

// On a busy CPU a fiber can wait long for its turn. It is only worth telling
// that from a sleep if it could hold other jobs back.
void TakePulse(Slot& slot, Sighting& one, Pulse::Reading seen, int64_t now) {
  const pid_t tid = one.worker->thread_id();
  const bool matters = !slot.queues.normal.jobs.empty() ||
                       !slot.backlog.empty() || thread_pool.has_deferred();
  const bool exact = seen == Pulse::kComputing &&
                     (matters || slot.loose.count(seen) > kFreelyOpen);
  one.pulse.Take(tid, now, exact);
  if (seen != Pulse::kUnknown || one.pulse.last() == Pulse::kComputing) return;
  if (!one.worker->arrived.load(std::memory_order_relaxed) ||
      (matters && WaitingCountsAsLong(one.lost_young, slot.backlogged()) &&
       ProvesRunnable(slot, tid))) {
    one.pulse.Correct();
  }
}

}  // namespace

bool ProvesRunnable(Slot& slot, pid_t tid) {
  LooseSet& loose = slot.loose;
  {
    const Guard guard(loose.lock);
    if (!loose.doubts.ShouldSpin()) return false;
  }
  const bool runnable = kernel::IsRunnable(tid).value_or(false);
  const Guard guard(loose.lock);
  loose.doubts.Record(runnable);
  return runnable;
}

Sighting OldestLoose(Slot& slot, Pulse::Reading seen) {
  if (slot.loose.count(seen) == 0) return {};
  const Guard guard(slot.loose.lock);
  Worker* worker = slot.loose.oldest(seen);
  if (worker == nullptr) return {};
  return {worker, worker->run.load(std::memory_order_relaxed),
          worker->long_run.pulse, worker->long_run.lost_young};
}

void JudgeLoose(Slot& slot, Pulse::Reading seen, int most, int64_t now) {
  for (; most > 0; --most) {
    Sighting one = OldestLoose(slot, seen);
    if (one.worker == nullptr ||
        2 * (now - one.pulse.time()) < PeriodOf(runtime.config->slice)) {
      return;
    }
    TakePulse(slot, one, seen, now);
    RecordLoose(slot, one, now);
  }
}

void RecordLoose(Slot& slot, const Sighting& one, int64_t now) {
  Worker& worker = *one.worker;
  const Guard guard(slot.loose.lock);
  if (worker.run.load(std::memory_order_relaxed) != one.run) return;
  slot.loose.Remove(worker);
  LongRun& long_run = worker.long_run;
  const bool asleep = one.pulse.last() == Pulse::kAsleep;
  if (std::exchange(long_run.pulse, one.pulse).last() == Pulse::kUnknown) {
    Unpin(worker);
    if (asleep) slot.loose_slept_at.store(now, std::memory_order_relaxed);
  }
  int64_t kernel_slice = asleep ? 0 : long_run.kernel_slice;
  if (asleep) long_run.computes = false;
  asleep ? StopCountingAsLong(worker, 0) : CountAsLong(worker, slot, now);
  // A short run that waits for the CPU must not be made to wait longer.
  if (!asleep && one.pulse.ran()) {
    if (!std::exchange(long_run.computes, true)) {
      slot.counters.Add(Counter::kPreemptions);
    }
    const int64_t used = one.pulse.cpu_time() - long_run.first_cpu_time;
    const bool proved = used >= PeriodOf(runtime.config->slice);
    if (proved) slot.loose_computed_at.store(now, std::memory_order_relaxed);
    // Nor must one that is nearly done, behind an endless supply of others.
    if (proved || !slot.backlogged()) kernel_slice = KernelSliceAfter(used);
  }
  if (!RunsLoose(worker.priority) &&
      std::exchange(long_run.kernel_slice, kernel_slice) != kernel_slice) {
    kernel::SetKernelSlice(worker.thread_id(),
                           asleep ? kShortKernelSlice : kernel_slice);
  }
  slot.loose.Add(worker);
}

}  // namespace baton::internal
