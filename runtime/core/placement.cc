#include "runtime/core/placement.h"

#include <atomic>

#include "kernel_shim/affinity.h"
#include "runtime/core/slot_table.h"

namespace baton::internal {
namespace {

constinit std::atomic<uint32_t> generation{0};

}  // namespace

uint32_t PlacementOn(int cpu) {
  return generation.load(std::memory_order_acquire) << 16 |
         static_cast<uint32_t>(cpu + 1);
}

void OutdatePlacements() { generation.fetch_add(1, std::memory_order_release); }

void PlaceThread(pid_t tid, uint32_t placement) {
  const int cpu = CpuOf(placement);
  if (cpu >= 0 && kernel::SetAffinity(tid, kernel::CpuSet::Only(cpu))) return;
  const kernel::CpuSet cpus = TableReader()->cpus;
  kernel::SetAffinity(tid, cpus);
}

void Move(Worker& worker, uint32_t placement) {
  const Guard guard(worker.thread_lock);
  if (worker.thread_id() != 0 &&
      worker.placement.exchange(placement, std::memory_order_relaxed) !=
          placement) {
    PlaceThread(worker.thread_id(), placement);
  }
}

}  // namespace baton::internal
