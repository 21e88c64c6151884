// What things cost, in nanoseconds of CPU time. docs/simulator.md compares the
// outcome with measured runs.

#ifndef BATON_TESTS_SIM_COSTS_H_
#define BATON_TESTS_SIM_COSTS_H_

#include <cstdint>

namespace baton::sim {

// From measurements of single operations on two virtual CPUs, but for a
// spawn's, which is a guess.
inline constexpr int64_t kSyscallCost = 500;
inline constexpr int64_t kSwitchCost = 2'100;  // Between two threads.
inline constexpr int64_t kWakeCost = 1'000;    // Besides the switch.
inline constexpr int64_t kMoveCost = 6'600;    // Pinning to another CPU.
inline constexpr int64_t kLookCost =
    4'800;  // 10 us with its wake and switches.
inline constexpr int64_t kSpawnCost = 100;
inline constexpr int64_t kIdleExitCost = 3'300;

// Fitted to the benchmark's short-only load on one slot.
inline constexpr int64_t kRequestCost = 17'000;  // Its poll, read and write.

// The kernel's tick, at HZ=250.
inline constexpr int64_t kTick = 4'000'000;

}  // namespace baton::sim

#endif  // BATON_TESTS_SIM_COSTS_H_
