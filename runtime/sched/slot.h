// A slot is the right to run fibers on one CPU. It has at most one holder.
//
//                  claim                   begin a run
//         kIdle ----------> kScheduling ----------------> kRunning
//               <----------  |       ^  <----------------
//                 no work    +-------+   the holder enters the scheduler, or
//                             handoff    another thread retakes the slot
//
// Only the last transition is contended, and a CAS on `word` settles it.
// The word's epoch grows with every run and retake, so a thread that lost the
// slot cannot mistake a later run for its own.

#ifndef BATON_RUNTIME_SCHED_SLOT_H_
#define BATON_RUNTIME_SCHED_SLOT_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernel_shim/permit.h"
#include "kernel_shim/thread.h"
#include "runtime/sched/counters.h"
#include "runtime/sched/ring.h"
#include "runtime/sched/spin_budget.h"
#include "runtime/sched/timer_heap.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

enum class SlotState : uint64_t { kIdle, kScheduling, kRunning };

constexpr SlotState StateOf(uint64_t word) { return SlotState{word & 3}; }
constexpr uint64_t EpochOf(uint64_t word) { return word >> 2; }
constexpr uint64_t MakeWord(uint64_t epoch, SlotState state) {
  return epoch << 2 | static_cast<uint64_t>(state);
}

using RunRing = Ring<Runnable, 256>;

// The fiber that the holder readied last. It runs next, in the same time slice.
// It is private unless *offered*, so that a pair of fibers that take turns stay
// on one CPU and wake nobody.
class RunNext {
 public:
  // The holder. Return what was there, or null.
  Runnable* Put(Runnable* item, bool offer) {
    const auto bits = reinterpret_cast<uintptr_t>(item) | (offer ? 1 : 0);
    return Item(bits_.exchange(bits, std::memory_order_acq_rel));
  }
  Runnable* Take() { return empty() ? nullptr : Put(nullptr, false); }

  // Any thread.
  bool empty() const { return bits_.load(std::memory_order_relaxed) == 0; }
  Runnable* peek() const { return Item(bits_.load(std::memory_order_relaxed)); }
  bool offered() const {
    return (bits_.load(std::memory_order_relaxed) & 1) != 0;
  }
  void Offer() {
    uintptr_t bits = bits_.load(std::memory_order_relaxed);
    if (bits != 0) bits_.compare_exchange_strong(bits, bits | 1);
  }
  Runnable* Steal() {
    uintptr_t bits = bits_.load(std::memory_order_relaxed);
    return (bits & 1) != 0 && bits_.compare_exchange_strong(bits, 0)
               ? Item(bits)
               : nullptr;
  }

 private:
  static Runnable* Item(uintptr_t bits) {
    return reinterpret_cast<Runnable*>(bits & ~uintptr_t{1});
  }

  std::atomic<uintptr_t> bits_{0};
};

// What a slot's watchdog is doing, and so who must wake it.
enum class Watch : uint8_t {
  kTicking,  // It will look again soon by itself.
  kLurking,  // The holder has overrun, but nothing waits. New work wakes it.
  kAsleep,   // The slot was idle. The next run wakes it.
};

// The holder's own state; it passes on with the slot.
struct Turn {
  int64_t now = 0;          // When the holder last read the clock.
  int64_t chain_start = 0;  // When the time slice that run-next inherits began.
  int64_t side_since = 0;   // When `queue_first` last changed.
  int64_t rotated_at = 0;   // When `joins` last let a relative start.
  int64_t owed = 0;         // Time that the preempted fibers have earned.
  int64_t stretched_at = 0;
  int stretch = 0;  // Time slices are 2^stretch times the configured one.
  int depth_at_queue_turn = 0;  // Of `joins`.
  int queue_delay = 0;          // Extra slices until its next turn.
  int unclocked = 0;  // Fibers that may yet end without a look at the clock.
  uint32_t count = 0;
  uint32_t rotations = 0;  // Since `joins` last ran dry.
  SpinBudget spin_budget;
  bool queue_first = false;  // The queues go before `joins`.
  bool spinning = false;     // Counted in IdleSet::spinners.
  bool added = false;        // Work was queued, and no slot told of it yet.
  bool timer_added = false;
  bool on_spare_time = false;  // A preempted fiber runs, for lack of others.
  bool on_owed_time = false;   // A preempted fiber runs, ahead of others.
};

// See retake.cc. The holder's own, but the watchdog uses the atomics too.
struct Retakes {
  uint64_t epoch = 0;                  // Of the last run that blocked,
  std::atomic<int64_t> last_block{0};  // and when that was found.
  std::atomic<int> in_a_row{0};
  std::array<std::atomic<Worker*>, 8>
      pinned{};  // Loose, and yet to be unpinned.
  size_t next = 0;
};

struct Slot {
  Slot(int slot_index, std::atomic<int>* heaps_with_timers)
      : index(slot_index), timers(heaps_with_timers) {}

  SlotState state() const {
    return StateOf(word.load(std::memory_order_acquire));
  }
  // The holder, while the slot is not kRunning.
  void SetState(SlotState state) {
    word.store(MakeWord(EpochOf(word.load(std::memory_order_relaxed)), state),
               std::memory_order_release);
  }

  // Work that another slot could take.
  bool HasStealable() const {
    return !ring.empty() || next.offered() || !joins.empty() ||
           !preempted.empty();
  }

  const int index;
  std::atomic<uint32_t> placement{0};  // See placement.h.

  // The current run. The holder writes these before it publishes kRunning.
  alignas(64) std::atomic<uint64_t> word{0};
  std::atomic<Worker*> holder{nullptr};
  std::atomic<int64_t> run_start{0};
  std::atomic<int64_t> safe_until{0};      // New work preempts it after this,
  std::atomic<int64_t> rotate_after{0};    // and preempted fibers after this.
  std::atomic<uint64_t> preempt_epoch{0};  // The run that should give way.
  std::atomic<Watch> watch{Watch::kAsleep};
  std::atomic<int64_t> watchdog_due{kNever};  // Zero while it is awake.
  std::atomic<bool> holder_yields{false};     // It is in LetWatchdogRun.
  std::atomic<bool> handing_off{false};  // The last holder is still waking.
  std::atomic<bool> signalling{false};   // The watchdog has lately had to.
  std::atomic<bool> sentinel_wanted{false};
  std::atomic<bool> sentinel_asleep{true};

  Turn turn;
  Retakes retakes;
  Counters counters{false};
  WorkerList cache;  // Threads without a fiber, the most recent at the back.

  alignas(64) RunNext next;
  WorkerList joins;      // A stack of fibers that resume depth first.
  WorkerList preempted;  // First in, first out.
  TimerHeap timers;
  alignas(64) RunRing ring;

  Worker watchdog;
  std::atomic<bool> watchdog_polls{false};  // It may be blocked in the poller.
  std::atomic<Worker*> standby{nullptr};    // An idle worker; see sentinel.h.
  std::atomic<uint64_t> suspect{0};  // A run that the sentinel saw blocked.
  kernel::Permit sentinel_permit;
  kernel::Thread sentinel;
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_SLOT_H_
