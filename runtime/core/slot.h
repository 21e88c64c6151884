// A slot is the right to start fibers on one CPU. It has at most one holder.
//
//                  Claim                    Begin (epoch + 1)
//         kIdle ----------> kScheduling ----------------------> kRunning
//               <----------             <----------------------
//                 Release                Enter, by the holder; or
//                                        Retake, by another
//
// Each arrow is a call in hold.h, and a CAS on `word` settles the two that lead
// into kScheduling. The epoch keeps a thread that lost the slot from mistaking
// a later run for its own.

#ifndef BATON_RUNTIME_CORE_SLOT_H_
#define BATON_RUNTIME_CORE_SLOT_H_

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "kernel_shim/permit.h"
#include "runtime/base/counters.h"
#include "runtime/core/backlog.h"
#include "runtime/core/loose_set.h"
#include "runtime/core/run_queues.h"
#include "runtime/core/timer_heap.h"
#include "runtime/core/worker.h"
#include "runtime/policy/order.h"
#include "runtime/policy/params.h"
#include "runtime/policy/spin_budget.h"

namespace baton::internal {

inline constexpr auto kRelaxed = std::memory_order_relaxed;

enum class SlotState : uint64_t { kIdle, kScheduling, kRunning };

constexpr SlotState StateOf(uint64_t word) { return SlotState{word & 3}; }
constexpr uint64_t EpochOf(uint64_t word) { return word >> 2; }
constexpr uint64_t MakeWord(uint64_t epoch, SlotState state) {
  return epoch << 2 | static_cast<uint64_t>(state);
}

// What only a Hold can reach. It passes on with the slot.
struct HolderState {
  Order order;
  SpinBudget spin_budget;
  Kind last_kind = 0;  // Of the last job taken from a queue.
  int64_t refilled_at = 0;
  int64_t stole_at = 0;
};

class Slot {
 public:
  // Epochs start far apart, so a run's word is unique among all slots.
  explicit Slot(int slot_index)
      : index(slot_index),
        word(MakeWord(static_cast<uint64_t>(slot_index) << 52,
                      SlotState::kIdle)) {}

  SlotState state() const { return StateOf(word.load()); }
  bool wary() const { return wary_until.load(std::memory_order_relaxed) != 0; }
  // It has sockets, and no thread waits for them.
  bool unpolled() const { return sockets.load() > 0 && followers.load() == 0; }
  // So much is queued that the next fiber's delay is the queue's doing.
  bool backlogged() const {
    return queues.normal.size() + backlog.size() >= kFollowers;
  }
  int64_t NextRelease(int64_t now) {
    return backlog.empty() ? kNever
                           : std::min(backlog.NextRelease(queues.joins(), now),
                                      backlog.NextBackground());
  }

  // Written by the spawner.
  const int index;
  std::atomic<uint32_t> placement{0};  // See placement.h.
  // There are fewer slots now. It finishes what it has, and is given no more.
  std::atomic<bool> retired{false};

  // The current run, written before kRunning is published.
  alignas(64) std::atomic<uint64_t> word;
  std::atomic<Worker*> holder{nullptr};
  std::atomic<int64_t> run_start{0};
  std::atomic<Priority> priority{Priority::kNormal};  // The holder's.
  // The watchdog ends the run as soon as any new work waits, or high work.
  std::atomic<bool> on_spare_time{false};
  std::atomic<bool> outrankable{false};

  // Who will notice if the holder overruns or blocks; see wake.h.
  std::atomic<bool> ticking{false};
  std::atomic<bool> summoned{false};
  std::atomic<bool> no_sentinel{false};  // Until the watchdog's next look.
  std::atomic<bool> watchdog_polls{false};
  std::atomic<bool> roaming{false};     // Its workers are not pinned for now.
  std::atomic<bool> keeps_pins{false};  // See KeepsPin.
  std::atomic<bool> contended{false};   // See Pace::Look.
  std::atomic<int> followers{0};
  std::atomic<int> sockets{0};           // In its poller.
  std::atomic<int64_t> watchdog_due{0};  // Zero while it is awake.
  std::atomic<int64_t> wary_until{0};    // Zero while the slot is calm.
  kernel::Permit watchdog_permit;
  std::atomic<bool> summoning{false};  // A thread is in the call that wakes it.
  std::atomic<int64_t> polled_at{0};
  std::atomic<int64_t> fed_at{0};  // By a thread on its CPU, while it was idle.
  std::atomic<int64_t> kept_pins_at{0};
  // When a fiber that had lost the slot last proved to sleep, or to use the
  // CPU.
  std::atomic<int64_t> loose_slept_at{0};
  std::atomic<int64_t> loose_computed_at{0};
  std::atomic<uint64_t> last_long_run{0};
  std::atomic<int64_t> last_long_run_at{0};

  Counters counters;
  WorkerList cache;  // Threads without a fiber, the most recent at the back.
  LooseSet loose;
  TimerHeap timers;
  Backlog backlog;
  alignas(64) RunQueues queues;

 private:
  friend class Hold;
  alignas(64) HolderState holder_state_;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_SLOT_H_
