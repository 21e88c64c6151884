#include "runtime/watch/watchdog.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernel_shim/standing.h"
#include "runtime/base/block_pool.h"
#include "runtime/core/placement.h"
#include "runtime/core/runtime.h"
#include "runtime/core/wake.h"
#include "runtime/policy/takeover.h"
#include "runtime/sched/carrier.h"
#include "runtime/sched/dispatch.h"
#include "runtime/sched/loose.h"
#include "runtime/watch/stopper.h"

namespace baton::internal {
namespace {

class Watchdog {
 public:
  explicit Watchdog(Slot& slot) : slot_(slot) {}

  void Run() {
    while (!runtime.stopping()) {
      slot_.counters.Add(Counter::kWatchdogWakeups);
      Look();
      Sleep(NextLook());
    }
  }

 private:
  void Look() {
    now_ = kernel::Now();
    stopping_fiber_ = hurry_ = false;
    if (slot_.ticking.load() && !pace_.ticking()) pace_.Alerted();
    slot_.no_sentinel.store(false, kRelaxed);
    const uint64_t word = slot_.word.load();
    progress_ = EpochOf(word) != EpochOf(std::exchange(word_, word));
    {
      Collector collector(slot_);
      collector.FireTimers(now_);
      if (!slot_.queues.HasNew() || RunQueues::uses_high()) {
        collector.PollIfDue(now_, period_ / 2);
      }
    }
    WatchLoose();
    UpdateWariness();
    if (StateOf(word) == SlotState::kRunning && config_.watchdog) Watch(word);
    if (config_.stops_fibers() && !stopping_fiber_) StopLooseFiber();
    SeeToWork();
    TakeBaseline();
  }

  void WatchLoose() {
    JudgeLoose(slot_, Pulse::kUnknown, kMostFollowers, now_);
    if (now_ < recheck_at_) return;
    JudgeLoose(slot_, Pulse::kComputing, 1, now_);
    JudgeLoose(slot_, Pulse::kAsleep, kFollowers, now_);
    const int64_t window = now_ - recheck_at_ + kCalmPeriod;
    const uint64_t epoch = EpochOf(word_);
    brisk_ = IsBrisk(epoch - std::exchange(epoch_then_, epoch), window);
    const uint64_t handoffs = slot_.counters.Get(Counter::kHandoffs);
    const bool lately_loose = std::max(slot_.loose_computed_at.load(kRelaxed),
                                       slot_.loose_slept_at.load(kRelaxed)) +
                                  kWaryTime >
                              now_;
    const bool roams =
        ShouldRoam(lately_loose,
                   handoffs - std::exchange(handoffs_then_, handoffs), window);
    slot_.roaming.store(roams && !streams() && !config_.always_pins(),
                        kRelaxed);
    const uint64_t events = handoffs + slot_.counters.Get(Counter::kSpawned);
    KeepPins(KeepsPin(events - std::exchange(events_then_, events), window));
    recheck_at_ = now_ + kCalmPeriod;
  }

  void KeepPins(bool keep) {
    keep |= config_.always_pins();
    if (!keep && !slot_.keeps_pins.load(kRelaxed)) return;
    slot_.keeps_pins.store(keep, kRelaxed);
    slot_.kept_pins_at.store(now_, kRelaxed);
    Worker* holder = slot_.holder.load(std::memory_order_acquire);
    if (!keep && holder != nullptr) Unpin(*holder);
  }

  void Watch(uint64_t run) {
    Worker& holder = *slot_.holder.load(std::memory_order_acquire);
    const uint64_t handoffs = slot_.counters.Get(Counter::kHandoffs);
    if (pulse_of_ != &holder || handoffs_ != handoffs) pulse_ = {};
    pulse_of_ = &holder;
    handoffs_ = handoffs;
    const int64_t age = now_ - slot_.run_start.load(kRelaxed);
    const bool on_spare_time =
        slot_.on_spare_time.load(kRelaxed) || Outranked(slot_);
    // A slice that is nearly over counts as over, to save a look.
    const int64_t slack = period_ / 4;
    if (age + slack < period_ && !on_spare_time) return WatchShortRuns(holder);

    slot_.queues.next.Offer();
    // Background work is no reason to stop a fiber, until its turn comes.
    const bool lower = config_.stops_fibers() &&
                       slot_.priority.load(kRelaxed) != Priority::kBackground;
    const bool new_work =
        (lower
             ? ForegroundWorkWaits(slot_, now_)
             : NewWorkWaits(slot_, now_) || !slot_.queues.preempted.empty()) ||
        FindVictim(slot_, [](Slot& other) {
          return other.queues.HasStealable() && other.queues.HasNew();
        }) != nullptr;
    const bool others_turn =
        (!slot_.queues.preempted.empty() || NewWorkWaits(slot_, now_) ||
         LooseFiberMayStarve()) &&
        age >= kLeastShare * config_.slice;
    const bool arrived = holder.arrived.load(kRelaxed);
    const int64_t allowed = RunAllowed(
        config_.slice, slot_.backlogged() && !config_.stops_fibers());
    const bool overran = age + slack >= allowed;
    Overrun overrun = {
        .wanted = others_turn || (new_work && (on_spare_time || overran)),
        .guarded = IsGuarded(holder),
        .deaf = stopper_.Deaf(run) || (!arrived && age >= kLazyPeriod)};
    // Only ask whether it sleeps if that decides something.
    const bool decides =
        Judge(overrun, config_.stops_fibers()) != Verdict::kRetake &&
        (new_work || age >= kLazyPeriod / 2);
    if (decides || overrun.wanted) {
      pulse_.Take(holder.thread_id(), now_, decides);
    }
    overrun.asleep = decides && pulse_.last() == Pulse::kAsleep && arrived;
    overrun.shut_out = config_.real_time && !pulse_.ran();
    if (overrun.asleep || age + slack >= PeriodOf(allowed)) {
      NoteLongRun(slot_, run, now_);
    }
    switch (Judge(overrun, config_.stops_fibers())) {
      case Verdict::kLeave:
        return;
      case Verdict::kAskToStop:
        return Stop(holder, run);
      case Verdict::kRetake:
        Hold hold = Hold::Retake(slot_, run, pulse_);
        // A clock that stands still is no proof of a sleep.
        if (hold && (overrun.asleep || pulse_.last() == Pulse::kComputing)) {
          RecordLoose(slot_, {&holder, run, pulse_}, now_);
        }
        return Dispatch(std::move(hold));
    }
  }

  // Runs that each block for less than a slice leave the CPU idle while work
  // waits. That shows as one thread that keeps the slot, and hardly runs.
  void WatchShortRuns(const Worker& holder) {
    if (pulse_.time() != 0 && slot_.queues.HasStealable() &&
        pulse_.Take(holder.thread_id(), now_, false) == Pulse::kAsleep) {
      NoteLongRun(slot_, word_, now_);
    }
  }

  // While work waits, so that the next look can tell what the holder has done.
  void TakeBaseline() {
    Worker* holder = slot_.holder.load(std::memory_order_acquire);
    if (holder == pulse_of_ && pulse_.time() == now_) return;
    pulse_of_ = slot_.queues.HasStealable() ? holder : nullptr;
    handoffs_ = slot_.counters.Get(Counter::kHandoffs);
    if (pulse_of_ == nullptr) return;
    pulse_ = {kernel::ThreadCpuTime(holder->thread_id()), kernel::Now()};
  }

  // In the modes that stop fibers, a loose one must not run beside the holder.
  void StopLooseFiber() {
    const Sighting one = OldestLoose(slot_, Pulse::kComputing);
    if (one.worker != nullptr &&
        (slot_.state() != SlotState::kIdle || LooseFiberMayStarve())) {
      Stop(*one.worker, one.run);
    }
  }

  // A real-time thread that has woken waits for as long as another computes,
  // and its clock cannot tell that from a sleep.
  bool LooseFiberMayStarve() const {
    return config_.real_time && slot_.loose.count(Pulse::kAsleep) != 0;
  }

  void Stop(Worker& worker, uint64_t run) {
    if (const int cpu = Stopper::CpuToStopFrom(worker); cpu >= 0) {
      MoveTo(PlacementOn(cpu));
    }
    stopping_fiber_ = true;
    hurry_ = stopper_.Stop(worker, run);
  }

  bool streams() const { return Streams(brisk_, slot_.queues.normal.size()); }

  void UpdateWariness() {
    int64_t until = slot_.wary_until.load(kRelaxed);
    const int64_t contended_until =
        streams() ? 0 : slot_.loose_computed_at.load(kRelaxed) + kWaryTime;
    if (contended_until > std::max(until, now_)) {
      slot_.wary_until.store(contended_until, kRelaxed);
    } else if (until != 0 && until <= now_) {
      slot_.wary_until.compare_exchange_strong(until, 0, kRelaxed);
    }
    slot_.contended.store(now_ < contended_until, kRelaxed);
  }

  void SeeToWork() {
    Fence();
    const bool waited = std::exchange(had_surplus_, false);
    if (slot_.state() == SlotState::kIdle &&
        (NewWorkWaits(slot_, now_) || FindVictim(slot_) != nullptr)) {
      Dispatch(Hold::Claim(slot_));
    }
    if (slot_.queues.HasStealable() || !slot_.backlog.empty()) {
      had_surplus_ = true;
      Offer(slot_, waited);
    }
    // A busy holder of a calm slot polls by itself.
    const bool held = slot_.state() != SlotState::kIdle;
    if (slot_.sockets.load() > 0 && (slot_.wary() || !held || !progress_) &&
        slot_.followers.load() + (slot_.wary() && held ? 1 : 0) <
            FollowersWanted(slot_.wary())) {
      Summon(slot_);
    }
  }

  // Whether something would go undone without another look soon.
  bool Pressing() {
    const bool held = slot_.state() != SlotState::kIdle;
    return stopping_fiber_ || NewWorkWaits(slot_, now_) ||
           !slot_.queues.preempted.empty() ||
           (held && (slot_.unpolled() || FindVictim(slot_) != nullptr));
  }

  int64_t NextLook() {
    if (!config_.watchdog) {
      slot_.ticking.store(true);  // So nobody alerts it.
      return kNever;
    }
    const uint64_t word = slot_.word.load();
    const bool held = StateOf(word) != SlotState::kIdle;
    Pace::Look look = {
        .now = kernel::Now(),
        .due = held ? slot_.run_start.load(kRelaxed) + period_ : 0,
        .runs = static_cast<int64_t>(
            EpochOf(word) - std::exchange(paced_epoch_, EpochOf(word))),
        .pressing = Pressing(),
        .curious = slot_.loose.count(Pulse::kUnknown) != 0,
        .wary = slot_.wary() || slot_.roaming.load(kRelaxed),
        .computing = slot_.loose.count(Pulse::kComputing) != 0,
        .contended = slot_.contended.load(kRelaxed),
        .followed = slot_.followers.load(kRelaxed) > 0 &&
                    MayDisplace(config_.stops_fibers(), false, config_.slice)};
    int64_t next = pace_.Next(look);
    if (!pace_.ticking() && slot_.ticking.exchange(false)) {
      // Whoever saw us tick has not alerted us, so look at their work again.
      Fence();
      runtime.available.Add(slot_.index);
      look.pressing = Pressing();
      look.curious = slot_.loose.count(Pulse::kUnknown) != 0;
      next = pace_.Next(look);
      stopper_.Rest();
    }
    if (pace_.ticking() && !slot_.ticking.load()) slot_.ticking.store(true);
    if (next == kNever) KeepPins(false);
    // The holder must get to run between looks, however short the slice.
    return std::max(hurry_ ? 0 : next, look.now + kSpinTime);
  }

  void Sleep(int64_t until) {
    // Its pin may have been undone from outside, as by `taskset -a`.
    if (now_ - placed_at_ > kReviewPeriod) placement_ = ~0U;
    if (!stopping_fiber_) MoveTo(slot_.placement.load(kRelaxed));
    // Whoever adds a timer or begins a run after this fence wakes us, unless it
    // sees the time that we then settle on.
    slot_.watchdog_due.store(kNever);
    Fence();
    if (config_.watchdog && EpochOf(slot_.word.load()) != EpochOf(word_)) {
      until = std::min(until, now_ + kLazyPeriod);
    }
    // See EnqueueFromOutside.
    if (slot_.state() == SlotState::kIdle && slot_.queues.HasNew()) {
      until = std::min(until, now_ + kLazyPeriod);
    }
    until = std::min(until, slot_.timers.earliest());
    if (const int64_t due = slot_.NextRelease(now_); due > now_) {
      until = std::min(until, due);
    }
    slot_.watchdog_due.store(until);
    if (!SleepInPoller(until)) slot_.watchdog_permit.Wait(until);
    slot_.watchdog_due.store(0);
    if (runtime.spawner_dormant.load() &&
        runtime.spawner_dormant.exchange(false)) {
      runtime.spawner_permit.Resume();
    }
  }

  // At the thread limit there may be no worker to wait for an idle slot's
  // sockets. No worker may join the watchdog there, since an interrupt wakes
  // only one waiter; so it counts as all the followers that are allowed.
  bool SleepInPoller(int64_t until) {
    int none = 0;
    if (slot_.state() != SlotState::kIdle || !slot_.unpolled() ||
        Summon(slot_) ||
        !slot_.followers.compare_exchange_strong(none,
                                                 FollowersAllowed(true))) {
      return false;
    }
    slot_.watchdog_polls.store(true);
    Fence();  // Pairs with WakeWatchdog.
    if (!slot_.watchdog_permit.Pending()) Collector(slot_).Await(until);
    slot_.watchdog_polls.store(false);
    slot_.followers.store(0);
    if (slot_.watchdog_permit.Pending()) slot_.watchdog_permit.Wait();
    return true;
  }

  void MoveTo(uint32_t placement) {
    if (std::exchange(placement_, placement) != placement) {
      PlaceThread(0, placement);
      placed_at_ = now_;
    }
  }

  Slot& slot_;
  const Config& config_ = *runtime.config;
  const int64_t period_ = PeriodOf(config_.slice);
  Pace pace_{config_.slice};
  Stopper stopper_;
  uint32_t placement_ = 0;
  int64_t placed_at_ = 0;
  uint64_t paced_epoch_ = EpochOf(slot_.word.load());
  int64_t recheck_at_ = 0;
  uint64_t handoffs_then_ = 0;  // At the last recheck.
  uint64_t events_then_ = 0;
  uint64_t epoch_then_ = paced_epoch_;
  bool brisk_ = false;

  // Of the last look.
  int64_t now_ = 0;
  uint64_t word_ = 0;
  Pulse pulse_;  // Of a thread that has held the slot since.
  const Worker* pulse_of_ = nullptr;
  uint64_t handoffs_ = 0;
  bool progress_ = false;
  bool had_surplus_ = false;
  bool stopping_fiber_ = false;
  bool hurry_ = false;
};

void WatchdogMain(void* slot) {
  kernel::NameThisThread("baton-watchdog");
  const Config& config = *runtime.config;
  kernel::BecomePrompt(
      WatchdogsMayBeRealTime(config.slots, config.cpus.Count(), config.slice));
  kernel::SetKernelSlice(0, kShortKernelSlice);
  AdoptBlockCache();
  Watchdog(*static_cast<Slot*>(slot)).Run();
}

constinit std::array<kernel::Thread, kSlotLimit> threads;
constinit int started = 0;

}  // namespace

int StartWatchdogs(int slots) {
  for (; started < slots; ++started) {
    Slot* slot = runtime.all_slots[started];
    slot->ticking.store(false);
    slot->keeps_pins.store(runtime.config->always_pins());
    if (const int error = threads[started].Start(kernel::DefaultStackSize(),
                                                 &WatchdogMain, slot)) {
      return error;
    }
  }
  return 0;
}

int WatchdogCount() { return started; }

void StopWatchdogs() {
  // All at once, since on a busy machine each may wait long for a CPU.
  for (int i = 0; i < started; ++i) WakeWatchdog(*runtime.all_slots[i]);
  while (started > 0) threads[--started].Join();
}

}  // namespace baton::internal
