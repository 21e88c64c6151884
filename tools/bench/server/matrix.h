// Every model of server on every load, judged against the best peer.

#ifndef BATON_TOOLS_BENCH_SERVER_MATRIX_H_
#define BATON_TOOLS_BENCH_SERVER_MATRIX_H_

#include "tools/bench/harness/suite.h"

namespace baton::bench {

void AddMatrix(Suite& suite, const Settings& settings);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_MATRIX_H_
