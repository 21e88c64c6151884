// Figures from a spell of traffic, with the machine's own stalls cut out.
//
// A host may stop a virtual CPU for 100 ms, which would decide any percentile.
// So traffic runs in windows, and one is run again if the hypervisor reports
// time stolen from the servers' CPUs or the generator was itself stopped. How
// slow the responses were plays no part: a server's own stalls stay in.

#ifndef BATON_TOOLS_BENCH_SERVER_TRAFFIC_H_
#define BATON_TOOLS_BENCH_SERVER_TRAFFIC_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/stage.h"

namespace baton::bench {

inline constexpr absl::Duration kWarmUp = absl::Milliseconds(30);

// Offers `per_second` requests for `duration`. Gives "short_p50", "short_p99",
// "short_p999", the same for "long", the number of "requests", "cpu" for each,
// "threads", "compactions" a second, the "stalls" that were seen, and
// "late_p99", which is large if requests found no free connection.
Sample MeasureOpenLoop(const Stage& stage, LoadGenerator& load,
                       double per_second, absl::Duration duration);

// Keeps `connections` busy. Gives "cpu" per request and "rate". The time runs
// until the last response, so putting off long requests gains nothing.
Sample MeasureSaturated(const Stage& stage, LoadGenerator& load,
                        int connections, absl::Duration duration);

// What happened in one window, or in several.
struct Window {
  Tally tally;
  double elapsed_ns = 0;
  double cpu_ns = 0;
  double compactions = 0;
  int stalls = 0;
};

// Adds up `count` windows with no stall. `run` is told whether its window
// should be the last. On a machine that always stalls it gives up, after
// `spare` extra windows, and takes them as they come.
Window SumCalmWindows(int count, int spare,
                      absl::FunctionRef<Window(bool last)> run);

struct RateStep {
  double per_second = 0;
  double latency = 0;
};

// The highest rate whose latency is within `limit`, interpolated towards the
// next step on a logarithmic scale of latency; 0 if there is none. `steps` are
// in order of rate.
double HighestRateWithin(std::span<const RateStep> steps, double limit);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_TRAFFIC_H_
