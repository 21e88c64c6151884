// Which CPUs the runtime's threads run on. A slot's holder is pinned to the
// slot's CPU, which is what makes a futex wake a directed switch. This is for
// speed alone: any of it may be refused or undone from outside at any time.
//
// A *placement* is a CPU or "anywhere", with the generation of the process's
// CPU mask, so that a change of mask makes every thread apply its own again.

#ifndef BATON_RUNTIME_SCHED_PLACEMENT_H_
#define BATON_RUNTIME_SCHED_PLACEMENT_H_

#include <sys/types.h>

#include <cstdint>

#include "runtime/sched/slot.h"
#include "runtime/sched/worker.h"

namespace baton::internal {

// -1 for anywhere.
constexpr int CpuOf(uint32_t placement) {
  return static_cast<int>(placement & 0xffff) - 1;
}
uint32_t PlacementOn(int cpu);

void Move(Worker& worker, uint32_t placement);
inline void Place(Worker& worker, uint32_t placement) {
  if (worker.placement.load(std::memory_order_relaxed) != placement) {
    Move(worker, placement);
  }
}
inline void Unpin(Worker& worker) { Place(worker, PlacementOn(-1)); }

// For a thread that has no Worker.
void PlaceThread(pid_t tid, uint32_t placement);

// The slot whose home is the caller's CPU, or null.
Slot* SlotOfThisCpu();

// Gives each slot its CPU and binds the rings. Before any slot runs.
void StartPlacement();

// Follows changes of the CPU mask and of other processes' load, and frees
// threads that inherited a pin. Only the spawner, which is never pinned.
// Returns false if it put something off, and so must be called again.
bool ReviewPlacement(int64_t now);

// Takes no lock, so that it serves in the child of a fork.
void RestoreProcessMask();

}  // namespace baton::internal

#endif  // BATON_RUNTIME_SCHED_PLACEMENT_H_
