#include "runtime/policy/order.h"

#include <utility>

#include "runtime/policy/admission.h"
#include "runtime/policy/params.h"

namespace baton::internal {

Source Order::Next(const Choices& choices, int64_t now) {
  chain_start_ = now;
  const bool classes = choices.high.any() || choices.background;
  if ((std::exchange(saw_classes_, classes) || classes) &&
      ChooseClass(choices, now)) {
    return Source::kBackground;
  }

  // Their wait begins anew only when the rest of their class can run, or they
  // would be due at each of its turns.
  const bool rest_waits = high_ && choices.normal.any();
  if ((!rest_waits && std::exchange(preempted_ran_, false)) ||
      !choices.preempted) {
    preempted_since_ = now;
  } else if (!high_ && now - preempted_since_ >= kShare * slice_) {
    preempted_ran_ = true;
    return Source::kPreempted;
  }

  Turns& turns = turns_[high_];
  const Source source =
      turns.Next(high_ ? choices.high : choices.normal, slice_, now);
  chain_start_ = turns.start;
  return source;
}

[[gnu::noinline]] bool Order::ChooseClass(const Choices& choices, int64_t now) {
  const bool high = choices.high.any();
  const bool normal = choices.normal.any() || choices.preempted;
  const bool outranked = choices.background && (high || normal);
  if (background_share_.Due(outranked, slice_, now) ||
      (choices.background && !outranked)) {
    return true;
  }
  high_ = !normal_share_.Due(high && normal, slice_, now) && high;
  return false;
}

bool Order::Share::Due(bool kept_waiting, int64_t slice, int64_t now) {
  if (!kept_waiting) {
    *this = {};
  } else if (turn_start == INT64_MAX || (begun && now - turn_start >= slice)) {
    *this = {.turn_start = now + kLeastShare * slice};
  } else if (!begun && now >= turn_start) {
    *this = {.turn_start = now, .begun = true};
  }
  return begun;
}

Source Order::Turns::Next(const ClassChoices& choices, int64_t slice,
                          int64_t now) {
  const bool is_over = now - start >= slice;
  const bool was_queues_turn = queues_turn;
  queues_turn = choices.joins != 0 && choices.queues != 0 &&
                queues_turn != is_over && !Deepened(choices);
  if (queues_turn != was_queues_turn || is_over || choices.joins == 0) {
    start = now;
  }
  depth = choices.joins;
  if (choices.joins == 0) oldest_join_at = now;

  if (choices.joins != 0 && !queues_turn) {
    // A branch that never ends must not starve those below it on the stack.
    if (now - oldest_join_at < BranchPause(choices.joins, slice)) {
      return Source::kNewestJoin;
    }
    oldest_join_at = now;
    return Source::kOldestJoin;
  }
  if (choices.queues == 0) return Source::kNone;
  do {
    last_queue = (last_queue + 1) % ClassChoices::kQueues;
  } while ((choices.queues >> last_queue & 1) == 0);
  return static_cast<Source>(last_queue);
}

}  // namespace baton::internal
