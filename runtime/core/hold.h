// The right to choose what a slot runs. The slot is kScheduling for as long as
// its Hold lives, so nobody can take it. Both ways of giving it up announce
// whatever was queued meanwhile, and there is no third.
//
// Code that has a Hold may run inside the SIGURG handler, on top of a fiber
// that has any lock at all. So it never allocates, logs or creates a thread,
// and takes only locks that are never held around code that does.

#ifndef BATON_RUNTIME_CORE_HOLD_H_
#define BATON_RUNTIME_CORE_HOLD_H_

#include <cstdint>
#include <utility>

#include "kernel_shim/clock.h"
#include "runtime/base/check.h"
#include "runtime/core/slot.h"
#include "runtime/core/worker.h"

namespace baton::internal {

class [[nodiscard]] Hold {
 public:
  Hold() = default;
  Hold(Hold&& other) noexcept { *this = std::move(other); }
  Hold& operator=(Hold&& other) noexcept {
    BATON_CHECK(slot_ == nullptr);
    slot_ = std::exchange(other.slot_, nullptr);
    now_ = other.now_;
    was_woken_ = other.was_woken_;
    return *this;
  }
  ~Hold() { BATON_CHECK(slot_ == nullptr); }

  // Each of these three returns an empty Hold if it loses the race.

  // For an idle slot.
  static Hold Claim(Slot& slot);
  // For the holder, whose run is `run`.
  static Hold Enter(Slot& slot, uint64_t run);
  // Takes the slot from `run`, whose fiber becomes loose. `pulse` is its.
  static Hold Retake(Slot& slot, uint64_t run, const Pulse& pulse);

  // For a slot that no thread is using.
  static void Reset(Slot& slot, int64_t slice) {
    slot.holder_state_ = {.order = Order(slice)};
  }

  explicit operator bool() const { return slot_ != nullptr; }
  Slot& slot() const { return *slot_; }
  HolderState* operator->() const { return &slot_->holder_state_; }

  // When the clock was last read.
  int64_t now() const { return now_; }
  void ReadClock() { now_ = kernel::Now(); }

  // Others may have left their work to this slot, as it was woken or spun.
  void MarkWoken() { was_woken_ = true; }

  // Begins a run of `worker`'s fiber. The slot can be retaken from now on, even
  // if that thread never runs.
  void Begin(Worker& worker, bool on_spare_time) &&;

  // Begins a run that is loose from the start, and keeps the slot.
  void BeginLoose(Worker& worker);

  // Leaves the slot idle. If work has turned up, claims and returns it again.
  Hold Release() &&;

 private:
  explicit Hold(Slot& slot) : slot_(&slot), now_(kernel::Now()) {}

  uint64_t NextRun(Slot& slot, Worker& worker, FiberState state) const;

  Slot* slot_ = nullptr;
  int64_t now_ = 0;
  bool was_woken_ = false;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_HOLD_H_
