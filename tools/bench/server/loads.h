// The loads of the matrix, as data.

#ifndef BATON_TOOLS_BENCH_SERVER_LOADS_H_
#define BATON_TOOLS_BENCH_SERVER_LOADS_H_

#include <string>
#include <vector>

#include "tools/bench/server/load.h"
#include "tools/bench/server/stage.h"
#include "tools/serve/job.h"

namespace baton::bench {

inline constexpr serve::Job kShortJob = {.cpu_us = 5};

struct Load {
  std::string name;   // Its table's.
  std::string title;  // What there is besides short requests.
  int per_second = 0;
  Mix mix;
  Setting setting = {};
  // The target for the short requests' p99, over the best peer's.
  double tail_bound = 0.5;
  // If not empty, the name of a table that takes it through a range of rates.
  std::string sweep = {};
};

// Short requests, but 1% compute for 3 ms and 1% block for 5 ms.
Mix MixedJobs();

std::vector<Load> MatrixLoads();

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_LOADS_H_
