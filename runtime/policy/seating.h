// How many slots there are, which CPU each has, and whom it turns to first.

#ifndef BATON_RUNTIME_POLICY_SEATING_H_
#define BATON_RUNTIME_POLICY_SEATING_H_

#include <array>
#include <optional>
#include <vector>

namespace baton::internal {

// Equal ids mean a shared NUMA node, last-level cache or core.
struct Cpu {
  int node = 0;
  int cache = 0;
  int core = 0;
  int number = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it sees a 0 in the generated code.
  friend auto operator<=>(const Cpu&, const Cpu&) = default;
};

// The slots from `begin` up to `end`.
struct SlotRange {
  int begin = 0;
  int end = 0;
};

// Slots are numbered so that neighbours are adjacent. Each list below has every
// other slot once.
struct Seat {
  using Ranges = std::array<SlotRange, 8>;

  int cpu = 0;
  // Nearest first, where the work's memory is: core, cache, node, the rest.
  Ranges steal_from;
  // The same, but another core of the cache comes before an SMT sibling, which
  // would slow the waker down.
  Ranges wake;
};

// One for each CPU that the mask and the cgroup's quota allow.
int SlotsFor(int cpus, std::optional<double> quota);

// Gives each core a slot before any gets a second. With fewer slots than cores
// it starts from core number `offset`, so that processes spread out.
std::vector<Seat> SeatSlots(std::vector<Cpu> cpus, int slots, unsigned offset);

// Whether a slot should give up its pin: other processes use `foreign` CPUs'
// worth of time, and the slot's own CPU is `busy` for that share of the time.
// A pinned holder cannot move away from another process's thread.
bool IsCrowded(bool was_crowded, double foreign, double busy);

}  // namespace baton::internal

#endif  // BATON_RUNTIME_POLICY_SEATING_H_
