// When a holder loses its slot, and how closely a slot is watched.
//
// A slot is *calm* while its runs are short. One holder then takes work in
// batches, and the watchdog seldom looks. It is *wary* while runs overrun or
// block: idle workers then stand ready, and whichever of them the kernel gives
// the CPU to takes the slot.

#ifndef BATON_RUNTIME_POLICY_TAKEOVER_H_
#define BATON_RUNTIME_POLICY_TAKEOVER_H_

#include <algorithm>
#include <cstdint>

#include "runtime/policy/params.h"

namespace baton::internal {

// The time between a wary slot's looks.
constexpr int64_t PeriodOf(int64_t slice) {
  return std::min(slice, kCalmPeriod);
}

// Until when a slot is wary after a long run, or zero.
constexpr int64_t WaryUntil(int64_t previous_long_run, int64_t now) {
  return now - previous_long_run < kWaryTime ? now + kWaryTime : 0;
}

// How many idle workers should wait in a slot's poller.
constexpr int FollowersWanted(bool wary) { return wary ? kFollowers : 1; }

// Whether an idle worker may take the slot from a holder that is merely off its
// CPU, without asking /proc whether it sleeps. Not if the program has asked
// that a computing fiber keep its slot: by NoPreempt, by a long slice, or by a
// mode that stops fibers.
constexpr bool MayDisplace(bool stops_fibers, bool guarded, int64_t slice) {
  return !stops_fibers && !guarded && slice <= kCalmPeriod;
}

// What the watchdog knows of a run that is older than a period.
struct Overrun {
  bool asleep = false;   // In the kernel.
  bool wanted = false;   // Its slice is over, and other work is ready.
  bool guarded = false;  // By NoPreempt.
  bool deaf = false;     // It has ignored two signals, or never woken.
};

enum class Verdict { kLeave, kAskToStop, kRetake };

constexpr Verdict Judge(const Overrun& run, bool stops_fibers) {
  if (run.asleep) return Verdict::kRetake;
  if (!run.wanted) return Verdict::kLeave;
  return (run.guarded || stops_fibers) && !run.deaf ? Verdict::kAskToStop
                                                    : Verdict::kRetake;
}

// The kernel slice of a loose fiber that has been computing for `length`: the
// longer it has run, the more readily it gives way.
constexpr int64_t KernelSliceAfter(int64_t length) {
  int64_t slice = kLongKernelSlice;
  while (slice / 4 > std::max(length, kShortKernelSlice) * 4) slice /= 4;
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
    bool progress = false;  // A run has begun since the last look.
    bool pressing = false;  // Something will go undone without another look.
    bool wary = false;
  };

  explicit Pace(int64_t slice) : period_(PeriodOf(slice)) {}

  bool ticking() const { return ticking_; }
  // Somebody has work waiting.
  void Alerted() { ticking_ = alerted_ = true; }

  // INT64_MAX: not until a run begins.
  int64_t Next(const Look& look) {
    const bool first = alerted_;
    alerted_ = false;
    if (look.progress || first) progress_at_ = look.now;
    ticking_ =
        look.pressing || (ticking_ && look.now - progress_at_ < kCalmPeriod);
    if (!ticking_) {
      const bool quiet = look.due == 0 && !look.progress && !look.wary;
      return quiet ? INT64_MAX : look.now + kLazyPeriod;
    }
    const bool keen = look.wary || (look.pressing && (first || !look.progress));
    if (!keen) return look.now + kCalmPeriod;
    // A thread that has just run is not eligible to preempt until others have
    // had as much, so another look at once would be passed over.
    return look.pressing && look.due > look.now
               ? std::max(look.due, look.now + period_ / 4)
               : look.now + period_;
  }

 private:
  const int64_t period_;
  int64_t progress_at_ = 0;
  bool ticking_ = false;
  bool alerted_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_TAKEOVER_H_
