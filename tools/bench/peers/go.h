#ifndef BATON_TOOLS_BENCH_PEERS_GO_H_
#define BATON_TOOLS_BENCH_PEERS_GO_H_

#include <string>
#include <vector>

#include "tools/bench/harness/suite.h"

namespace baton::bench {

// A row that runs peer.go: a benchmark's name, then its numbers.
Row GoRow(std::vector<std::string> arguments, std::string name = "Go");

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_PEERS_GO_H_
