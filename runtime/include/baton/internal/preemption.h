// The part of a thread's scheduling state that inline code reads.

#ifndef BATON_INTERNAL_PREEMPTION_H_
#define BATON_INTERNAL_PREEMPTION_H_

#include <atomic>

#include "baton/internal/export.h"

namespace baton::internal {

struct PreemptionState {
  // While above zero, SIGURG leaves this thread alone. Only the thread itself
  // and its signal handler touch it.
  std::atomic<int> holds;
  // Raised by the watchdog when this thread should visit the scheduler. Never
  // null.
  const std::atomic<bool>* attention;
  // How many of `holds` are the program's own, by NoPreempt. While there is
  // one, the thread keeps its slot unless it sleeps.
  std::atomic<int> guards;
};

BATON_API extern BATON_THREAD_LOCAL PreemptionState preemption_state;

// Yields, or queues for a slot, if that is why attention was raised.
BATON_API void Attend() noexcept;

inline void AttendIfAsked() noexcept {
  if (preemption_state.attention->load(std::memory_order_relaxed))
      [[unlikely]] {
    Attend();
  }
}

inline void AddHolds(int delta) noexcept {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  preemption_state.holds.store(
      preemption_state.holds.load(std::memory_order_relaxed) + delta,
      std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

inline void AddGuards(int delta) noexcept {
  preemption_state.guards.store(
      preemption_state.guards.load(std::memory_order_relaxed) + delta,
      std::memory_order_relaxed);
  AddHolds(delta);
}

// Keeps baton's own code from being stopped, as while it has a Lock. Its thread
// may still lose its slot.
class [[nodiscard]] NoSignal {
 public:
  NoSignal() { AddHolds(1); }
  ~NoSignal() {
    AddHolds(-1);
    AttendIfAsked();
  }
  NoSignal(const NoSignal&) = delete;
  NoSignal& operator=(const NoSignal&) = delete;
};

// Prints "baton: " and `message`, and aborts. For misuse.
[[noreturn]] BATON_API void Fatal(const char* message) noexcept;

}  // namespace baton::internal

#endif  // BATON_INTERNAL_PREEMPTION_H_
