// Which CPUs the runtime's threads run on. A slot's holder is pinned to the
// slot's CPU, which is what makes a futex wake a directed switch. This is for
// speed alone: any of it may be refused or undone from outside at any time.
//
// A *placement* is a CPU or "anywhere", with the generation of the process's
// CPU mask, so that a change of mask makes every thread apply its own again.

#ifndef BATON_RUNTIME_CORE_PLACEMENT_H_
#define BATON_RUNTIME_CORE_PLACEMENT_H_

#include <sys/types.h>

#include <cstdint>

#include "runtime/core/slot.h"
#include "runtime/core/worker.h"

namespace baton::internal {

// -1 for anywhere.
constexpr int CpuOf(uint32_t placement) {
  return static_cast<int>(placement & 0xffff) - 1;
}
uint32_t PlacementOn(int cpu);
// Call after publishing a table with another mask.
void OutdatePlacements();

// `tid` 0 is the caller.
void PlaceThread(pid_t tid, uint32_t placement);

void Move(Worker& worker, uint32_t placement);
inline void Place(Worker& worker, uint32_t placement) {
  if (worker.placement.load(std::memory_order_relaxed) != placement) {
    Move(worker, placement);
  }
}
inline void Place(Worker& worker, const Slot& slot) {
  const uint32_t placement = slot.placement.load(std::memory_order_relaxed);
  Place(worker, slot.roaming.load(std::memory_order_relaxed)
                    ? placement & ~0xffffU
                    : placement);
}
inline void Unpin(Worker& worker) { Place(worker, PlacementOn(-1)); }
// For a thread that will run a fiber without being woken by the slot's holder.
inline void Settle(Worker& worker, const Slot& slot) {
  slot.keeps_pins.load(std::memory_order_relaxed) ? Place(worker, slot)
                                                  : Unpin(worker);
}

}  // namespace baton::internal

#endif  // BATON_RUNTIME_CORE_PLACEMENT_H_
