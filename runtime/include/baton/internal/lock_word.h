// The word at the start of a Mutex or a SharedMutex: who holds it, and some
// flags. It is zero while the lock is free and needs nobody's attention. Dumps
// read it from other processes.

#ifndef BATON_INTERNAL_LOCK_WORD_H_
#define BATON_INTERNAL_LOCK_WORD_H_

#include <atomic>
#include <cstdint>

#include "baton/internal/export.h"

namespace baton::internal::lock_word {

using Word = std::atomic<uint64_t>;

// The release that frees the lock must wake a waiter.
inline constexpr uint64_t kWake = 1;
// The lock is kept for a waiter that has been woken.
inline constexpr uint64_t kReserved = 2;
// A writer spins until the readers have left. The last of them clears it.
inline constexpr uint64_t kDraining = 4;
inline constexpr uint64_t kFlags = kWake | kReserved | kDraining;

// The rest is the holder. With neither of these tags it is the address of a
// fiber's Worker.
inline constexpr uint64_t kShared = 8;   // Readers, counted in kOne.
inline constexpr uint64_t kThread = 16;  // A plain thread; its id is on top.
inline constexpr uint64_t kOne = 32;

constexpr uint64_t Holder(uint64_t word) { return word & ~kFlags; }

// Each of these is zero unless the lock has that kind of holder.
constexpr uint64_t WorkerOf(uint64_t word) {
  return (word & (kShared | kThread)) == 0 ? Holder(word) : 0;
}
constexpr uint32_t ThreadOf(uint64_t word) {
  return (word & kThread) != 0 ? word >> 32 : 0;
}
constexpr uint64_t Readers(uint64_t word) {
  return (word & kShared) != 0 ? word / kOne : 0;
}

// The calling thread as a holder. A fiber never shares its thread.
BATON_API extern BATON_THREAD_LOCAL uint64_t caller;
BATON_API uint64_t NameCaller();
inline uint64_t Caller() {
  if (caller == 0) [[unlikely]] {
    return NameCaller();
  }
  return caller;
}

inline bool HeldByCaller(const Word& word) {
  return Holder(word.load(std::memory_order_relaxed)) == Caller();
}

// Acquires what the last holder released. Releases too, so that a waiter may
// look at the Worker.
inline bool TakeIfFree(Word& word) {
  uint64_t expected = 0;
  return word.compare_exchange_strong(
      expected, Caller(), std::memory_order_acq_rel, std::memory_order_relaxed);
}

// Fails if a waiter must be woken, or the caller is not the holder.
inline bool ReleaseQuietly(Word& word) {
  uint64_t expected = Caller();
  return word.compare_exchange_strong(expected, 0, std::memory_order_release,
                                      std::memory_order_relaxed);
}

}  // namespace baton::internal::lock_word

#endif  // BATON_INTERNAL_LOCK_WORD_H_
