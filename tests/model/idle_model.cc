// The protocol by which slots spin and sleep, on the real IdleSet. A slot that
// finds an item stays busy with it for ever, so one lost wake-up leaves another
// item waiting beside a sleeping slot, which shows as a deadlock.

#include "tests/model/substitute.h"
// The code under test.
#include <utility>

#include "runtime/core/idle_set.h"

namespace baton::model {
namespace {

using Idle = internal::IdleSet<2>;

// The first kSlots threads hold slots, and each of the others adds kEach items.
template <int kSlots, int kEach, bool kPolls>
struct IdleModel {
  static constexpr int kThreads = kSlots + kSlots / kEach;
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  IdleModel() { idle.Reset(kSlots); }

  void Run(int thread) {
    if (thread < kSlots) return Search(thread);
    for (int i = 0; i < kEach; ++i) {
      queued.fetch_add(1, kRelaxed);
      Idle::Fence();
      Wake(Idle::kNone);
    }
  }

  void Search(int slot) {
    bool spinning = Choose(2) == 1;
    if (spinning) idle.StartSpinning();
    while (!TakeItem()) {
      const bool polls = kPolls && slot == 0;
      polls ? idle.AddPolling() : idle.Add(slot);
      if (spinning) idle.StopSpinning();
      LookAgain(slot);  // Before sleeping.
      // The poller may also come back by itself, with an event or a timer.
      if (!polls || std::exchange(had_event, true) || Choose(2) == 0) {
        Block(slot);
      }
      if (polls) idle.RemovePolling();
      spinning = true;
    }
    if (spinning) {
      idle.StopSpinning();
      LookAgain(slot);  // As the last spinner.
    }
  }

  bool TakeItem() {
    int count = queued.load(kRelaxed);
    while (count > 0) {
      if (queued.compare_exchange_weak(count, count - 1, kRelaxed)) return true;
    }
    return false;
  }

  void LookAgain(int slot) {
    Idle::Fence();
    if (queued.load(kRelaxed) > 0) Wake(slot);
  }

  void Wake(int preferred) {
    const int woken = idle.Wake(preferred);
    if (woken == Idle::kNone) return;
    const int slot = woken == Idle::kPoller ? 0 : woken;
    const Indivisible step;
    const uint32_t pending = wakes[slot].exchange(1, std::memory_order_release);
    MODEL_CHECK(pending == 0 || woken == Idle::kPoller);  // One holder.
    WakeOne(&wakes[slot]);
  }

  void Block(int slot) {
    const Indivisible step;
    while (wakes[slot].exchange(0, std::memory_order_acquire) == 0) {
      Sleep(wakes[slot], 0, false);
    }
  }

  void Finish() { MODEL_CHECK(idle.spinners() == 0 && !idle.AnyAsleep()); }

  Idle idle;
  Atomic<int> queued;
  Atomic<uint32_t> wakes[kSlots];
  bool had_event = false;
};

struct OneSlot : IdleModel<1, 1, false> {
  static constexpr int kPreemptions = 5;
};
MODEL(IdleSet, OneSlot);

struct OnePoller : IdleModel<1, 1, true> {
  static constexpr int kPreemptions = 4;
};
MODEL(IdleSet, OnePoller);

struct TwoSlots : IdleModel<2, 2, false> {
  static constexpr int kPreemptions = 2;
};
MODEL(IdleSet, TwoSlots);

struct SlotAndPoller : IdleModel<2, 2, true> {
  static constexpr int kPreemptions = 2;
};
MODEL(IdleSet, SlotAndPoller);

struct TwoSlotsTwoProducers : IdleModel<2, 1, false> {
  static constexpr int kPreemptions = 1;
};
MODEL(IdleSet, TwoSlotsTwoProducers);

}  // namespace
}  // namespace baton::model
