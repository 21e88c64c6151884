#include "runtime/sched/sentinel.h"

#include <utility>

#include "kernel_shim/affinity.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/rseq.h"
#include "runtime/sched/placement.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/watchdog.h"

namespace baton::internal {
namespace {

// If it gets the CPU this often in one run, the holder must be on another.
constexpr int kMaxLooks = 64;

// A yield that takes longer gave the CPU to some other thread.
constexpr int64_t kEmptyYield = 20'000;
// The kernel ignores a yield while it still owes the caller time.
constexpr int kYields = 3;

// The kernel gives a SCHED_IDLE thread a turn now and then though others are
// runnable. A holder is asleep if it does not run even when we yield, and
// nor does anything that it could be queued behind. On a crowded CPU this is
// wrong now and then, which only leaves a running fiber loose.
bool HolderSleeps(const Slot& slot, uint64_t word) {
  const Worker* holder = slot.holder.load(std::memory_order_acquire);
  if (holder == nullptr) return false;  // Retaken just now.
  const pid_t tid = holder->tid.load(std::memory_order_relaxed);
  const int64_t before = kernel::ThreadCpuTime(tid);
  for (int i = 0; i < kYields; ++i) {
    const int64_t start = kernel::Now();
    kernel::YieldCpu();
    if (kernel::Now() - start > kEmptyYield ||
        slot.word.load(std::memory_order_relaxed) != word) {
      return false;
    }
  }
  return before >= 0 && kernel::ThreadCpuTime(tid) == before;
}

void CallForRetake(Slot& slot, uint64_t word) {
  if (Worker* standby = slot.standby.exchange(nullptr)) {
    standby->last_slot = &slot;
    standby->suspect = word;
    standby->permit.Resume();
  } else {
    slot.suspect.store(word, std::memory_order_relaxed);
    WakeWatchdog(slot);
  }
}

// Returns true if it stopped because the slot was idle.
bool Guard(Slot& slot) {
  uint64_t epoch = 0;
  for (int looks = 0; looks < kMaxLooks; ++looks) {
    const uint64_t word = slot.word.load(std::memory_order_acquire);
    if (!slot.sentinel_wanted.load(std::memory_order_relaxed)) return false;
    if (StateOf(word) == SlotState::kIdle) return true;
    if (EpochOf(word) != epoch) looks = 0;
    epoch = EpochOf(word);
    if (StateOf(word) != SlotState::kRunning) {
      kernel::YieldCpu();
    } else if (HolderSleeps(slot, word)) {
      CallForRetake(slot, word);
    }
  }
  return false;
}

void SentinelMain(void* argument) {
  Slot& slot = *static_cast<Slot*>(argument);
  kernel::NameThisThread("baton-sentinel");
  // A yield hands the rest of our kernel slice to the holder as credit, with
  // which it could keep the watchdog off the CPU. So make that slice short.
  kernel::BecomePrompt();
  const bool usable = kernel::BecomeIdleClass();
  int cpu = -1;
  while (!runtime.stopping()) {
    const int home = CpuOf(slot.placement.load(std::memory_order_relaxed));
    bool was_idle = false;
    if (usable && home >= 0) {
      if (std::exchange(cpu, home) != home || kernel::CurrentCpu() != home) {
        kernel::SetAffinity(0, kernel::CpuSet::Only(home));
      }
      if (kernel::CurrentCpu() == home) was_idle = Guard(slot);
    }
    slot.sentinel_asleep.store(true, std::memory_order_relaxed);
    // Any thread that wakes takes our CPU, so a run may have begun since.
    if (!was_idle || slot.state() == SlotState::kIdle) {
      slot.sentinel_permit.Wait();
    }
  }
}

}  // namespace

int StartSentinel(Slot& slot) {
  slot.sentinel_wanted.store(false, std::memory_order_relaxed);
  return slot.sentinel.Start(kernel::DefaultStackSize(), &SentinelMain, &slot);
}

void StopSentinels() {
  // All at once, since on a busy machine each may wait long for a CPU.
  for (Slot* slot : runtime.slots()) {
    slot->sentinel_wanted.store(false, std::memory_order_relaxed);
    slot->sentinel_permit.Resume();
  }
  for (Slot* slot : runtime.slots()) slot->sentinel.Join();
}

}  // namespace baton::internal
