#include "runtime/sched/placement.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "kernel_shim/affinity.h"
#include "kernel_shim/clock.h"
#include "kernel_shim/proc.h"
#include "kernel_shim/rseq.h"
#include "runtime/sched/runtime.h"
#include "runtime/sched/thread_pool.h"

namespace baton::internal {
namespace {

using kernel::CpuSet;

// /proc/stat counts in steps of 10 ms, so a shorter window would be noise.
constexpr int64_t kLoadWindow = 250'000'000;
// Other processes' share of the slots' CPUs at which to unpin, and pin again.
constexpr double kCrowded = 0.2;
constexpr double kUncrowded = 0.1;

constinit Lock mask_lock;
constinit CpuSet process_mask;
constinit std::atomic<uint32_t> generation{0};
constinit std::array<std::atomic<Slot*>, CpuSet::kMaxCpus> slot_of_cpu{};

// The spawner's own.
struct Review {
  bool crowded = false;
  int64_t window_start = 0;
  int64_t process_time = 0;
  std::vector<int64_t> busy_times;
  int64_t next_scan = 0;
};
Review& TheReview() {
  static auto* review = new Review;
  return *review;
}

// With fewer slots than CPUs, processes start from different CPUs.
int HomeOf(const Slot& slot) {
  const int count = process_mask.Count();
  const int first = runtime.config->slots < count ? getpid() % count : 0;
  return process_mask.Nth((first + slot.index) % count);
}

void PlaceSlots() {
  const bool pin =
      runtime.config->pinning != Pinning::kOff && !TheReview().crowded;
  for (Slot* slot : runtime.slots()) {
    slot->placement.store(PlacementOn(pin ? HomeOf(*slot) : -1),
                          std::memory_order_relaxed);
  }
}

void AdoptMask(const CpuSet& mask) {
  {
    const std::lock_guard guard(mask_lock);
    process_mask = mask;
  }
  generation.fetch_add(1, std::memory_order_relaxed);
  for (auto& slot : slot_of_cpu) slot.store(nullptr, std::memory_order_relaxed);
  for (Slot* slot : runtime.slots()) {
    const int home = HomeOf(*slot);
    slot->ring.Rebind(home);
    if (slot_of_cpu[home].load(std::memory_order_relaxed) == nullptr) {
      slot_of_cpu[home].store(slot, std::memory_order_relaxed);
    }
  }
  PlaceSlots();
}

// A pinned holder cannot move away from another process's busy thread.
void ReviewLoad(int64_t now) {
  Review& review = TheReview();
  const int64_t window = now - review.window_start;
  if (window < kLoadWindow) return;
  const std::vector<int64_t> before =
      std::exchange(review.busy_times, kernel::CpuBusyTimes());
  const int64_t process_time = kernel::ProcessCpuTime();
  int64_t foreign = std::exchange(review.process_time, process_time);
  foreign -= process_time;
  review.window_start = now;
  if (before.empty() || before.size() != review.busy_times.size()) return;

  // Once unpinned, our own time is spread over all allowed CPUs.
  for (int cpu = 0; cpu < static_cast<int>(before.size()); ++cpu) {
    if (process_mask.Has(cpu) &&
        (review.crowded ||
         slot_of_cpu[cpu].load(std::memory_order_relaxed) != nullptr)) {
      foreign += review.busy_times[cpu] - before[cpu];
    }
  }
  const double share = static_cast<double>(foreign) /
                       static_cast<double>(window) /
                       std::min(runtime.config->slots, process_mask.Count());
  review.crowded = share > (review.crowded ? kUncrowded : kCrowded);
  PlaceSlots();
}

// A thread that a fiber starts inherits the worker's pin, and its name too,
// which tells it from a thread that the program pinned on purpose.
bool FreeInheritors(int64_t now) {
  Review& review = TheReview();
  if (now < review.next_scan) return false;
  // Besides workers: two helpers a slot, the spawner, and the main thread.
  if (kernel::ThreadCount() <= runtime.threads.load(std::memory_order_relaxed) +
                                   2 * runtime.config->slots + 2) {
    return true;
  }
  absl::flat_hash_set<pid_t> ours;
  for (Worker* worker = runtime.workers.load(std::memory_order_acquire);
       worker != nullptr; worker = worker->next_record) {
    if (const pid_t tid = worker->tid.load(std::memory_order_relaxed)) {
      ours.insert(tid);
    }
  }
  // A worker that is still starting could be taken for a stranger.
  if (std::ssize(ours) != runtime.threads.load(std::memory_order_relaxed)) {
    return false;
  }
  for (const pid_t tid : kernel::ListThreads()) {
    if (ours.contains(tid) || CpuSet::Of(tid).Count() != 1 ||
        kernel::ThreadName(tid) != kWorkerName) {
      continue;
    }
    kernel::SetAffinity(tid, process_mask);
    kernel::SetThreadName(tid, kernel::ThreadName(getpid()));
  }
  review.next_scan = now + 100 * (kernel::Now() - now);  // At most 1% of a CPU.
  return true;
}

}  // namespace

uint32_t PlacementOn(int cpu) {
  return generation.load(std::memory_order_relaxed) << 16 |
         static_cast<uint32_t>(cpu + 1);
}

void PlaceThread(pid_t tid, uint32_t placement) {
  const int cpu = CpuOf(placement);
  if (cpu >= 0 && kernel::SetAffinity(tid, CpuSet::Only(cpu))) return;
  mask_lock.lock();
  const CpuSet mask = process_mask;
  mask_lock.unlock();
  kernel::SetAffinity(tid, mask);
}

void Move(Worker& worker, uint32_t placement) {
  const std::lock_guard guard(worker.placement_lock);
  const pid_t tid = worker.tid.load(std::memory_order_relaxed);
  if (tid == 0) return;  // Not started yet, or gone.
  const uint32_t old =
      worker.placement.exchange(placement, std::memory_order_relaxed);
  if (old == placement) return;
  if (old >> 16 == placement >> 16) {
    const std::lock_guard mask_guard(mask_lock);
    if (process_mask.Count() == 1) return;
  }
  PlaceThread(tid, placement);
}

Slot* SlotOfThisCpu() {
  const int cpu = kernel::CurrentCpu();
  return cpu >= 0 && cpu < CpuSet::kMaxCpus
             ? slot_of_cpu[cpu].load(std::memory_order_relaxed)
             : nullptr;
}

void StartPlacement() {
  TheReview() = {};
  for (Slot* slot : runtime.slots()) slot->ring.Bind(RunRing::kUnbound);
  AdoptMask(runtime.config->cpus);
  // A holder that roams could seldom push to a ring that is bound to one CPU.
  if (runtime.config->pinning != Pinning::kOff && kernel::RseqAvailable()) {
    for (Slot* slot : runtime.slots()) slot->ring.Bind(HomeOf(*slot));
  }
}

bool ReviewPlacement(int64_t now) {
  if (const CpuSet mask = CpuSet::Of(0); mask != process_mask) AdoptMask(mask);
  if (runtime.config->pinning == Pinning::kOff || process_mask.Count() == 1) {
    return true;
  }
  if (runtime.config->pinning == Pinning::kAuto) ReviewLoad(now);
  return FreeInheritors(now);
}

void RestoreProcessMask() { kernel::SetAffinity(0, process_mask); }

}  // namespace baton::internal
