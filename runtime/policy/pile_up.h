// How many fibers of one kind a slot lets pile up on locks.
//
// A fiber that waits for a lock frees its slot, which starts the next job,
// which waits too. Each has a thread, and none makes the lock any faster. So
// once a few wait behind others, a job of their kind starts only when one
// leaves. The pile may be larger for a kind whose jobs mostly do not join it.
//
// That cannot be a firm limit. The waiters may be long-lived, or the holder may
// be waiting for a job that is withheld. So if none has started for about as
// long as a wait takes, the present pile is *excused*, and may grow by a step.

#ifndef BATON_RUNTIME_POLICY_PILE_UP_H_
#define BATON_RUNTIME_POLICY_PILE_UP_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/policy/params.h"

namespace baton::internal {

class PileUp {
 public:
  // The pile's size if every job joins it, and if hardly any does.
  static constexpr int kSmallest = 4 * kFreelyOpen;
  static constexpr int kLargest = 32 * kSmallest;
  // Well above the time for which the kernel keeps a holder off its CPU.
  static constexpr int64_t kShortestStall = kStall / 16;

  bool empty() const { return size_ == 0; }

  void Joined(int64_t now) {
    if (size_++ == 0) moved_at_ = now;
    gap_ += (std::exchange(started_, 0) - gap_) / 4;
  }

  void Left(int64_t waited) {
    excused_ = std::min(excused_, --size_);
    patience_ = std::clamp(waited, kShortestStall, kStall);
  }

  // When the next job may start.
  int64_t OpensAt() const { return full() ? moved_at_ + patience_ : 0; }

  void Started(int64_t now) {
    if (full()) excused_ = size_;
    started_ = std::min(started_ + 1, kLargest / kSmallest);
    moved_at_ = now;
  }

  // That job has found no thread. Counting it would let the pile grow, and so
  // leave still more jobs without one.
  void NotStarted() { started_ = std::max(started_ - 1, 0); }

 private:
  bool full() const {
    return size_ - excused_ >=
           std::max(kSmallest * std::max(gap_, 1.0), excused_ / 4.0);
  }

  int size_ = 0;
  int excused_ = 0;
  int started_ = 0;  // Jobs since one last joined,
  double gap_ = 0;   // and a moving average of that.
  int64_t moved_at_ = 0;
  int64_t patience_ = kShortestStall;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_PILE_UP_H_
