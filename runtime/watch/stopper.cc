#include "runtime/watch/stopper.h"

#include <utility>

#include "kernel_shim/clock.h"
#include "kernel_shim/standing.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/policy/params.h"

namespace baton::internal {
namespace {

Preemption ModeInUse() { return runtime.config->preemption; }

}  // namespace

bool Stopper::Stop(Worker& worker, uint64_t run) {
  worker.run_to_stop.store(run, std::memory_order_relaxed);
  worker.attention.store(true, std::memory_order_release);
  const bool by_tick = ModeInUse() == Preemption::kTick;
  if (!by_tick && ModeInUse() != Preemption::kSignal) return false;
  if (run != target_.run) target_ = {.run = run};

  const pid_t tid = worker.thread_id();
  if (!HasOnlyComputed(tid) && !by_tick) return target_.unanswered == 0;
  if (worker.answered.exchange(false, std::memory_order_relaxed)) {
    target_.unanswered = 0;  // It is under NoPreempt, and will stop by itself.
  }
  // It cannot have ignored a signal unless it has had the CPU since, and for a
  // tick signal, as long as a tick takes at HZ=100.
  if (target_.unanswered != 0 &&
      target_.cpu_time - target_.signalled_at <
          (by_tick ? kLazyPeriod : 0) + kCalmPeriod) {
    return false;
  }
  target_.deaf = target_.unanswered == 2;
  if (target_.deaf) return false;

  worker.signals_begun.fetch_add(1);  // Pairs with AwaitSignals.
  const bool sent = worker.run.load() == run && Signal(tid);
  worker.signals_done.fetch_add(1);
  if (!sent) return true;
  ++target_.unanswered;
  target_.signalled_at = target_.cpu_time;
  runtime.shared_counters.Add(Counter::kSignals);
  return false;
}

int Stopper::CpuToStopFrom(const Worker& worker) {
  if (ModeInUse() != Preemption::kSignal) return -1;
  const int cpu = CpuOf(worker.placement.load(std::memory_order_relaxed));
  return cpu >= 0 ? cpu : kernel::LastCpu(worker.thread_id());
}

void Stopper::Rest() {
  target_ = {};
  probe_.Close();
  tick_signal_.Disarm();
}

// Without /proc there is only the clock to go by, and EINTR is more likely.
bool Stopper::HasOnlyComputed(pid_t tid) {
  const Target before = target_;
  const bool ran =
      before.cpu_time >= 0 && kernel::ThreadCpuTime(tid) > before.cpu_time;
  const auto sample = probe_.Read(tid);
  if (sample) target_.sleeps = sample->voluntary_switches;
  // The next look must see it run after this count, not just before.
  target_.cpu_time = kernel::ThreadCpuTime(tid);
  return ran &&
         (!sample || (sample->runnable && target_.sleeps == before.sleeps));
}

// False if the thread has run since it was checked.
bool Stopper::Signal(pid_t tid) {
  if (ModeInUse() == Preemption::kTick) {
    tick_signal_.Arm(tid);
    return true;
  }
  // After this many failures to move to its CPU (seccomp may forbid it), signal
  // from where we are.
  constexpr int kMostMisses = 16;
  return ++target_.misses > kMostMisses
             ? kernel::SendPreemptSignal(tid)
             : kernel::SendPreemptSignal(tid, target_.cpu_time);
}

void AwaitSignals(Worker& self) {
  // Either the watchdog sees that the run is over, or we see that it has begun.
  Fence();
  const uint32_t begun = self.signals_begun.load();
  if (std::exchange(self.signals_awaited, begun) == begun) return;
  for (;; kernel::YieldCpu()) {
    const uint32_t done = self.signals_done.load();
    if (done == self.signals_begun.load()) break;
  }
  kernel::ThreadId();  // A pending signal is taken when a system call returns.
}

}  // namespace baton::internal
