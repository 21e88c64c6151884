#include "runtime/watch/loose_watch.h"

#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/dispatch.h"

namespace baton::internal {

void LooseWatch::Round(int64_t now) {
  // A batch of long jobs opens as fast as slots are taken, so keep up with it.
  while (Examine(LooseSet::kUnseen, now)) {
  }
  if (now < next_recheck_) return;
  next_recheck_ = now + kCalmPeriod;
  Examine(LooseSet::kComputing, now);
  Examine(LooseSet::kAsleep, now);
}

LooseWatch::Sighting LooseWatch::Oldest(LooseSet::Seen seen) {
  if (slot_.loose.count(seen) == 0) return {};
  const Guard guard(slot_.loose.lock);
  Worker* worker = slot_.loose.oldest(seen);
  if (worker == nullptr) return {};
  return {worker, worker->run.load(std::memory_order_relaxed),
          worker->run_start, worker->long_run.pulse};
}

bool LooseWatch::Examine(LooseSet::Seen seen, int64_t now) {
  Sighting one = Oldest(seen);
  // Most that were displaced early in their run are about to end it.
  if (one.worker == nullptr ||
      now - one.run_start < PeriodOf(runtime.config->slice)) {
    return false;
  }
  const bool asleep = one.pulse.Asleep(one.worker->thread_id(), now);
  Record(*one.worker, one.run, one.pulse, asleep, now);
  return !asleep;
}

void LooseWatch::Record(Worker& worker, uint64_t run, const Pulse& pulse,
                        bool asleep, int64_t now) {
  const Guard guard(slot_.loose.lock);
  if (worker.run.load(std::memory_order_relaxed) != run) return;
  slot_.loose.Remove(worker);
  LongRun& long_run = worker.long_run;
  if (!std::exchange(long_run.pulse, pulse).known()) {
    Unpin(worker);
    if (!asleep) slot_.counters.Add(Counter::kPreemptions);
  }
  int64_t kernel_slice = 0;
  if (asleep) {
    long_run.computing_since = 0;
    StopCountingAsLong(worker, now);
  } else {
    if (long_run.computing_since == 0) long_run.computing_since = now;
    CountAsLong(worker, slot_, now);
    kernel_slice = KernelSliceAfter(now - long_run.computing_since);
  }
  if (std::exchange(long_run.kernel_slice, kernel_slice) != kernel_slice) {
    kernel::SetKernelSlice(worker.thread_id(),
                           asleep ? kShortKernelSlice : kernel_slice);
  }
  slot_.loose.Add(worker);
}

}  // namespace baton::internal
