#include "kernel_shim/futex.h"

#include <algorithm>
#include <bit>

#include "baton/internal/lock.h"

namespace baton {
namespace kernel {
namespace {

// From <linux/prctl.h> of Linux 6.17.
constexpr int kPrFutexHash = 78;
constexpr int kSetSlots = 1;
constexpr int kGetSlots = 2;

}  // namespace

int FutexHashSize() {
  return std::max<int>(Syscall(SYS_prctl, kPrFutexHash, kGetSlots), 0);
}

int GrowFutexHash(int buckets) {
  // The kernel answers EBUSY to a process that chose the global hash.
  if (buckets > FutexHashSize()) {
    Syscall(SYS_prctl, kPrFutexHash, kSetSlots,
            std::bit_ceil<uint32_t>(std::max(buckets, 2)));
  }
  return FutexHashSize();
}

}  // namespace kernel

namespace internal {

void Lock::LockContended() {
  // In all about as long as a sleep and a wake-up take, since the holder may be
  // waiting for this very CPU. The pauses grow so that a busy holder keeps the
  // cache line for several sections in a row.
  constexpr int kLongestPause = 256;
  constexpr int kRounds = 5;
  for (int round = 0; round < kRounds; ++round) {
    const int pauses = std::min(16 << round, kLongestPause);
    for (int i = 0; i < pauses; ++i) kernel::CpuRelax();
    uint32_t state = word_.load(std::memory_order_relaxed);
    if (state == kSleepers) break;  // Another has spun in vain already.
    if (state == kFree &&
        word_.compare_exchange_weak(state, kHeld, std::memory_order_acquire,
                                    std::memory_order_relaxed)) {
      return;
    }
  }
  while (word_.exchange(kSleepers, std::memory_order_acquire) != kFree) {
    kernel::FutexWait(&word_, kSleepers, kNever);
  }
}

void Lock::WakeOne(std::atomic<uint32_t>* word) { kernel::FutexWake(word, 1); }

}  // namespace internal
}  // namespace baton
