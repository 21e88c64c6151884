// The suites that need no sockets. docs/benchmarks.md describes each.

#ifndef BATON_TOOLS_BENCH_SUITES_SUITES_H_
#define BATON_TOOLS_BENCH_SUITES_SUITES_H_

#include "tools/bench/harness/suite.h"

namespace baton::bench {

Suite SwitchSuite(const Settings& settings);
Suite SpawnSuite(const Settings& settings);
Suite ForkJoinSuite(const Settings& settings);
Suite ScalingSuite(const Settings& settings);
Suite SyncSuite(const Settings& settings);
Suite LocksSuite(const Settings& settings);
Suite ExecutorSuite(const Settings& settings);
Suite PreemptSuite(const Settings& settings);
Suite BlockingSuite(const Settings& settings);
Suite IdleSuite(const Settings& settings);
Suite MemorySuite(const Settings& settings);
Suite GrowthSuite(const Settings& settings);
Suite TracedSuite(const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SUITES_SUITES_H_
