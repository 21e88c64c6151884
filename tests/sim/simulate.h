// Runs a load on the real scheduling policy, a model of the mechanism around it
// and a model of the kernel. See docs/simulator.md.

#ifndef BATON_TESTS_SIM_SIMULATE_H_
#define BATON_TESTS_SIM_SIMULATE_H_

#include <array>
#include <cstdint>

#include "tests/sim/load.h"

namespace baton::sim {

inline constexpr int kMostSlots = 128;

struct Result {
  friend bool operator==(const Result&, const Result&) = default;

  // From arrival to end, in the first stream. One that has not ended counts
  // with its age.
  int64_t p50 = 0;
  int64_t p99 = 0;
  int64_t worst = 0;
  // Of all streams.
  int unstarted_jobs = 0;
  int64_t cpu_each = 0;  // CPU time for each request or job.
  int peak_threads = 0;  // Workers, with the spares.
  // The share of the CPUs' time that was idle while a fiber waited for a slot.
  double idle_beside_work = 0;
  // The mean of the CPUs' busy times, over the least of them.
  double imbalance = 0;
  // By Class: the share of the CPUs' time that went to fibers that have ended.
  std::array<double, 3> share = {};
};

// On `slots` CPUs of a machine with two nodes, eight caches and SMT.
Result Simulate(const Load& load, int slots, uint64_t seed);

}  // namespace baton::sim

#endif  // BATON_TESTS_SIM_SIMULATE_H_
