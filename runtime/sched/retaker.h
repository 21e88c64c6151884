// The watchdog's means of taking a slot from its holder, who then goes on as an
// ordinary thread.

#ifndef BATON_RUNTIME_SCHED_RETAKER_H_
#define BATON_RUNTIME_SCHED_RETAKER_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// Only the slot's watchdog calls it.
class Retaker {
 public:
  enum class Cause { kIgnoredSignals, kSeenBlocked, kSentinel };

  explicit Retaker(Slot& slot) : slot_(slot) {}

  // True if the slot's word was still `word`. The caller then holds the slot.
  bool Retake(uint64_t word, Worker& holder, Cause cause, int64_t now);

  // Retake leaves this for later, so that the next fiber need not wait for it.
  void UnpinLoose();

  // The holder was seen computing.
  void EndStreak() { in_a_row_ = 0; }

 private:
  void StartLoose(int count);

  Slot& slot_;
  std::array<Worker*, 8> loose_{};  // Retaken, and still pinned.
  size_t loose_count_ = 0;
  uint64_t retaken_epoch_ = 0;
  int in_a_row_ = 0;  // Retakes from blocked holders.
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_RETAKER_H_
