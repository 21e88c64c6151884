// Which slots sleep, and how many spin. It keeps two promises: runnable work
// never waits while every slot that could run it sleeps, and a burst of work
// wakes slots one at a time, not all at once.
//
//   To add work:  publish it; Fence(); Wake().
//   To sleep, or to stop spinning:  Add(), AddPolling() or StopSpinning();
//       Fence(); look at every queue again, and Wake() if one has work.
//
// Each side writes, fences, and reads what the other wrote, so at least one of
// them sees both. Wake does nothing while a slot spins, since that slot has its
// second look still to come.

#ifndef BATON_RUNTIME_SCHED_IDLE_SET_H_
#define BATON_RUNTIME_SCHED_IDLE_SET_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace baton::internal {

struct Layout;  // Tells other processes where to read.

template <int kSlots>
class IdleSet {
 public:
  static constexpr int kNone = -1;
  static constexpr int kPoller = -2;

  // Only while no slot runs. All slots start out awake.
  void Reset(int slots) { words_used_ = (slots + 63) / 64; }

  static void Fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

  // Gives up `slot`. Release: its state passes to whoever claims it.
  void Add(int slot) {
    idle_[slot / 64].fetch_or(uint64_t{1} << (slot % 64),
                              std::memory_order_acq_rel);
  }

  // Takes an idle slot, `preferred` if it can, or returns kNone.
  int Claim(int preferred) {
    if (preferred >= 0 && TryClaim(preferred)) return preferred;
    for (int i = 0; i < words_used_; ++i) {
      while (const uint64_t bits = idle_[i].load(std::memory_order_relaxed)) {
        const int slot = i * 64 + std::countr_zero(bits);
        if (TryClaim(slot)) return slot;
      }
    }
    return kNone;
  }

  // The one slot whose holder blocks in the poller keeps that holder, but
  // counts as asleep in between these calls. It comes out spinning.
  void AddPolling() { polling_.store(true, std::memory_order_seq_cst); }
  void RemovePolling() {
    if (polling_.exchange(false, std::memory_order_acq_rel)) StartSpinning();
  }

  // Picks a sleeper and counts it as spinning. Returns a slot, which the caller
  // must give to a thread; kPoller, which the caller must interrupt; or kNone.
  int Wake(int preferred) {
    while (AnyAsleep()) {
      int none = 0;
      if (spinners() != 0 ||
          !spinners_.compare_exchange_strong(none, 1, std::memory_order_acq_rel,
                                             std::memory_order_relaxed)) {
        return kNone;
      }
      if (const int slot = Claim(preferred); slot != kNone) return slot;
      if (polling_.exchange(false, std::memory_order_acq_rel)) return kPoller;
      // Others may have left their wake-up to the spinner that we announced.
      StopSpinning();
      Fence();
    }
    return kNone;
  }

  void StartSpinning() { spinners_.fetch_add(1, std::memory_order_acq_rel); }
  void StopSpinning() { spinners_.fetch_sub(1, std::memory_order_acq_rel); }
  int spinners() const { return spinners_.load(std::memory_order_relaxed); }

  bool AnyIdle() const {
    for (int i = 0; i < words_used_; ++i) {
      if (idle_[i].load(std::memory_order_relaxed) != 0) return true;
    }
    return false;
  }
  bool AnyAsleep() const {
    return AnyIdle() || polling_.load(std::memory_order_relaxed);
  }

 private:
  friend struct Layout;

  bool TryClaim(int slot) {
    const uint64_t bit = uint64_t{1} << (slot % 64);
    std::atomic<uint64_t>& word = idle_[slot / 64];
    return (word.load(std::memory_order_relaxed) & bit) != 0 &&
           (word.fetch_and(~bit, std::memory_order_acq_rel) & bit) != 0;
  }

  int words_used_ = 0;
  std::atomic<int> spinners_{0};
  std::atomic<bool> polling_{false};
  std::array<std::atomic<uint64_t>, (kSlots + 63) / 64> idle_{};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_IDLE_SET_H_
