// A bit for each slot for which some condition *may* hold. Bits are set eagerly
// and cleared lazily, so a slot that goes in and out of the condition by itself
// only reads the set, and nobody has to look at every slot.
//
//   Whoever makes the condition true:  does so; Fence(); Add().
//   Whoever finds it false:            RemoveUnless(), which checks again.
//
// Each side writes, fences, and reads what the other wrote. So either Add sees
// the bit gone, or the second check sees the condition.

#ifndef BATON_RUNTIME_CORE_SLOT_SET_H_
#define BATON_RUNTIME_CORE_SLOT_SET_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace baton::internal {

inline void Fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

template <int kSlots>
class SlotSet {
 public:
  void Add(int slot) {
    if ((word(slot).load(std::memory_order_relaxed) & Bit(slot)) != 0) return;
    word(slot).fetch_or(Bit(slot), std::memory_order_relaxed);
    Fence();  // The caller may next read another set.
  }

  // Returns whether the slot stays. Others may have missed its bit meanwhile,
  // so the caller must then act on it.
  template <class Condition>
  bool RemoveUnless(int slot, Condition holds) {
    word(slot).fetch_and(~Bit(slot), std::memory_order_relaxed);
    Fence();
    if (!holds()) return false;
    Add(slot);
    return true;
  }

  // The first member from `begin` up to `end`, or else `end`.
  int Next(int begin, int end) {
    for (; begin < end; begin += 64 - begin % 64) {
      const uint64_t bits =
          word(begin).load(std::memory_order_relaxed) >> begin % 64;
      if (bits != 0) return std::min(begin + std::countr_zero(bits), end);
    }
    return end;
  }

 private:
  static uint64_t Bit(int slot) { return uint64_t{1} << slot % 64; }
  std::atomic<uint64_t>& word(int slot) { return words_[slot / 64]; }

  std::array<std::atomic<uint64_t>, (kSlots + 63) / 64> words_{};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_SLOT_SET_H_
