#include "runtime/watch/loose_watch.h"

#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/dispatch.h"

namespace baton::internal {

void LooseWatch::Round(int64_t now) {
  while (Examine(Pulse::kUnknown, now)) {
  }
  if (now < next_recheck_) return;
  next_recheck_ = now + kCalmPeriod;
  Examine(Pulse::kComputing, now);
  for (int i = 0; i < kFollowers && Examine(Pulse::kAsleep, now); ++i) {
  }
}

LooseWatch::Sighting LooseWatch::Oldest(LooseSet::Seen seen) {
  if (slot_.loose.count(seen) == 0) return {};
  const Guard guard(slot_.loose.lock);
  Worker* worker = slot_.loose.oldest(seen);
  if (worker == nullptr) return {};
  return {worker, worker->run.load(std::memory_order_relaxed),
          worker->long_run.pulse};
}

bool LooseWatch::Examine(LooseSet::Seen seen, int64_t now) {
  Sighting one = Oldest(seen);
  if (one.worker == nullptr ||
      3 * (now - one.pulse.time()) < PeriodOf(runtime.config->slice)) {
    return false;
  }
  // Among several that compute, one can wait long for its CPU. It is only worth
  // telling that from a sleep once there are enough to hold others back.
  const bool exact = seen == Pulse::kComputing &&
                     slot_.loose.count(Pulse::kComputing) > kFreelyOpen;
  one.pulse.Take(one.worker->thread_id(), now, exact);
  Record(one, now);
  return true;
}

void LooseWatch::Record(const Sighting& one, int64_t now) {
  Worker& worker = *one.worker;
  const Guard guard(slot_.loose.lock);
  if (worker.run.load(std::memory_order_relaxed) != one.run) return;
  slot_.loose.Remove(worker);
  LongRun& long_run = worker.long_run;
  const bool asleep = one.pulse.last() == Pulse::kAsleep;
  if (std::exchange(long_run.pulse, one.pulse).last() == Pulse::kUnknown) {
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
                           asleep ? kWorkerKernelSlice : kernel_slice);
  }
  slot_.loose.Add(worker);
}

}  // namespace baton::internal
