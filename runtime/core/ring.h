// A slot's run queue: a bounded FIFO with many producers and many consumers.
//
// A ring that is bound to a CPU takes pushes from any thread running there,
// through rseq: the kernel restarts a push that was interrupted, so the store
// to the tail needs no atomic instruction. An unbound ring admits one producer
// at a time through a flag. Neither kind ever waits: a refused push goes to the
// slot's inbox. Consumers CAS the head, since rseq does nothing against other
// CPUs.

#ifndef BATON_RUNTIME_CORE_RING_H_
#define BATON_RUNTIME_CORE_RING_H_

#include <array>
#include <atomic>
#include <cstdint>

#include "kernel_shim/rseq.h"

namespace baton::internal {

template <class T, uint32_t kCapacity>
class Ring {
 public:
  static_assert(kCapacity >= 2 && (kCapacity & (kCapacity - 1)) == 0);
  static constexpr uint32_t kHalf = kCapacity / 2;
  static constexpr int32_t kUnbound = -1;

  // Only while nobody pushes.
  void Bind(int32_t cpu) { cpu_.store(cpu, std::memory_order_relaxed); }

  // Moves a bound ring to another CPU while it is in use, if the kernel can
  // restart the pushes under way on the old one. One caller at a time.
  void Rebind(int32_t cpu) {
    constexpr int32_t kClosed = -100;  // No thread has this CPU id.
    const int32_t old = cpu_.load(std::memory_order_relaxed);
    if (old == kUnbound || old == cpu) return;
    cpu_.store(kClosed);
    cpu_.store(kernel::RseqFence() ? cpu : old);
  }

  bool bound() const {
    return cpu_.load(std::memory_order_relaxed) != kUnbound;
  }

  // Any thread.
  kernel::PushResult Push(T* item) {
    if (bound()) {
      return kernel::RseqPush(&cpu_, &head_, &tail_, items_.data(), kCapacity,
                              item);
    }
    bool busy = false;
    if (!pushing_.compare_exchange_strong(busy, true, std::memory_order_acquire,
                                          std::memory_order_relaxed)) {
      return kernel::PushResult::kRefused;
    }
    const uint32_t tail = tail_.load(std::memory_order_relaxed);
    // Acquire: the consumer that freed this cell has finished reading it.
    const bool room = tail - head_.load(std::memory_order_acquire) < kCapacity;
    if (room) {
      items_[tail % kCapacity].store(item, std::memory_order_relaxed);
      tail_.store(tail + 1, std::memory_order_release);  // Pairs with Take.
    }
    pushing_.store(false, std::memory_order_release);
    return room ? kernel::PushResult::kDone : kernel::PushResult::kFull;
  }

  // Any thread. Null if the ring is empty.
  T* Pop() {
    T* item = nullptr;
    return Take(&item, 1) != 0 ? item : nullptr;
  }

  // Any thread. Moves the older half, rounded up, to `out`, which has room for
  // kHalf, and returns how many that is. It serves both to steal and to spill.
  uint32_t TakeHalf(T** out) { return Take(out, kHalf); }

  // Any thread. What Pop would probably return; good only as a hint.
  const void* Peek() const {
    return empty()
               ? nullptr
               : items_[head_.load(std::memory_order_relaxed) % kCapacity].load(
                     std::memory_order_relaxed);
  }

  // Any thread. May overstate while the ring changes.
  uint32_t size() const {
    const uint32_t head = head_.load(std::memory_order_acquire);
    return tail_.load(std::memory_order_acquire) - head;
  }
  bool empty() const { return size() == 0; }

 private:
  uint32_t Take(T** out, uint32_t limit) {
    for (;;) {
      uint32_t head = head_.load(std::memory_order_acquire);
      const uint32_t size = tail_.load(std::memory_order_acquire) - head;
      if (size == 0) return 0;
      const uint32_t half = size - size / 2;
      const uint32_t count = half < limit ? half : limit;
      for (uint32_t i = 0; i < count; ++i) {
        out[i] = static_cast<T*>(
            items_[(head + i) % kCapacity].load(std::memory_order_relaxed));
      }
      // If the head has not moved, no producer has reused those cells.
      if (head_.compare_exchange_strong(head, head + count,
                                        std::memory_order_release,
                                        std::memory_order_relaxed)) {
        return count;
      }
    }
  }

  std::atomic<uint32_t> head_{0};
  std::atomic<uint32_t> tail_{0};
  std::atomic<int32_t> cpu_{kUnbound};
  std::atomic<bool> pushing_{false};
  std::array<std::atomic<void*>, kCapacity> items_{};
};

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_RING_H_
