// The state that all slots share. There is one Runtime, which is constant
// initialised and never destroyed, so exit() is safe at any time. Slots and
// worker records outlive Shutdown too, and counters run on across it.

#ifndef BATON_RUNTIME_SCHED_RUNTIME_H_
#define BATON_RUNTIME_SCHED_RUNTIME_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "runtime/sched/config.h"
#include "runtime/sched/counters.h"
#include "runtime/sched/global_queue.h"
#include "runtime/sched/idle_set.h"
#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

inline constexpr int kSlotLimit = 1024;

enum class Phase : uint8_t {
  kStopped,
  kStarting,
  kRunning,
  kClosing,   // Shutdown is checking that nothing is left, and may yet give up.
  kDraining,  // The slots are going to sleep for good.
  kStopping,  // The runtime's threads are ending.
  kForked,    // This is the child of a process in which baton ran.
};

struct Runtime {
  std::span<Slot* const> slots() const {
    return {all_slots.data(),
            static_cast<size_t>(slot_count.load(std::memory_order_relaxed))};
  }
  bool draining() const {
    return phase.load(std::memory_order_relaxed) == Phase::kDraining;
  }
  bool stopping() const {
    return phase.load(std::memory_order_acquire) == Phase::kStopping;
  }

  // A counter's sum over all slots, past and present. Any thread, at any time.
  uint64_t Total(Counter counter) const;

  std::atomic<Phase> phase{Phase::kStopped};
  const Config* config = nullptr;     // Fixed from Init to Shutdown.
  std::atomic<bool> may_spin{false};  // For threads that may not read that.
  std::atomic<int> slot_count{0};     // In use; zero when stopped.
  std::atomic<int> slots_created{0};  // Entries of `all_slots` that are set.
  std::atomic<Worker*> workers{nullptr};  // All but watchdogs; only grows.
  std::atomic<int> threads{0};            // Workers that have a thread.

  alignas(64) IdleSet<kSlotLimit> idle;
  std::atomic<int> lurkers{0};  // Watchdogs that may be Watch::kLurking.
  alignas(64) std::atomic<int> heaps_with_timers{0};
  alignas(64) std::atomic<int> outsiders{0};  // See RuntimeUse.
  Counters shared_counters{true};
  GlobalQueue global;
  std::array<Slot*, kSlotLimit> all_slots{};
};

extern constinit Runtime runtime;

// Test builds define this to inject delays where threads race.
[[gnu::weak]] void ChaosPoint();
inline void Chaos() {
  if (ChaosPoint != nullptr) [[unlikely]] {
    ChaosPoint();
  }
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_RUNTIME_H_
