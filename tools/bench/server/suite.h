#ifndef BATON_TOOLS_BENCH_SERVER_SUITE_H_
#define BATON_TOOLS_BENCH_SERVER_SUITE_H_

#include "tools/bench/harness/suite.h"

namespace baton::bench {

// `baton bench server`: one HTTP handler under each model of concurrency.
Suite ServerSuite(const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_SUITE_H_
