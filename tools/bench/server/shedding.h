// Two and five times the work that can be done, with a queue_target.

#ifndef BATON_TOOLS_BENCH_SERVER_SHEDDING_H_
#define BATON_TOOLS_BENCH_SERVER_SHEDDING_H_

#include "tools/bench/harness/suite.h"

namespace baton::bench {

Suite SheddingSuite(const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_SHEDDING_H_
