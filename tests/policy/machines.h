// The CPUs of some large machines, with the ids that PlaceOfCpu gives them.
// They are reconstructed from the processors' core and cache counts.

#ifndef BATON_TESTS_POLICY_MACHINES_H_
#define BATON_TESTS_POLICY_MACHINES_H_

#include <vector>

#include "runtime/policy/seating.h"

namespace baton::internal {

struct Machine {
  // As Linux numbers them: every core, and then every core's sibling.
  std::vector<Cpu> Cpus() const {
    std::vector<Cpu> cpus;
    for (int number = 0; number < cores * threads_per_core; ++number) {
      const int core = number % cores;
      cpus.push_back({.node = core / cores_per_node,
                      .cache = core - core % cores_per_cache,
                      .core = core,
                      .number = number});
    }
    return cpus;
  }

  int cores;
  int threads_per_core;
  int cores_per_cache;
  int cores_per_node;
};

inline constexpr Machine kSmallGuest = {2, 1, 2, 2};
inline constexpr Machine kTwoXeons = {48, 2, 24, 24};
inline constexpr Machine kTwoXeonsWithSubNuma = {48, 2, 24, 12};
inline constexpr Machine kTwoEpycs = {48, 2, 3, 24};
inline constexpr Machine kGraviton = {64, 1, 64, 64};

}  // namespace baton::internal

#endif  // BATON_TESTS_POLICY_MACHINES_H_
