#include "runtime/sched/watchdog.h"

#include <algorithm>
#include <utility>

#include "kernel_shim/clock.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/signals.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/enqueue.h"
#include "runtime/sched/holder_probe.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/polling.h"
#include "runtime/sched/retake.h"
#include "runtime/sched/spawner.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

// A look takes several microseconds from the holder, so after this long without
// an overrun or a block the watchdog looks only once in the longest period.
constexpr int64_t kCalm = 50'000'000;
constexpr int64_t kLongestPeriod = 800'000;
constexpr int64_t kLongestLurk = 10'000'000;
// Looks at an idle slot before it sleeps, to spare a busy one from waking it.
constexpr int kLinger = 3;
constexpr int64_t kGrace = 40'000;      // The least time between two looks.
constexpr uint64_t kSpawningRun = 100;  // Spawns between two looks.
// Then it signals a holder that it cannot get beside, as under seccomp.
constexpr int kMostMisses = 16;
constexpr int kUnansweredLimit = 2;
constexpr int64_t kTimeToAnswer = 500'000;    // On the holder's CPU clock.
constexpr int64_t kLongestTick = 12'000'000;  // Of a kernel with HZ=100.
constexpr int64_t kSentinelStay = 1'000'000'000;

class Watchdog {
 public:
  explicit Watchdog(Slot& slot) : slot_(slot), self_(slot.watchdog) {}

  void Run() {
    while (!runtime.stopping()) {
      if (Slot* granted = self_.grant.exchange(nullptr)) {
        Hold(*granted);
      } else if (runtime.config->watchdog) {
        Look();
      } else {
        Doze(kNever);
      }
    }
  }

 private:
  using Verdict = HolderProbe::Verdict;

  void Hold(Slot& slot) {
    self_.slot = &slot;
    slot.turn.now = kernel::Now();
    PassOn(self_, nullptr, false);
    NoteActivity();  // We may have slept in the poller, and the spawner too.
  }

  // Looks at the slot, acts, and waits until it is worth looking again.
  void Look() {
    runtime.shared_counters.Add(Counter::kWatchdogWakeups);
    // A holder that yields while we are runnable puts us in credit for many
    // looks, so let it.
    if (slot_.holder_yields.exchange(false, std::memory_order_relaxed)) {
      kernel::YieldCpu();
    }
    slot_.watch.store(Watch::kTicking, std::memory_order_relaxed);
    now_ = kernel::Now();
    const int64_t since_block =
        now_ - slot_.retakes.last_block.load(std::memory_order_relaxed);
    if (since_block > kSentinelStay) {
      slot_.sentinel_wanted.store(false, std::memory_order_relaxed);
    }
    if (now_ - last_signal_ > kCalm) {
      slot_.signalling.store(false, std::memory_order_relaxed);
    }
    const uint64_t spawned = slot_.counters.Get(Counter::kSpawned) - spawned_;
    spawned_ += spawned;
    const uint64_t word = slot_.word.load(std::memory_order_acquire);
    if (EpochOf(word) != epoch_) NewRun(EpochOf(word));
    if (StateOf(word) == SlotState::kIdle) return Linger(word);

    Worker* holder = slot_.holder.load(std::memory_order_acquire);
    const int64_t start = slot_.run_start.load(std::memory_order_relaxed);
    // Nearly over is over: another look so soon would cost more than it gave.
    const int64_t safe_until =
        slot_.safe_until.load(std::memory_order_relaxed) - ShortestPeriod() / 4;
    const bool running = StateOf(word) == SlotState::kRunning;
    // The holder may be between runs, or visiting the scheduler within one.
    if (holder == nullptr ||
        (!running && holder->state.load(std::memory_order_relaxed) !=
                         FiberState::kRunning)) {
      return Tick(now_ + Period());
    }
    if (slot_.suspect.exchange(0, std::memory_order_relaxed) == word) {
      return TakeOver(word, RetakeCause::kSentinel);
    }
    if (since_block > kGrace) UnpinLoose(slot_);
    // A slice of the program's own choosing may be too long to wait out before
    // checking for a block.
    const bool long_slice = runtime.config->slice > kLongestPeriod;
    const int64_t due = long_slice ? start + kLongestPeriod : safe_until;
    if (now_ < due) {
      return Tick(std::max({due, start + Period() * 3 / 4, Soonest()}));
    }

    // A fiber that is busy spawning mostly keeps its own children waiting, and
    // they are none the worse for it.
    const bool spawning = spawned >= kSpawningRun;
    if (spawning && now_ - start < kLongestPeriod) {
      return Tick(std::max(start + kLongestPeriod, Soonest()));
    }

    const bool wanted = SlotWanted(safe_until);
    if (wanted) {
      slot_.preempt_epoch.store(epoch_, std::memory_order_relaxed);
      holder->attention.store(true, std::memory_order_release);
    }
    if (!spawning) NoteTrouble();
    if (!running) return Tick(now_ + Period());
    if (!wanted && now_ >= safe_until && now_ - start < ShortestPeriod()) {
      return Lurk(word);  // On spare time, and only just begun.
    }
    if (wanted) MoveBeside(*holder);
    const Verdict verdict = probe_.Observe(*holder, now_, ShortestPeriod());
    if (verdict == Verdict::kBlocked) {
      return TakeOver(word, RetakeCause::kSeenBlocked);
    }
    slot_.retakes.in_a_row.store(0, std::memory_order_relaxed);
    if (wanted) return Preempt(word, *holder, verdict);
    if (now_ < safe_until) {
      return Tick(std::min(safe_until, now_ + kLongestPeriod));
    }
    Lurk(word);
  }

  // Until the holder has run for as long as this look took, the kernel would
  // not let us preempt it, and we would wait for its next tick.
  int64_t Soonest() const {
    const int64_t now = kernel::Now();
    return now + kGrace + std::min(2 * (now - now_), ShortestPeriod());
  }

  void NewRun(uint64_t epoch) {
    epoch_ = epoch;
    idle_looks_ = 0;
    troubled_ = false;
    signals_ = 0;
    retries_ = 0;
    misses_ = 0;
    help_deadline_ = 0;
    probe_.Forget();
    tick_signal_.Disarm();
  }

  int64_t ShortestPeriod() const {
    return std::min(runtime.config->slice, kLongestPeriod);
  }
  int64_t Period() const {
    return now_ - earlier_trouble_ > kCalm ? kLongestPeriod : ShortestPeriod();
  }

  // One overrun by itself is as likely an interrupt or another process.
  void NoteTrouble() {
    if (!std::exchange(troubled_, true)) earlier_trouble_ = last_trouble_;
    last_trouble_ = now_;
  }

  void Tick(int64_t until) {
    Place(self_, slot_.placement.load(std::memory_order_relaxed));
    Doze(until);
  }

  void Doze(int64_t until) {
    slot_.watchdog_due.store(until, std::memory_order_relaxed);
    self_.permit.Wait(until);
    slot_.watchdog_due.store(0, std::memory_order_relaxed);
  }

  void Linger(uint64_t word) {
    if (idle_looks_ != 0) UnpinLoose(slot_);
    if (++idle_looks_ <= kLinger) return Tick(now_ + Period());
    probe_.Close();
    slot_.watch.store(Watch::kAsleep);  // Pairs with BeginRun.
    if (slot_.word.load() == word) Tick(kNever);
    slot_.watch.store(Watch::kTicking);
    NoteActivity();
  }

  // Does what the holder would between runs, and says whether it should stop.
  bool SlotWanted(int64_t safe_until) {
    FireAllTimers(now_);
    if (!NewWorkWaits(slot_)) PollIfDue(now_, ShortestPeriod() / 2);
    if (!slot_.next.empty() && !slot_.next.offered()) {
      slot_.next.Offer();
      WakeSlot();
    }
    if (now_ < safe_until) return false;
    const bool rotate =
        !slot_.preempted.empty() &&
        now_ >= slot_.rotate_after.load(std::memory_order_relaxed);
    if (!rotate && !NewWorkWaits(slot_)) {
      help_deadline_ = 0;
      return false;
    }
    // A slot that is free will take the work, unless its thread is kept off its
    // CPU.
    const bool helped =
        runtime.idle.spinners() != 0 || runtime.idle.AnyAsleep();
    if (helped && help_deadline_ == 0) {
      help_deadline_ = now_ + ShortestPeriod() / 2;
    }
    return !helped || now_ >= help_deadline_;
  }

  // See holder_probe.h.
  void MoveBeside(const Worker& holder) {
    if (runtime.config->preemption != Preemption::kSignal) return;
    int cpu = CpuOf(holder.placement.load(std::memory_order_relaxed));
    if (cpu < 0 && runtime.config->cpus.Count() > 1) {
      cpu = kernel::LastCpu(holder.tid.load(std::memory_order_relaxed));
    }
    if (cpu >= 0) Place(self_, PlacementOn(cpu));
  }

  void Preempt(uint64_t word, Worker& holder, Verdict verdict) {
    const Preemption mode = runtime.config->preemption;
    if (mode == Preemption::kCooperative) return Tick(now_ + kLongestPeriod);
    if (verdict == Verdict::kUnsure) {
      retries_ = std::min(retries_ + 1, 8);
      return Tick(Soonest() + std::min(kGrace << retries_, kLongestPeriod) -
                  2 * kGrace);
    }
    const bool by_tick = mode == Preemption::kTick;
    if (holder.answered.exchange(false, std::memory_order_relaxed)) {
      signals_ = 0;  // It is under NoPreempt, and will stop by itself.
    }
    // It cannot have ignored a signal unless it has had the CPU since.
    if (signals_ != 0 && probe_.cpu_time() - signalled_at_ <
                             (by_tick ? kLongestTick : kTimeToAnswer)) {
      return Tick(now_ + (by_tick ? kLongestPeriod : ShortestPeriod()));
    }
    if (signals_ == kUnansweredLimit) {
      return TakeOver(word, RetakeCause::kIgnoredSignals);
    }

    holder.signals_begun.fetch_add(1);  // Pairs with AwaitSignals.
    const bool in_run = slot_.word.load() == word;
    const bool sent = in_run && Signal(holder, by_tick);
    holder.signals_done.fetch_add(1);
    if (!in_run) return;
    if (!sent) return Tick(Soonest());
    ++signals_;
    last_signal_ = now_;
    slot_.signalling.store(true, std::memory_order_relaxed);
    signalled_at_ = probe_.cpu_time();
    runtime.shared_counters.Add(Counter::kSignals);
    Doze(kernel::Now() + ShortestPeriod());
  }

  // False if the holder has run since it was checked.
  bool Signal(const Worker& holder, bool by_tick) {
    const pid_t tid = holder.tid.load(std::memory_order_relaxed);
    if (by_tick) {
      tick_signal_.Arm(tid);
      return true;
    }
    if (misses_ == kMostMisses) return kernel::SendPreemptSignal(tid);
    if (kernel::SendPreemptSignal(tid, probe_.cpu_time())) return true;
    ++misses_;
    return false;
  }

  // The holder has overrun, but no new work waits. Sleeps until some does.
  void Lurk(uint64_t word) {
    int64_t until = std::min(now_ + kLongestLurk, slot_.timers.earliest());
    if (!slot_.preempted.empty()) {
      until =
          std::min(until, slot_.rotate_after.load(std::memory_order_relaxed));
    }
    if (probe_.lacks_proc()) until = std::min(until, now_ + kLongestPeriod);
    runtime.lurkers.fetch_add(1);
    slot_.watch.store(Watch::kLurking);
    runtime.idle.Fence();  // Pairs with WakeSlot and BeginRun.
    if (NewWorkWaits(slot_)) {
      Tick(now_ + ShortestPeriod() / 2);
    } else if (EpochOf(slot_.word.load()) == EpochOf(word)) {
      until = std::max(std::min(until, slot_.timers.earliest()), Soonest());
      if (!LurkInPoller(until)) Tick(until);
    }
    slot_.watch.store(Watch::kTicking);
    runtime.lurkers.fetch_sub(1);
  }

  bool LurkInPoller(int64_t until) {
    if (runtime.idle.AnyAsleep()) return false;
    {
      PollerRole role;
      if (!role) return false;
      slot_.watchdog_polls.store(true, std::memory_order_relaxed);
      runtime.idle.Fence();  // Pairs with WakeWatchdog.
      slot_.watchdog_due.store(until, std::memory_order_relaxed);
      if (!self_.permit.Pending()) role.Block(until);
      slot_.watchdog_due.store(0, std::memory_order_relaxed);
      slot_.watchdog_polls.store(false, std::memory_order_relaxed);
    }
    if (self_.permit.Pending()) self_.permit.Wait();
    runtime.idle.Fence();
    if (runtime.idle.AnyIdle()) WakeSlot();  // To take over the role.
    return true;
  }

  void TakeOver(uint64_t word, RetakeCause cause) {
    if (!Retake(slot_, word, cause)) return;
    NoteTrouble();
    Hold(slot_);
  }

  Slot& slot_;
  Worker& self_;
  HolderProbe probe_;
  kernel::TickSignal tick_signal_;
  int64_t now_ = 0;
  int64_t last_trouble_ = 0;
  int64_t earlier_trouble_ = 0;
  int64_t last_signal_ = 0;
  uint64_t spawned_ = 0;

  // Of the run being watched.
  uint64_t epoch_ = 0;
  int idle_looks_ = 0;
  bool troubled_ = false;
  int signals_ = 0;  // Unanswered.
  int retries_ = 0;
  int misses_ = 0;  // Times that it ran while we looked.
  int64_t help_deadline_ = 0;
  int64_t signalled_at_ = 0;  // On the holder's CPU clock.
};

void WatchdogMain(void* argument) {
  Slot& slot = *static_cast<Slot*>(argument);
  kernel::NameThisThread("baton-watchdog");
  kernel::BecomePrompt();
  EnterWorker(slot.watchdog);
  Watchdog(slot).Run();
  LeaveWorker(slot.watchdog);
}

}  // namespace

int StartWatchdog(Slot& slot) {
  slot.watchdog.is_watchdog = true;
  slot.watchdog.last_slot = &slot;
  slot.watch.store(Watch::kTicking, std::memory_order_relaxed);
  return slot.watchdog.thread.Start(kernel::DefaultStackSize(), &WatchdogMain,
                                    &slot);
}

void StopWatchdog(Slot& slot) {
  WakeWatchdog(slot);
  slot.watchdog.thread.Join();
}

void WakeWatchdog(Slot& slot) {
  slot.watchdog.permit.Resume();
  runtime.idle.Fence();
  if (slot.watchdog_polls.load(std::memory_order_relaxed) &&
      slot.watchdog.permit.Pending()) {
    InterruptPoller();
  }
}

void LetWatchdogRun(Slot& slot, bool rouse) {
  constexpr int kMaxYields = 4;
  // Unpinned, the two need not share a CPU.
  const bool pinned =
      CpuOf(slot.placement.load(std::memory_order_relaxed)) >= 0;
  slot.holder_yields.store(pinned && rouse, std::memory_order_relaxed);
  if (rouse) RouseWatchdog(slot);
  slot.holder_yields.store(false, std::memory_order_relaxed);
  for (int i = 0; pinned && i < kMaxYields; ++i) {
    kernel::YieldCpu();
    if (!WatchdogIsDue(slot, kernel::Now())) return;
  }
}

void AwaitSignals(Worker& self) {
  // Either the watchdog sees that the run is over, or we see that it has begun.
  runtime.idle.Fence();
  const uint32_t begun = self.signals_begun.load();
  if (std::exchange(self.signals_awaited, begun) == begun) return;
  for (;; kernel::YieldCpu()) {
    const uint32_t done = self.signals_done.load();
    if (done == self.signals_begun.load()) break;
  }
  kernel::ThreadId();  // A pending signal is taken when a system call returns.
}

void WakeLurkers() {
  if (runtime.lurkers.load(std::memory_order_relaxed) == 0) return;
  // Each looks at its own ring, and any one will do for the global queue.
  bool global = !runtime.global.empty() || thread_pool.has_deferred();
  for (Slot* slot : runtime.slots()) {
    if (slot->watch.load() == Watch::kLurking &&
        (std::exchange(global, false) || !slot->ring.empty())) {
      RouseWatchdog(*slot);
    }
  }
}

void RouseWatchdog(Slot& slot) {
  slot.watch.store(Watch::kTicking, std::memory_order_relaxed);
  if (this_worker != &slot.watchdog) WakeWatchdog(slot);
}

}  // namespace baton::internal
