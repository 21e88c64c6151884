// Figures from a spell of traffic, with the machine's own stalls cut out as
// stalls.h describes.

#ifndef BATON_TOOLS_BENCH_SERVER_TRAFFIC_H_
#define BATON_TOOLS_BENCH_SERVER_TRAFFIC_H_

#include <span>

#include "absl/time/time.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/load.h"
#include "tools/bench/server/stage.h"

namespace baton::bench {

inline constexpr absl::Duration kWarmUp = absl::Milliseconds(30);

// Offers `per_second` requests until `duration` has passed undisturbed, or
// twice that in all. Gives "short_p50", "short_p99", "short_p999", the number
// of "short_requests" that they rest on, and the same for "long"; the
// percentage of the time that was "stalled"; "cpu" a request, "threads",
// "compactions" a second, and "late_p99", which is large if the generator was
// held up.
Sample MeasureOpenLoop(const Stage& stage, LoadGenerator& load,
                       double per_second, absl::Duration duration);

// Keeps `connections` busy. Gives "cpu" per request and "rate". The time runs
// until the last response, so putting off long requests gains nothing.
Sample MeasureSaturated(const Stage& stage, LoadGenerator& load,
                        int connections, absl::Duration duration);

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
