// The protocols of runtime/core/wake.h, on the real SlotSet and Permit. The
// functions have the names and the memory orders of those that they restate.
//
// A slot that begins a run stays busy for ever, and a watchdog looks only once.
// So nothing makes up for a lost wake-up, and Finish sees it.

#include "tests/model/kernel.h"
// The code under test.
#include <array>
#include <bit>
#include <cstdint>

#include "kernel_shim/permit.h"
#include "runtime/core/slot_set.h"

namespace baton::model {
namespace {

using internal::SlotSet;

constexpr auto kRelease = std::memory_order_release;
constexpr int kNone = -1;

// One thread makes the condition true, while two find it false.
struct BitOutlivesRemovals {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 4;
  static constexpr int kSlot = 65;

  BitOutlivesRemovals() { set.Add(kSlot); }

  void Run(int thread) {
    if (thread != 0) {
      set.RemoveUnless(kSlot, [&] { return condition.load(kRelaxed); });
      return;
    }
    condition.store(true, kRelaxed);
    internal::Fence();
    set.Add(kSlot);
  }

  void Finish() { MODEL_CHECK(set.Next(0, 128) == kSlot); }

  SlotSet<128> set;
  Atomic<bool> condition;
};
MODEL(SlotSet, BitOutlivesRemovals);

enum class State { kIdle, kScheduling, kRunning };

template <int kSlots>
class Slots {
 public:
  // Every watchdog ticks at first, so only idle slots are available. Bits are
  // cleared lazily, so with `stale_bits` the sets start full.
  Slots(std::array<State, kSlots> states, bool stale_bits) {
    for (int i = 0; i < kSlots; ++i) {
      slots_[i].state.store(states[i], kRelaxed);
      if (stale_bits || states[i] == State::kIdle) available_.Add(i);
      if (stale_bits) surplus_.Add(i);
    }
  }

  // Work never waits while a slot is idle.
  void Finish() {
    bool work = false;
    bool idle = false;
    for (const Slot& slot : slots_) {
      MODEL_CHECK(slot.state.Peek() != State::kScheduling);
      MODEL_CHECK(!slot.summoned.Peek());
      work |= slot.queued.Peek() != 0;
      idle |= slot.state.Peek() == State::kIdle;
    }
    MODEL_CHECK(!(work && idle));
  }

 protected:
  struct Slot {
    Atomic<State> state;
    Atomic<int> queued;
    Atomic<bool> summoned;
    Atomic<bool> ticking{true};
    kernel::Permit watchdog_permit;
    Plain holder_state;
  };

  // Each thread's whole part ends with this. It stands in for the workers that
  // it has summoned, which saves the checker a thread for each.
  void AnswerSummonses() {
    unsigned& mine = summonses_[ThisThread()];
    while (mine != 0) {
      const int slot = std::countr_zero(mine);
      mine &= mine - 1;
      AnswerSummons(slot);
    }
  }

  void Enqueue(int slot) {
    slots_[slot].queued.fetch_add(1, kRelaxed);
    internal::Fence();  // Announce.
    Claim(slot) ? FindOrRelease(slot, false) : Cover(slot);
  }

  // It leaves an idle slot so, since the caller is using that CPU.
  void EnqueueFromOutside(int slot) {
    slots_[slot].queued.fetch_add(1, kRelaxed);
    internal::Fence();  // EnqueueFromOutside.
    IsIdle(slot) ? Offer(slot) : Cover(slot);
  }

  // Announce on a demoted thread, which never claims a slot. It then stands in
  // for the watchdog, if it has woken that.
  void EnqueueAsDemoted(int slot) {
    slots_[slot].queued.fetch_add(1, kRelaxed);
    internal::Fence();  // ClaimIfFit.
    const bool wakes_watchdog = IsIdle(slot) && HasWork(slot);
    if (!IsIdle(slot)) Cover(slot);
    if (wakes_watchdog && Claim(slot)) FindOrRelease(slot, false);
  }

  void Spin(int slot) {
    spinners_.fetch_add(1);
    const bool found = Take(slot) || Steal(slot);
    spinners_.fetch_sub(1);
    if (found) return Begin(slot, true);
    if (Release(slot)) FindOrRelease(slot, true);
  }

  void FindOrRelease(int slot, bool was_woken) {
    do {
      slots_[slot].holder_state.Set(ThisThread());
      if (Take(slot)) return Begin(slot, was_woken);
      if (Steal(slot)) return Begin(slot, true);
      was_woken = true;
    } while (Release(slot));
  }

  // Watchdog::NextLook for a slot that is held, when it would stop ticking.
  void StopTicking(int slot) {
    slots_[slot].ticking.exchange(false);
    internal::Fence();
    available_.Add(slot);  // So that Offer alerts it.
    const bool pressing = HasWork(slot) || FindVictim(slot) != kNone;
    if (pressing) slots_[slot].ticking.store(true);
  }

  bool WillLook(int slot) {
    return slots_[slot].watchdog_permit.Pending() ||
           slots_[slot].ticking.Peek();
  }

 private:
  bool HasWork(int slot) { return slots_[slot].queued.load(kRelaxed) != 0; }
  bool IsIdle(int slot) { return slots_[slot].state.load() == State::kIdle; }

  bool Take(int slot) {
    Atomic<int>& queued = slots_[slot].queued;
    for (int count = queued.load(kRelaxed); count != 0;) {
      if (queued.compare_exchange_weak(count, count - 1, kRelaxed)) return true;
    }
    return false;
  }

  bool Steal(int thief) {
    return FindVictim(thief, [&](int other) { return Take(other); }) != kNone;
  }

  bool Claim(int slot) {
    State idle = State::kIdle;
    return IsIdle(slot) &&
           slots_[slot].state.compare_exchange_strong(idle, State::kScheduling);
  }

  void Begin(int slot, bool was_woken) {
    slots_[slot].state.store(State::kRunning, kRelease);
    internal::Fence();
    Cover(slot);
    if (was_woken) PassWakeOn(slot);
  }

  // Returns whether it has claimed the slot again.
  bool Release(int slot) {
    slots_[slot].state.store(State::kIdle, kRelease);
    internal::Fence();  // Release.
    available_.Add(slot);
    if (!HasWork(slot) && FindVictim(slot) == kNone) return false;
    if (Claim(slot)) return true;
    PassWakeOn(slot);  // Its new holder may not have been woken.
    return false;
  }

  void AnswerSummons(int slot) {
    bool held = Claim(slot);
    slots_[slot].summoned.store(false);
    if (!held) held = Claim(slot);
    if (held) return FindOrRelease(slot, true);
    PassWakeOn(slot);  // Its holder may not have been woken.
  }

  void PassWakeOn(int slot) {
    if (const int victim = FindVictim(slot); victim != kNone) Offer(victim);
  }

  void Cover(int slot) {
    if (!HasWork(slot)) return;
    Offer(slot);
    AlertWatchdog(slot);
  }

  void Offer(int slot) {
    surplus_.Add(slot);
    if (spinners_.load() != 0) return;
    int idle = FindIdle(slot);
    if (idle == kNone && IsIdle(slot)) idle = slot;
    if (idle == kNone || slots_[idle].summoned.load()) return;
    slots_[idle].summoned.store(true);
    summonses_[ThisThread()] |= 1U << idle;
  }

  void AlertWatchdog(int slot) {
    if (!slots_[slot].ticking.load() && !slots_[slot].ticking.exchange(true)) {
      slots_[slot].watchdog_permit.Resume();
    }
  }

  int FindIdle(int slot) {
    return FindNear(slot, available_, [&](int other) {
      const auto idle = [&] { return IsIdle(other); };
      if (idle() || available_.RemoveUnless(other, idle)) return true;
      AlertWatchdog(other);
      return false;
    });
  }

  template <class Accept>
  int FindVictim(int thief, Accept take) {
    return FindNear(thief, surplus_, [&](int other) {
      const auto spare = [&] { return HasWork(other); };
      if (spare()) return take(other);
      if (!surplus_.RemoveUnless(other, spare)) return false;
      Offer(other);  // Its bit was hidden.
      return take(other);
    });
  }
  int FindVictim(int thief) {
    return FindVictim(thief, [&](int other) { return HasWork(other); });
  }

  template <class Accept>
  static int FindNear(int from, SlotSet<kSlots>& set, Accept accept) {
    for (int i = set.Next(0, kSlots); i < kSlots; i = set.Next(i + 1, kSlots)) {
      if (i != from && accept(i)) return i;
    }
    return kNone;
  }

  std::array<Slot, kSlots> slots_;
  SlotSet<kSlots> available_;
  SlotSet<kSlots> surplus_;
  Atomic<int> spinners_;
  std::array<unsigned, 3> summonses_ = {};  // A set of slots for each thread.
};

// A holder runs out of work while two threads queue some for it.
struct ClaimAgainstRelease : Slots<1> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  ClaimAgainstRelease() : Slots({State::kScheduling}, true) {}

  void Run(int thread) {
    thread == 0 ? FindOrRelease(0, false) : Enqueue(0);
    AnswerSummonses();
  }
};
MODEL(Wake, ClaimAgainstRelease);

// The same, but the two hold no slot, and may be background work.
struct OutsideAgainstRelease : Slots<1> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 2;

  OutsideAgainstRelease() : Slots({State::kScheduling}, true) {}

  void Run(int thread) {
    if (thread == 0) {
      FindOrRelease(0, false);
    } else {
      Choose(2) == 0 ? EnqueueFromOutside(0) : EnqueueAsDemoted(0);
    }
    AnswerSummonses();
  }
};
MODEL(Wake, OutsideAgainstRelease);

// Two jobs from outside are left on an idle slot, for one that spins or goes
// idle. That can run only one, and has to wake their own slot for the other.
struct OutsideOnIdleSlot : Slots<2> {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 2;

  OutsideOnIdleSlot() : Slots({State::kIdle, State::kScheduling}, false) {}

  void Run(int thread) {
    if (thread == 0) {
      EnqueueFromOutside(0);
      EnqueueFromOutside(0);
    } else {
      Choose(2) == 0 ? Spin(1) : FindOrRelease(1, false);
    }
    AnswerSummonses();
  }
};
MODEL(Wake, OutsideOnIdleSlot);

// A busy slot gets work while the other spins, or goes idle at once.
template <bool kStaleBits>
struct Surplus : Slots<2> {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 3;

  Surplus() : Slots({State::kRunning, State::kScheduling}, kStaleBits) {}

  void Run(int thread) {
    if (thread == 0) {
      Enqueue(0);
    } else {
      Choose(2) == 0 ? Spin(1) : FindOrRelease(1, false);
    }
    AnswerSummonses();
  }
};
using SurplusAgainstIdle = Surplus<false>;
MODEL(Wake, SurplusAgainstIdle);
using SurplusWithStaleBits = Surplus<true>;
MODEL(Wake, SurplusWithStaleBits);

// Two items wake nobody, since a slot spins. It can run only one of them.
struct SpinnerPassesItOn : Slots<3> {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 2;

  SpinnerPassesItOn()
      : Slots({State::kRunning, State::kScheduling, State::kIdle}, false) {}

  void Run(int thread) {
    if (thread == 0) {
      Enqueue(0);
      Enqueue(0);
    } else {
      Spin(1);
    }
    AnswerSummonses();
  }
};
MODEL(Wake, SpinnerPassesItOn);

// The slot that is woken for another's work gets some of its own first.
struct WokenSlotIsTaken : Slots<3> {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = 3;

  WokenSlotIsTaken()
      : Slots({State::kRunning, State::kIdle, State::kIdle}, false) {}

  void Run(int thread) {
    Enqueue(thread);
    AnswerSummonses();
  }
};
MODEL(Wake, WokenSlotIsTaken);

// The same for a slot that the work relies on because it spins.
struct SpinningSlotIsTaken : Slots<3> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 2;

  SpinningSlotIsTaken()
      : Slots({State::kRunning, State::kScheduling, State::kIdle}, false) {}

  void Run(int thread) {
    thread == 2 ? Spin(1) : Enqueue(thread);
    AnswerSummonses();
  }
};
MODEL(Wake, SpinningSlotIsTaken);

// A slot goes idle while a watchdog, which steals nothing, has cleared the bit
// of a slot with work.
struct HiddenBitIsOffered : Slots<3> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 2;

  HiddenBitIsOffered()
      : Slots({State::kRunning, State::kScheduling, State::kRunning}, true) {}

  void Run(int thread) {
    if (thread == 0) Enqueue(0);
    if (thread == 1) FindOrRelease(1, false);
    if (thread == 2) StopTicking(2);
    AnswerSummonses();
  }
};
MODEL(Wake, HiddenBitIsOffered);

// Both slots are busy, and either holder may overrun. So once there is work,
// both watchdogs must look again.
struct WorkAgainstLastTick : Slots<2> {
  static constexpr int kThreads = 3;
  static constexpr int kPreemptions = 3;

  WorkAgainstLastTick() : Slots({State::kRunning, State::kRunning}, false) {}

  void Run(int thread) { thread == 2 ? Enqueue(0) : StopTicking(thread); }
  void Finish() { MODEL_CHECK(WillLook(0) && WillLook(1)); }
};
MODEL(Watchdog, WorkAgainstLastTick);

// A slot defers a job and looks for a thread a last time, while a thread goes
// into another slot's cache. One of the two must see the other.
struct DeferAgainstPut {
  static constexpr int kThreads = 2;
  static constexpr int kPreemptions = kUnbounded;

  void Run(int thread) {
    if (thread == 0) {
      deferred.fetch_add(1);
      internal::Fence();
      if (stocked.Next(0, 1) == 0 && cached.load(kRelaxed)) noticed = true;
    } else {
      cached.store(true, kRelaxed);
      internal::Fence();
      stocked.Add(0);
      if (deferred.load(kRelaxed) != 0) noticed = true;
    }
  }

  void Finish() const { MODEL_CHECK(noticed); }

  SlotSet<1> stocked;
  Atomic<bool> cached;
  Atomic<int> deferred;
  bool noticed = false;
};
MODEL(ThreadPool, DeferAgainstPut);

}  // namespace
}  // namespace baton::model
