// When a holder loses its slot, and how closely a slot is watched.
//
// A slot is *calm* while its runs are short. One holder then takes work in
// batches, and the watchdog seldom looks. It is *wary* while runs overrun or
// block: idle workers then stand ready, and whichever of them the kernel gives
// a CPU to takes the slot, however young the holder's run is.

#ifndef BATON_RUNTIME_POLICY_TAKEOVER_H_
#define BATON_RUNTIME_POLICY_TAKEOVER_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/policy/params.h"

namespace baton::internal {

// The time between a wary slot's looks.
constexpr int64_t PeriodOf(int64_t slice) {
  return std::min(slice, kCalmPeriod);
}

// Whether watchdogs look seldom enough to rank above every ordinary thread on
// the machine. At that rank, 64 of them on two CPUs took 86% of the time.
constexpr bool WatchdogsMayBeRealTime(int slots, int cpus, int64_t slice) {
  return slots * kShortKernelSlice <= cpus * PeriodOf(slice);
}

// How long a run may compute while work waits. With a long queue, more threads
// only put off each other's ends: the p99 under overload was five times as
// high.
constexpr int64_t RunAllowed(int64_t slice, bool backlogged) {
  return backlogged ? std::max(slice, kCalmPeriod) : slice;
}

// Whether runs have been brief on average.
constexpr bool IsBrisk(uint64_t runs, int64_t within) {
  return static_cast<int64_t>(runs) * kBriefRun >= within;
}

// Whether a slot is getting through a long queue of brief runs. It then takes
// no notice of loose fibers, such as the one that fills the queue. Followers
// would be no quicker, and if it dropped its pin to get away from that fiber,
// its holder could end up on another slot's CPU.
constexpr bool Streams(bool brisk, int64_t queued) {
  return brisk && queued >= kFollowers;
}

// Until when a slot is wary after a long run, or zero.
constexpr int64_t WaryUntil(int64_t previous_long_run, int64_t now) {
  return now - previous_long_run < kWaryTime ? now + kWaryTime : 0;
}

// How many idle workers a slot's poller should have, and how many it may. Those
// that finish a request go back up to the second number, as does any idle
// worker beside long runners. So a slot comes to have as many as its bursts
// need.
constexpr int FollowersWanted(bool wary) { return wary ? kFollowers : 1; }
constexpr int FollowersAllowed(bool wary) { return wary ? kMostFollowers : 1; }

// Whether an idle worker may take the slot within the holder's slice, without
// asking /proc whether that sleeps. Not if the program has asked
// that a computing fiber keep its slot: by NoPreempt, by a long slice, or by a
// mode that stops fibers.
constexpr bool MayDisplace(bool stops_fibers, bool guarded, int64_t slice) {
  return !stops_fibers && !guarded && slice <= kCalmPeriod;
}

// Whether an idle worker that has a CPU should take the slot from its holder.
struct Rivalry {
  bool wary = false;
  bool overran = false;
  bool holder_is_high = false;
  bool work_waits = false;
  bool high_work_waits = false;
};
constexpr bool WorthDisplacing(const Rivalry& slot) {
  if (slot.overran) return slot.work_waits;
  if (slot.holder_is_high) return slot.wary && slot.high_work_waits;
  return slot.high_work_waits || (slot.wary && slot.work_waits);
}

// Whether a run that lost its slot at this age has shown no sign of being long.
constexpr bool LostYoung(int64_t age, int64_t slice) {
  return 2 * age < PeriodOf(slice);
}

// Whether a loose fiber counts as long while it only waits for a CPU. Near
// saturation many short runs do that, and to withhold their kind would lengthen
// the queue, and so make more of them wait. Past it, each would cost a thread.
constexpr bool WaitingCountsAsLong(bool lost_young, bool backlogged) {
  return !lost_young || backlogged;
}

// How long a busy holder may leave its sockets unpolled. A high request must
// not wait there behind a batch of others.
constexpr int64_t PollInterval(int64_t slice, bool high_in_use) {
  return high_in_use ? std::min(slice, kBriefRun) : PeriodOf(slice);
}

// Whether a slot's workers should go unpinned for now. A pin makes a handoff
// cheap. But while fibers are loose, the kernel does better to wake a worker on
// whichever CPU is free.
constexpr bool ShouldRoam(bool lately_loose, uint64_t handoffs,
                          int64_t within) {
  return lately_loose && static_cast<int64_t>(handoffs) * kSpinTime < within;
}

// Whether a fiber stays pinned once it has woken on its slot's CPU. Libraries
// see a pin, and their threads inherit it. To drop it and restore it takes two
// system calls, which counts only while handoffs or spawns are frequent.
constexpr bool KeepsPin(uint64_t handoffs_and_spawns, int64_t within) {
  return static_cast<int64_t>(handoffs_and_spawns) * kCalmPeriod > 8 * within;
}

// What the watchdog knows of a run that is older than a period.
struct Overrun {
  bool asleep = false;   // In the kernel.
  bool wanted = false;   // Its slice is over, and other work is ready.
  bool guarded = false;  // By NoPreempt.
  bool deaf = false;     // It has ignored two signals, or never woken.
  // Under a real-time policy, it has not had the CPU. A loose fiber may keep it
  // off, and must stop first.
  bool shut_out = false;
};

enum class Verdict { kLeave, kAskToStop, kRetake };

constexpr Verdict Judge(const Overrun& run, bool stops_fibers) {
  if (run.asleep) return Verdict::kRetake;
  if (!run.wanted) return Verdict::kLeave;
  if (run.deaf || !(run.guarded || stops_fibers)) return Verdict::kRetake;
  return run.shut_out ? Verdict::kLeave : Verdict::kAskToStop;
}

// The kernel slice of a loose fiber that has used `length` of CPU time: the
// longer it has run, the more readily it gives way.
constexpr int64_t KernelSliceAfter(int64_t length) {
  int64_t slice = kLongKernelSlice;
  while (slice / 16 > std::max(length, kShortKernelSlice)) slice /= 4;
  return slice;
}

// When the watchdog looks next. Any wake-up makes the kernel choose again,
// which helps a short run that it has passed over, and harms one that it had
// chosen. So the watchdog *ticks* only while work waits or keeps coming.
class Pace {
 public:
  struct Look {
    int64_t now = 0;
    int64_t due = 0;  // When the run becomes an overrun; zero if there is none.
    int64_t runs = 0;       // That have begun since the last look.
    bool pressing = false;  // Work would be left waiting without another look.
    bool curious = false;   // A loose fiber has yet to be judged.
    bool wary = false;
    bool computing = false;  // A loose fiber counts as that, and may yet sleep.
    bool contended = false;  // A loose fiber has lately been seen computing.
    bool followed = false;   // The next request's follower can take the slot.
  };

  explicit Pace(int64_t slice) : period_(PeriodOf(slice)) {}

  bool ticking() const { return ticking_; }
  // Somebody has work waiting.
  void Alerted() { ticking_ = alerted_ = true; }

  // INT64_MAX: not until a run begins.
  int64_t Next(const Look& look) {
    const bool alerted = std::exchange(alerted_, false);
    const int64_t elapsed = look.now - std::exchange(looked_at_, look.now);
    if (look.runs != 0 || alerted) active_at_ = look.now;
    ticking_ = look.pressing || look.curious ||
               (ticking_ && look.now - active_at_ < kCalmPeriod);
    if (!ticking_) {
      const bool quiet =
          look.due == 0 && look.runs == 0 && !look.wary && !look.computing;
      return quiet ? INT64_MAX : look.now + kLazyPeriod;
    }
    // Requests that come as often as looks give the kernel its chances for
    // free. Ticking as well cost 5% more CPU time, for the same tail.
    if (look.contended && look.followed && look.runs * period_ >= elapsed) {
      return look.now + 2 * kCalmPeriod;
    }
    if (look.pressing && (look.wary || alerted || look.runs == 0)) {
      return look.due > look.now ? look.due : look.now + period_;
    }
    return look.now + (look.contended ? kCalmPeriod / 2 : kCalmPeriod);
  }

 private:
  const int64_t period_;
  int64_t looked_at_ = 0;
  int64_t active_at_ = 0;
  bool ticking_ = false;
  bool alerted_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_TAKEOVER_H_
