// A slot's watchdog, after runtime/watch/watchdog.cc and sched/loose.cc.

#include <algorithm>
#include <utility>

#include "runtime/policy/params.h"
#include "tests/sim/costs.h"
#include "tests/sim/scheduler.h"

namespace baton::sim {

void Scheduler::Alert(Slot& slot) {
  if (!std::exchange(slot.ticking, true)) WakeWatchdogBy(slot, now());
}

// `watchdog_due` is zero from its waking to its next sleep.
void Scheduler::WakeWatchdogBy(Slot& slot, int64_t time) {
  if (time >= slot.watchdog_due) return;
  slot.watchdog_due = time;
  kernel_.At(time, [this, &slot, time] {
    if (slot.watchdog_due != time) return;
    slot.watchdog_due = 0;
    kernel_.Run(slot.watchdog, kLookCost, [this, &slot] { Look(slot); });
  });
}

void Scheduler::Look(Slot& slot) {
  if (slot.ticking && !slot.pace.ticking()) slot.pace.Alerted();
  slot.sentinel_failed = false;
  const bool progress = slot.epoch != slot.epoch_seen;
  if (!slot.HasStealable() || uses_high_) Poll(slot, kPeriod / 2);
  RoundOfLoose(slot);
  const int64_t contended_until =
      internal::Streams(slot.brisk, std::ssize(slot.normal.ring) +
                                        std::ssize(slot.normal.woken))
          ? 0
          : slot.contended_until;
  slot.wary_until = std::max(slot.wary_until, contended_until);
  if (slot.wary_until <= now()) slot.wary_until = 0;
  slot.contended = now() < contended_until;
  if (slot.run != nullptr) Watch(slot, *slot.run);
  SeeToWork(slot, progress);
  Sleep(slot);
}

void Scheduler::RoundOfLoose(Slot& slot) {
  const bool recheck = now() >= slot.next_recheck;
  if (recheck) {
    slot.brisk = internal::IsBrisk(
        slot.epoch - std::exchange(slot.epoch_at_recheck, slot.epoch),
        now() - slot.next_recheck + internal::kCalmPeriod);
    slot.next_recheck = now() + internal::kCalmPeriod;
  }
  int computing_left = recheck ? 1 : 0;
  int asleep_left = recheck ? internal::kFollowers : 0;
  const bool many = std::ranges::count_if(slot.loose, &Fiber::computing_since) >
                    internal::kFreelyOpen;
  std::ranges::stable_sort(slot.loose, {}, &Fiber::pulse_at);
  for (Fiber* fiber : slot.loose) {
    const bool computed = fiber->computing_since != 0;
    if (3 * (now() - fiber->pulse_at) < kPeriod) break;
    if (fiber->seen && (computed ? computing_left : asleep_left)-- <= 0) {
      continue;
    }
    const bool ran = TakePulse(*fiber);
    const bool others_wait = !slot.normal.ring.empty() || slot.HasBacklog();
    const bool doubted =
        !fiber->arrived ||
        (others_wait &&
         internal::WaitingCountsAsLong(fiber->lost_young, slot.backlogged()));
    const bool exact = fiber->seen ? many && computed : !ran && doubted;
    Record(*fiber, exact ? fiber->worker->runnable : ran);
  }
}

void Scheduler::Watch(Slot& slot, Fiber& fiber) {
  const int64_t age = now() - fiber.run_start;
  if (age + kPeriod / 4 >= kPeriod) {
    NoteLongRun(fiber);
  } else if (!slot.Outranked()) {
    return;
  }
  const internal::Overrun overrun = {
      .asleep = age >= internal::kLazyPeriod / 2 && !fiber.worker->runnable,
      .wanted = NewWorkWaits(slot) || FindVictim(slot) != nullptr};
  if (internal::Judge(overrun, false) != internal::Verdict::kRetake) return;
  Retake(slot);
  if (TakePulse(fiber)) Record(fiber, true);
  Dispatch(slot);
}

void Scheduler::SeeToWork(Slot& slot, bool progress) {
  if (!slot.held && (NewWorkWaits(slot) || FindVictim(slot) != nullptr)) {
    Dispatch(slot);
  }
  const bool waited =
      std::exchange(slot.had_surplus, slot.HasStealable() || slot.HasBacklog());
  if (slot.had_surplus) Offer(slot, waited);
  if (slot.has_sockets && (slot.wary() || !slot.held || !progress) &&
      slot.followers + (slot.wary() && slot.held ? 1 : 0) <
          internal::FollowersWanted(slot.wary())) {
    Summon(slot);
  }
}

void Scheduler::Sleep(Slot& slot) {
  int64_t until = slot.pace.Next(
      {.now = now(),
       .due = slot.run != nullptr ? slot.run->run_start + kPeriod : 0,
       .runs = slot.epoch - std::exchange(slot.epoch_seen, slot.epoch),
       .pressing =
           NewWorkWaits(slot) ||
           (slot.held && (slot.unpolled() || FindVictim(slot) != nullptr)),
       .curious = !std::ranges::all_of(slot.loose, &Fiber::seen),
       .wary = slot.wary(),
       .computing = std::ranges::any_of(slot.loose, &Fiber::computing_since),
       .contended = slot.contended,
       .followed = slot.followers > 0});
  until = std::max(until, now() + internal::kSpinTime);
  slot.ticking = slot.pace.ticking();
  slot.available |= !slot.ticking;
  if (NextRelease(slot) > now()) until = std::min(until, NextRelease(slot));
  slot.watchdog_due = INT64_MAX;
  WakeWatchdogBy(slot, until);
}

void Scheduler::Retake(Slot& slot) {
  slot.run->lost_young =
      internal::LostYoung(now() - slot.run->run_start, kPeriod);
  AddLoose(*std::exchange(slot.run, nullptr));
}

void Scheduler::AddLoose(Fiber& fiber) {
  fiber.slot->loose.push_back(&fiber);
  fiber.first_pulse = kernel_.CpuTime(*fiber.worker);
}

// Whether its CPU clock makes it seem to compute, as in core/pulse.h.
bool Scheduler::TakePulse(Fiber& fiber) {
  const int64_t cpu_time = kernel_.CpuTime(*fiber.worker);
  const int64_t ran = cpu_time - std::exchange(fiber.pulse, cpu_time);
  const int64_t elapsed = now() - std::exchange(fiber.pulse_at, now());
  return 4 * ran > std::min(elapsed, internal::kCalmPeriod);
}

void Scheduler::Record(Fiber& fiber, bool computes) {
  Worker& worker = *fiber.worker;
  if (!fiber.seen && !computes) fiber.slot->loose_slept_at = now();
  fiber.seen = true;
  worker.pinned = false;
  int64_t slice = internal::kShortKernelSlice;
  if (computes) {
    if (fiber.computing_since == 0) fiber.computing_since = now();
    if (fiber.pulse - fiber.first_pulse >= kPeriod) {
      fiber.slot->contended_until = now() + internal::kWaryTime;
    }
    if (fiber.lane == Admission::kNoLane) {
      fiber.lane = fiber.slot->admission.Opened(fiber.kind, now());
    }
    slice = internal::KernelSliceAfter(now() - fiber.computing_since);
  } else {
    StopCountingAsLong(fiber, 0);
  }
  if (!fiber.is(kBackground)) worker.slice = slice;
}

void Scheduler::NoteLongRun(Fiber& fiber) {
  Slot& slot = *fiber.slot;
  if (std::exchange(fiber.noted, true)) return;
  const int64_t previous = std::exchange(slot.last_long_run_at, now());
  slot.wary_until =
      std::max(slot.wary_until, internal::WaryUntil(previous, now()));
}

void Scheduler::StopCountingAsLong(Fiber& fiber, int64_t ended_at) {
  fiber.computing_since = 0;
  const int lane = std::exchange(fiber.lane, Admission::kNoLane);
  if (lane == Admission::kNoLane) return;
  fiber.slot->admission.Closed(lane, ended_at);
  if (fiber.slot->HasBacklog()) Alert(*fiber.slot);
}

}  // namespace baton::sim
