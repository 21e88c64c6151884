// The state that all slots share. There is one Runtime, which is constant
// initialised and never destroyed, so exit() is safe at any time. Slots and
// worker records outlive Shutdown too, and counters run on across it.

#ifndef BATON_RUNTIME_CORE_RUNTIME_H_
#define BATON_RUNTIME_CORE_RUNTIME_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "kernel_shim/permit.h"
#include "runtime/base/config.h"
#include "runtime/base/counters.h"
#include "runtime/core/slot.h"
#include "runtime/core/slot_set.h"
#include "runtime/core/worker.h"

namespace baton::internal {

inline constexpr int kSlotLimit = 1024;

enum class Phase : uint8_t {
  kStopped,
  kStarting,
  kRunning,
  kClosing,   // Shutdown is checking that nothing is left, and may yet give up.
  kStopping,  // The runtime's threads are ending.
  kForked,    // This is the child of a process in which baton ran.
};

struct Runtime {
  // Every slot that there has ever been. Not for hot paths.
  std::span<Slot* const> slots() const {
    return {all_slots.data(),
            static_cast<size_t>(slots_created.load(std::memory_order_acquire))};
  }
  // Acquire, with the store in PublishSlots: those slots exist.
  int live_slots() const { return slot_count.load(std::memory_order_acquire); }
  bool stopping() const { return phase.load() == Phase::kStopping; }

  // A counter's sum over all slots. Any thread, at any time.
  uint64_t Total(Counter counter) const {
    uint64_t total = shared_counters.Get(counter);
    for (const Slot* slot : slots()) total += slot->counters.Get(counter);
    return total;
  }

  // Seldom written.
  std::atomic<Phase> phase{Phase::kStopped};
  const Config* config = nullptr;  // Fixed from Init to Shutdown.
  std::atomic<bool> may_spin{false};
  std::atomic<bool> spawner_dormant{false};  // The next watchdog wakes it.
  std::atomic<int> slot_count{0};            // Not retired; zero when stopped.
  std::atomic<int> slots_created{0};  // Entries of `all_slots` that are set.
  std::atomic<Worker*> workers{nullptr};  // Only grows.
  std::atomic<int> threads{0};            // Workers that have a thread.
  std::array<Slot*, kSlotLimit> all_slots{};

  // Written when work crosses from slot to slot; see wake.h.
  alignas(64) SlotSet<kSlotLimit> available;
  alignas(64) SlotSet<kSlotLimit> surplus;
  alignas(64) SlotSet<kSlotLimit> urgent;  // High work waits there.
  alignas(64) std::atomic<int> spinners{0};

  alignas(64) kernel::Permit spawner_permit;
  Counters shared_counters;
};

inline constinit Runtime runtime;

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_RUNTIME_H_
