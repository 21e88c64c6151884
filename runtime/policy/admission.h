// How much long work a slot has open at once.
//
// Nobody knows that a job is long until it has overrun, and by then it has a
// thread and its memory. So a slot judges a job by others of its *kind*, which
// is the type of its callable. After one has proved long, the rest of its kind
// are *withheld* for a pause, which grows steeply with the number still open.
// That number settles where the pause equals one fiber's length. Other kinds
// pass meanwhile, and the pause is short for a kind whose jobs mostly are.
//
// It is a pause and not a limit, because the open fibers may be endless, or
// waiting for those that are withheld.
//
// A kind is also withheld while its fibers pile up on locks; see pile_up.h.
//
// A background fiber holds no slot, so nothing else keeps the next one from
// starting at once. That waits until no such run is fresh, or until none has
// begun for as long as it takes to judge one.

#ifndef BATON_RUNTIME_POLICY_ADMISSION_H_
#define BATON_RUNTIME_POLICY_ADMISSION_H_

#include <array>
#include <cstdint>

#include "runtime/policy/params.h"
#include "runtime/policy/pile_up.h"

namespace baton::internal {

using Kind = uintptr_t;

// How long a slot with `joins` open branches waits before it opens another.
constexpr int64_t BranchPause(int joins, int64_t slice) {
  int64_t pause = 0;
  return __builtin_mul_overflow(int64_t{joins} * joins, slice, &pause)
             ? INT64_MAX / 2
             : pause;
}

// Each kind that has long work open has a *lane*. Kinds beyond the last lane
// are not held back.
class Admission {
 public:
  static constexpr int kLanes = 4;
  static constexpr int kNoLane = -1;

  explicit Admission(int64_t slice = 0) : slice_(slice) {}

  // A fiber has proved long. Returns the lane to pass to Closed when it ends,
  // or waits, in which case `ended_at` is zero.
  int Opened(Kind kind, int64_t now);
  void Closed(int lane, int64_t ended_at);
  // Before that, if it has turned out only to have waited for a CPU.
  void Mistaken(int lane);
  // A job that started ahead of waiting joins has added to them.
  void Branched(Kind kind, int64_t now);
  // A fiber waits behind others for a lock. Returns the lane for Unpiled.
  int Piled(Kind kind, int64_t now);
  void Unpiled(int lane, int64_t waited) { lanes_[lane].pile.Left(waited); }

  // A job has reached the front of its queue. Returns the lane at whose back it
  // must wait, or kNoLane if it may start.
  int Withhold(Kind kind, int joins, int64_t now, bool background = false);
  // The lane whose first job may start, or kNoLane. That job has then left it.
  int Release(int joins, int64_t now);
  // A job that was let through has found no thread, and will ask again.
  void NotStarted(Kind kind);
  // For a thief: the first job of `lane` has left it.
  void Stolen(int lane) { --lanes_[lane].withheld; }

  void BackgroundStarted(int64_t now) { background_started_at_ = now; }
  void BackgroundRunBegan(int64_t now);
  void NoBackgroundRunIsFresh() { background_due_ = 0; }
  int64_t background_due() const { return background_due_; }
  // From then on, the next goes even before those that have started.
  int64_t background_overdue() const {
    return background_started_at_ + kStall / kLeastShare;
  }

  bool Admits(Kind kind, int joins, int64_t now) const;
  // When Release will next succeed; INT64_MAX if nothing is withheld.
  int64_t NextRelease(int joins, int64_t now) const;
  // Whether every job may start, whatever its kind.
  bool Unused(int joins) const;

 private:
  struct Lane {
    bool InUse(int joins) const {
      return open != 0 || withheld != 0 || (branched && joins != 0) ||
             !pile.empty();
    }

    Kind kind = 0;
    int open = 0;
    int64_t withheld = 0;
    bool branched = false;
    bool background = false;
    int64_t opened_at = 0;
    int64_t ended_at = 0;
    double started = 0;  // Since one last proved long,
    double gap = 0;      // and a moving average of that.
    PileUp pile = {};
  };

  int Find(Kind kind) const;
  int FindOrAdd(Kind kind, int64_t now);
  int64_t OpensAt(const Lane& lane, int joins, int64_t now) const;

  int64_t slice_;
  std::array<Lane, kLanes> lanes_{};
  int last_released_ = 0;
  int64_t background_due_ = 0;
  int64_t background_started_at_ = 0;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_ADMISSION_H_
