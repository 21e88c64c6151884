#include "runtime/policy/order.h"

#include <utility>

#include "runtime/policy/admission.h"
#include "runtime/policy/params.h"

namespace baton::internal {

Source Order::Next(const Choices& choices, int64_t now) {
  if (std::exchange(preempted_ran_, false) || !choices.preempted) {
    preempted_since_ = now;
  } else if (now - preempted_since_ >= kPreemptedShare * slice_) {
    preempted_ran_ = true;
    chain_start_ = now;
    return Source::kPreempted;
  }

  const bool turn_is_over = now - turn_start_ >= slice_;
  const bool queues_turn = choices.joins != 0 && choices.queues != 0 &&
                           queues_turn_ != turn_is_over &&
                           !Deepened(choices.joins);
  if (queues_turn != queues_turn_ || turn_is_over || choices.joins == 0) {
    turn_start_ = now;
  }
  queues_turn_ = queues_turn;
  depth_ = choices.joins;
  chain_start_ = turn_start_;
  if (choices.joins == 0) oldest_join_at_ = now;
  return choices.joins == 0 || queues_turn ? NextQueue(choices.queues)
                                           : NextJoin(choices.joins, now);
}

Source Order::NextQueue(unsigned queues) {
  if (queues == 0) return Source::kNone;
  do {
    last_queue_ = (last_queue_ + 1) % Choices::kQueues;
  } while ((queues >> last_queue_ & 1) == 0);
  return static_cast<Source>(last_queue_);
}

// A branch that never ends must not starve those below it on the stack.
Source Order::NextJoin(int joins, int64_t now) {
  if (now - oldest_join_at_ < BranchPause(joins, slice_)) {
    return Source::kNewestJoin;
  }
  oldest_join_at_ = now;
  return Source::kOldestJoin;
}

}  // namespace baton::internal
