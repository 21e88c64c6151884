// What the server suite does to a server. Each takes one sample: it starts the
// server on one CPU, and moves the calling process to another for the load.

#ifndef BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_
#define BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tools/bench/harness/suite.h"
#include "tools/bench/server/models.h"

namespace baton::bench {

// The mixed workload in an open loop. Gives "short_p50", "short_p99",
// "short_p999", the same for "long", "cpu" per request, "threads", and
// "late_p99", which is large if the generator was disturbed.
absl::StatusOr<Sample> MeasureMixedLoad(const ServerModel& model,
                                        int per_second, absl::Duration duration,
                                        uint64_t seed);

// Trivial requests in a closed loop. Gives "cpu" per request and "rate".
absl::StatusOr<Sample> MeasureTrivialLoad(const ServerModel& model,
                                          int connections);

// The same figures, with wrk as the client.
absl::StatusOr<Sample> MeasureWithWrk(const ServerModel& model,
                                      int connections);

// Adds `idle` connections to 64 busy ones. Gives "bytes" and "connect_cpu"
// for each, the "threads" they add, and then "cpu" per request.
absl::StatusOr<Sample> MeasureIdleConnections(const ServerModel& model,
                                              int idle);

// Finds the rate at which the server can take the mixed workload, offers twice
// that, then half. Gives "recovery" time, "rate" served and "shed" meanwhile,
// "threads", "peak_rss", and its "growth" over the overload's second half.
absl::StatusOr<Sample> MeasureOverload(const ServerModel& model, uint64_t seed);

}  // namespace baton::bench

#endif  // BATON_TOOLS_BENCH_SERVER_SCENARIOS_H_
