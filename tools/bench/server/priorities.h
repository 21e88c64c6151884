// The loads on which priority classes matter.

#ifndef BATON_TOOLS_BENCH_SERVER_PRIORITIES_H_
#define BATON_TOOLS_BENCH_SERVER_PRIORITIES_H_

#include "tools/bench/harness/suite.h"

namespace baton::bench {

// Requests beside background work, and urgent ones beside an overload.
void AddPriorityLoads(Suite& suite, const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_PRIORITIES_H_
