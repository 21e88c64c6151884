// Describes the machine that a run's figures belong to.

#ifndef BATON_TOOLS_BENCH_HARNESS_MACHINE_H_
#define BATON_TOOLS_BENCH_HARNESS_MACHINE_H_

#include <vector>

#include "tools/bench/harness/results.h"

namespace baton::bench {

// The processor, kernel, mitigations, compiler, Go, and any BATON_* variables.
std::vector<Fact> DescribeMachine();

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_HARNESS_MACHINE_H_
