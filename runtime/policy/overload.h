// When a queue should shed work. Times are in nanoseconds.
//
// Work is *late* if it waits longer than the queue's target. A burst makes work
// late too, but then drains. So, as in CoDel, a queue is overloaded only once
// it has held late work for a whole *interval*.
//
// CoDel then drops a packet now and then, and senders slow down. Clients do
// not, so here all late work is refused, and that goes on until none has been
// late for an interval. Ending it with the first timely start would let the
// queue grow for another interval, again and again.

#ifndef BATON_RUNTIME_POLICY_OVERLOAD_H_
#define BATON_RUNTIME_POLICY_OVERLOAD_H_

#include <algorithm>
#include <cstdint>

#include "runtime/policy/params.h"

namespace baton::internal {

// A longer target counts as this one, a day, so that nothing overflows.
inline constexpr int64_t kLongestTarget = int64_t{86'400} * 1'000'000'000;

// What the two rules below share.
class Lateness {
 public:
  explicit Lateness(int64_t target) : target_(target) {}

  int64_t target() const { return target_; }
  int64_t interval() const { return kBurstTargets * target_; }

  void NoteTimely() { since_ = kNotLate; }

  // Work has been late since it was `due`. If the queue was shedding then, it
  // goes on, and this returns true. Asking whether it is shedding `now` would
  // let that lapse while the process is paused.
  bool KeepShedding(int64_t due, int64_t now) {
    if (due >= shed_until_) return false;
    shed_until_ = now + interval();
    return true;
  }

  // The same, but shedding may also begin. The queue has stood from `since` at
  // least, and is expected to for `ahead` more.
  bool NoteLate(int64_t due, int64_t since, int64_t now, int64_t ahead) {
    since_ = std::min(since_, since);
    if (KeepShedding(due, now)) return true;
    // A forecast is trusted only once it rests on a quarter of the interval.
    const int64_t stood = now - since_;
    if (stood + std::min(ahead, 3 * stood) < interval()) return false;
    shed_until_ = now + interval();
    return true;
  }

 private:
  static constexpr int64_t kNotLate = INT64_MAX;

  int64_t target_;
  int64_t since_ = kNotLate;
  int64_t shed_until_ = INT64_MIN;
};

// Judges work as it starts, by how long it has waited.
class ExitRule {
 public:
  explicit ExitRule(int64_t target = kLongestTarget) : lateness_(target) {}

  bool Refuses(int64_t arrival, int64_t now) {
    const int64_t due = arrival + lateness_.target();
    const bool late = now > due;
    // If it came after the last start, the queue may have emptied in between.
    if (!late || arrival > last_start_) lateness_.NoteTimely();
    last_start_ = now;
    if (!late) last_timely_start_ = now;
    // Work does not always start in order. If this was late already at a timely
    // start, that one only overtook it, and the queue has stood all along.
    const int64_t since = due < last_timely_start_ ? due : now;
    return late && lateness_.NoteLate(due, since, now, /*ahead=*/0);
  }

 private:
  Lateness lateness_;
  int64_t last_start_ = 0;
  int64_t last_timely_start_ = 0;
};

// Judges work as it arrives, by how long it would wait: the queue's length
// times the recent time between starts. The wait of the oldest work would not
// do, since at five times the load it shows a fifth of the newest's.
class EntryRule {
 public:
  explicit EntryRule(int64_t target) : lateness_(target) {}

  bool Refuses(int64_t now) {
    const int64_t wait = ExpectedWait(now);
    if (wait <= lateness_.target()) {
      lateness_.NoteTimely();
      return false;
    }
    // A queue that has stopped has been late since a target after it did.
    const int64_t due = std::min(moved_at_ + lateness_.target(), now);
    return lateness_.NoteLate(due, /*since=*/due, now, /*ahead=*/wait);
  }

  void NoteQueued(int64_t now) {
    if (queued_++ == 0) moved_at_ = now;
  }

  void NoteStarted(int64_t now) {
    const int64_t due = moved_at_ + lateness_.target();
    if (due < now) lateness_.KeepShedding(due, now);
    --queued_;
    busy_ += static_cast<double>(now - moved_at_);
    starts_ += 1;
    moved_at_ = now;
    // The rate is that of about the last interval in which work was queued.
    if (const double age = busy_ / static_cast<double>(lateness_.interval());
        age > 1) {
      busy_ /= age;
      starts_ /= age;
    }
    Refuses(now);  // The queue may stand while nothing arrives.
  }

  int64_t ExpectedWait(int64_t now) const {
    if (queued_ == 0) return 0;
    const double to_drain =
        starts_ > 0 ? static_cast<double>(queued_) * busy_ / starts_ : 0;
    return std::max(now - moved_at_, static_cast<int64_t>(std::min<double>(
                                         to_drain, 2 * kLongestTarget)));
  }

 private:
  Lateness lateness_;
  int64_t queued_ = 0;
  int64_t moved_at_ = 0;  // The last start, or arrival at an empty queue.
  double busy_ = 0;       // Time with work queued,
  double starts_ = 0;     // and how much started in it.
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_OVERLOAD_H_
