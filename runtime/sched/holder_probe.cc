#include "runtime/sched/holder_probe.h"

#include "kernel_shim/clock.h"

namespace baton::internal {

HolderProbe::Verdict HolderProbe::Observe(const Worker& holder, int64_t now,
                                          int64_t patience) {
  const pid_t tid = holder.tid.load(std::memory_order_relaxed);
  const Sighting before = seen_;
  seen_ = {.time = now, .cpu_time = kernel::ThreadCpuTime(tid)};
  const int64_t ran = seen_.cpu_time - before.cpu_time;
  const bool first = before.time == 0;
  if (const auto sample = file_.Read(tid)) {
    seen_.sleeps = sample->voluntary_switches;
    if (!sample->runnable) return Verdict::kBlocked;
    if (seen_.sleeps == holder.sleeps.load(std::memory_order_relaxed) ||
        (!first && ran > 0 && seen_.sleeps == before.sleeps)) {
      return Verdict::kComputing;
    }
    // The next look must see it run after this count, not just before.
    seen_.cpu_time = kernel::ThreadCpuTime(tid);
    return Verdict::kUnsure;
  }
  // Without /proc there is only the clock.
  if (first) return Verdict::kUnsure;
  if (ran > (now - before.time) / 2) return Verdict::kComputing;
  return ran == 0 && now - before.time >= patience ? Verdict::kBlocked
                                                   : Verdict::kUnsure;
}

}  // namespace baton::internal
